"""Which nodes each exhausted PodDisruptionBudget holds. This only informs: a command makes its own checks.

Ordinary pods are not cached, so a worker lists a budget's pods whenever that has changed and allows no disruption.
"""

from collections.abc import Iterator
from typing import Any

import orjson
from redis import Redis

from orchestrator.controllers.disruption.eviction.pdbs import covering, is_held_by
from orchestrator.controllers.disruption.storage.store import QUEUE
from orchestrator.engine import store
from orchestrator.engine.outcomes import Done, Next, Outcome
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.objects.kinds import PDB, POD
from orchestrator.kube.objects.meta import full_name_of, namespace_of
from orchestrator.kube.objects.selectors import as_text
from orchestrator.kube.objects.shapes import IdentityMeta
from orchestrator.kube.objects.workload_shapes import Pdb, PdbSpec, PdbStatus
from orchestrator.runtime.cache import Watch, each_to
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.trimming import Cached, subset, trimmed_metadata

STEP = "pdb"
KEY_PREFIX = "pdb/"
_HELD = store.key(QUEUE.name, "held-by-pdb")


def _trim(pdb: Pdb) -> Pdb:
    fields = {"spec": subset(pdb["spec"], PdbSpec), "status": subset(pdb.get("status", {}), PdbStatus)}
    return subset({**fields, "metadata": trimmed_metadata(pdb, IdentityMeta)}, Pdb)


def _is_exhausted(pdb: Pdb) -> bool:
    status = pdb.get("status", {})
    return bool(status.get("expectedPods")) and not status.get("disruptionsAllowed")


_EXHAUSTED = Cached(PDB, _trim)
WATCH = Watch(_EXHAUSTED, each_to(lambda pdb: [KEY_PREFIX + full_name_of(pdb)]), keep=_is_exhausted)


def reconcile(context: ReconcileContext, cluster: Cluster) -> Outcome:
    if context.position.step != STEP:
        return Next(STEP)
    full_name = context.name.removeprefix(KEY_PREFIX)
    namespace, _, name = full_name.partition("/")
    pdb = cluster.last_cached(_EXHAUSTED, name, namespace)
    if pdb and (held := dict(_held_by(cluster, pdb))):
        context.work_queue.redis.hset(_HELD, full_name, orjson.dumps(held).decode())
    else:
        context.work_queue.redis.hdel(_HELD, full_name)
    return Done()


def _held_by(cluster: Cluster, pdb: Pdb) -> Iterator[tuple[str, str]]:
    selector = as_text(pdb["spec"].get("selector") or {})
    for pod in cluster.live_items(POD, namespace_of(pdb), labelSelector=selector, fieldSelector="spec.nodeName!="):
        if covering(pod, [pdb]) and is_held_by(pod, pdb):
            yield pod["spec"]["nodeName"], f"PodDisruptionBudget {full_name_of(pdb)} allows no disruption"


def held_nodes(redis: Redis) -> Iterator[tuple[str, str]]:
    """Each with the reason, once for every budget that holds it."""
    texts: Any = redis.hvals(_HELD)
    for text in texts:
        yield from orjson.loads(text).items()
