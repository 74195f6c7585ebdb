"""On our engine, as a sixth and a seventh controller: `python -m benchmarks.peers.engine watcher|worker`."""

import os
import sys
from types import SimpleNamespace

from orchestrator import controllers
from orchestrator.engine.backoff import Backoff
from orchestrator.engine.outcomes import Done
from orchestrator.engine.work_queue import QueueSpec
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import name_of, pick
from orchestrator.kube.objects.shapes import OwnedMeta
from orchestrator.kube.objects.trimming import Cached, trimmed_metadata
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.contract import Controller
from workers.__main__ import main

WIDGET = Kind("bench.orchestrator.dev/v1", "Widget", "widgets")
GADGET = Kind("bench.orchestrator.dev/v1", "Gadget", "gadgets")


def controller_of(kind):
    cached = Cached(kind, lambda obj: {"metadata": trimmed_metadata(obj, OwnedMeta), **pick(obj, "spec", "status")})

    def reconcile(context, cluster):
        obj = cluster.get(cached, context.name)
        if obj and "status" not in obj:
            cluster.set_status(kind, obj, {"seen": True})
        return Done()

    def keys(changed, _):
        """Like Kopf's `on.create`, it is not called again for its own write, unless ECHO asks for that."""
        newest = {name_of(obj): obj for obj in changed}
        return [name for name, obj in newest.items() if "status" not in obj or "ECHO" in os.environ]

    watch = Watch(cached, keys)
    return Controller(QueueSpec(kind.plural, ("sync",), Backoff(1, 10)), (watch,), reconcile, primary=kind)


if __name__ == "__main__":
    for each in (WIDGET, GADGET):
        controllers.NAMES += (each.plural,)
        module = SimpleNamespace(CONTROLLER=controller_of(each))
        sys.modules[f"{controllers.__name__}.{each.plural}.controller"] = module
    main(sys.argv[1])
