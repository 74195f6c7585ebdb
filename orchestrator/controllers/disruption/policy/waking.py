"""Which policies a change wakes. A change that leaves a node's standing with a policy as it was wakes none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

import orjson

from orchestrator.api.disruption.policy import PolicyPhase, PolicySpec
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.policy.matching import is_selected, match
from orchestrator.controllers.disruption.storage.policies import POLICIES, key_of
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Store

# Past this many changes, as in a listing, working it out would keep the watcher from its watch for too long.
_MOST_COMPARED = 200


@lru_cache(maxsize=1024)
def _parsed(spec: bytes) -> PolicySpec | None:
    """The watcher asks with each change of a node."""
    return PolicySpec.parse_or_none(spec.decode())


def _policies(store: Store) -> Iterator[tuple[str, PolicySpec, Unstructured]]:
    for policy in store.cache(POLICIES).stored():
        if spec := _parsed(orjson.dumps(policy["spec"])):
            yield key_of(name_of(policy)), spec, policy


def every_key(store: Store) -> set[str]:
    return {key for key, _, _ in _policies(store)}


def keys_for_drift(store: Store) -> set[str]:
    return {key for key, spec, _ in _policies(store) if spec.when and spec.when.drifted}


def keys_for_nodes(states: Sequence[CachedNode], store: Store) -> set[str]:
    """`states` has each node as it was and as it is, so a standing that has not changed comes up twice."""

    def is_concerned(spec: PolicySpec, policy: Unstructured) -> bool:
        selected = (node for node in states if is_selected(spec, node))
        standings = Counter((uid_of(node), match(spec.when, node, is_drifted=True)) for node in selected)
        # The breaker counts the nodes that do not match as well.
        is_counting = (policy.get("status") or {}).get("phase") not in (None, PolicyPhase.IDLE)
        return any((standing or is_counting) and count == 1 for (_, standing), count in standings.items())

    return {key for key, spec, obj in _policies(store) if len(states) > _MOST_COMPARED or is_concerned(spec, obj)}
