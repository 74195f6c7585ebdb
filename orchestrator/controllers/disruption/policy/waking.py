"""Which policies a change wakes. A change that leaves a node's standing with a policy as it was wakes none."""

from collections import Counter
from collections.abc import Iterator, Sequence

from redis import Redis

from orchestrator.api.disruption.policy import PolicySpec
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.policy.matching import is_selected, match
from orchestrator.controllers.disruption.policy.record import POLICIES, key_of, readable_spec
from orchestrator.controllers.disruption.storage.store import QUEUE
from orchestrator.kube.objects.meta import name_of
from orchestrator.runtime.cache import stored_in

# Past this many changes, as in a listing, working it out would keep the watcher from its watch for too long.
_MOST_COMPARED = 200


def _policies(redis: Redis) -> Iterator[tuple[str, PolicySpec]]:
    for policy in stored_in(redis, QUEUE.name, POLICIES):
        if spec := readable_spec(policy):
            yield key_of(name_of(policy)), spec


def every_key(redis: Redis) -> set[str]:
    return {key for key, _ in _policies(redis)}


def keys_for_drift(redis: Redis) -> set[str]:
    return {key for key, spec in _policies(redis) if spec.when and spec.when.drifted}


def keys_for_nodes(states: Sequence[CachedNode], redis: Redis) -> set[str]:
    """`states` has each node as it was and as it is, so a standing that has not changed comes up twice."""

    def is_concerned(spec: PolicySpec) -> bool:
        standings = Counter(match(spec.when, node, is_drifted=True) for node in states if is_selected(spec, node))
        return any(standing and count == 1 for standing, count in standings.items())

    return {key for key, spec in _policies(redis) if len(states) > _MOST_COMPARED or is_concerned(spec)}
