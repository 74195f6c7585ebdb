"""All that a controller sees of the engine and the runtime. docs/reference/sdk.md describes each name."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.api.model import Model as Model
    from orchestrator.api.sketch import Sketch as Sketch
    from orchestrator.engine.backoff import Backoff as Backoff
    from orchestrator.engine.metrics import Increment as Increment
    from orchestrator.engine.metrics import Metric as Metric
    from orchestrator.engine.outcomes import Done as Done
    from orchestrator.engine.outcomes import Next as Next
    from orchestrator.engine.outcomes import Outcome as Outcome
    from orchestrator.engine.outcomes import Poll as Poll
    from orchestrator.engine.outcomes import Retry as Retry
    from orchestrator.engine.outcomes import Wait as Wait
    from orchestrator.engine.work_queue import Fenced as Fenced
    from orchestrator.kube.objects.kinds import Kind as Kind
    from orchestrator.kube.objects.meta import is_true as is_true
    from orchestrator.kube.objects.permissions import Permission as Permission
    from orchestrator.kube.objects.trimming import Cached as Cached
    from orchestrator.runtime.cache import Cache as Cache
    from orchestrator.runtime.cache import Watch as Watch
    from orchestrator.runtime.cluster import Cluster as Cluster
    from orchestrator.runtime.store import Store as Store
    from orchestrator.sdk.context import Context as Context
    from orchestrator.sdk.controller import Controller as Controller
    from orchestrator.sdk.resource import Object as Object
    from orchestrator.sdk.resource import Resource as Resource

_HOMES = {
    "Backoff": "engine.backoff",
    "Cache": "runtime.cache",
    "Cached": "kube.objects.trimming",
    "Cluster": "runtime.cluster",
    "Context": "sdk.context",
    "Controller": "sdk.controller",
    "Done": "engine.outcomes",
    "Fenced": "engine.work_queue",
    "Increment": "engine.metrics",
    "Kind": "kube.objects.kinds",
    "Metric": "engine.metrics",
    "Model": "api.model",
    "Next": "engine.outcomes",
    "Object": "sdk.resource",
    "Outcome": "engine.outcomes",
    "Permission": "kube.objects.permissions",
    "Poll": "engine.outcomes",
    "Resource": "sdk.resource",
    "Retry": "engine.outcomes",
    "Sketch": "api.sketch",
    "Store": "runtime.store",
    "Wait": "engine.outcomes",
    "Watch": "runtime.cache",
    "is_true": "kube.objects.meta",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        # Loaded on first use, because a client needs only the few that are quick to import.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"orchestrator.{_HOMES[name]}"), name)
