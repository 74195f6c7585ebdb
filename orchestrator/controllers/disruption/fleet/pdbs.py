"""The pods that two PodDisruptionBudgets cover. This only informs: a command makes its own checks.

Ordinary pods are not cached, so a worker lists a budget's pods whenever it has changed and another could select them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson
from redis import Redis

from orchestrator.controllers.disruption.pods import evidence
from orchestrator.controllers.disruption.pods.pdbs import covering
from orchestrator.controllers.disruption.storage import topics
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME
from orchestrator.kube.client.decoding import storable
from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.kinds import PDB, POD
from orchestrator.kube.objects.meta import name_of, namespace_of, pick, uid_of
from orchestrator.kube.objects.selectors import as_text, satisfies
from orchestrator.kube.objects.shapes import IdentityMeta, LabelSelector, Pod, Requirement
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata
from orchestrator.kube.objects.workload_shapes import Pdb
from orchestrator.sdk import Cluster, Context, Done, Outcome, Store, Watch

_BY_NAMESPACE = "namespace"
_OVERLAPPED = Store.key(CONTROLLER_NAME, "overlapped-pods")


def _trim(pdb: Pdb) -> Pdb:
    # A change in these counts is the only sign that its pods have moved.
    status = pick(pdb.get("status", {}), "currentHealthy", "expectedPods")
    metadata = trimmed_metadata(pdb, IdentityMeta)
    return subset({"metadata": metadata, "spec": pick(pdb["spec"], "selector"), "status": status}, Pdb)


def _followers(changes: Sequence[Change] | None, store: Store) -> list[str]:
    found = [topics.ANYTHING] if changes is None else [topics.of_pdb(uid_of(each.obj)) for each in changes]
    return topics.announce(store, found)


_PDBS = Cached(PDB, _trim)
WATCH = Watch(_PDBS, indexes={_BY_NAMESPACE: lambda pdb: [namespace_of(pdb)]}, overhear=_followers)


def reconcile(full_name: str, context: Context) -> Outcome:
    cluster, redis = context.cluster, context.store.redis
    namespace, _, name = full_name.partition("/")
    beside = {name_of(each): each for each in cluster.find_cached(_PDBS, _BY_NAMESPACE, namespace)}
    pdb = beside.pop(name, None)
    if pdb and (shared := _shared(cluster, pdb, list(beside.values()))):
        redis.hset(_OVERLAPPED, full_name, orjson.dumps(shared).decode())
    else:
        redis.hdel(_OVERLAPPED, full_name)
    return Done()


def _shared(cluster: Cluster, pdb: Pdb, others: list[Pdb]) -> list[Pod]:
    selector = pdb["spec"].get("selector")
    rivals = [each for each in others if could_overlap(selector, each["spec"].get("selector"))]
    if not rivals:
        return []
    pods = cluster.live_items(
        POD, namespace_of(pdb), labelSelector=as_text(selector or {}), fieldSelector="spec.nodeName!="
    )
    return [storable(evidence.outline_of(pod)) for pod in pods if covering(pod, rivals)]


def could_overlap(one: LabelSelector | None, other: LabelSelector | None) -> bool:
    """Whether any labels match both."""
    if one is None or other is None:
        return False
    requirements = [*_requirements(one), *_requirements(other)]
    for key in {each["key"] for each in requirements}:
        on_key = [each for each in requirements if each["key"] == key]
        # No label can have the last value, so it stands for all that neither selector names.
        values = [None, *(value for each in on_key for value in each.get("values") or []), "*"]
        if not any(satisfies(value, on_key) for value in values):
            return False
    return True


def _requirements(selector: LabelSelector) -> Iterator[Requirement]:
    for key, value in (selector.get("matchLabels") or {}).items():
        yield Requirement(key=key, operator="In", values=[value])
    yield from selector.get("matchExpressions") or []


def overlapped_pods(redis: Redis) -> Iterator[Pod]:
    """Each once for every budget that covers it."""
    texts: Any = redis.hvals(_OVERLAPPED)
    for text in texts:
        yield from orjson.loads(text)
