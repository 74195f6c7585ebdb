"""The indexes that cached Nodes and providers' cached objects share, and the commands that their changes wake."""

from collections.abc import Iterable
from typing import Any

from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.storage.store import identities, lookup_locks
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.trimming import Cached, Whole
from orchestrator.sdk import Cluster, Store

BY_COMMAND = "command"
BY_DRIFT = "drifted"
BY_POOL = "pool"
BY_PROVIDER_ID = "providerID"
BY_ROLLOUT = "rollout"
# A budget is tallied from these alone. Their values are POOL/PROVIDER_ID: of the instances that count for it, of those
# among them that are being deleted, and of the Nodes that are in service.
BY_COUNTED, BY_GOING, BY_SERVING = "counted", "going", "serving"
# What BY_POOL has the Nodes under that are in none. No pool can have this name.
NO_POOL = "-"


def commands_concerned(machines: Iterable[Machine[CachedNode]], store: Store) -> set[str]:
    """Those that have locked or marked any of the machines."""
    keys, commands = set(), set()
    for machine in machines:
        keys |= set(identities(machine.identify(NodeResult(role="candidate", name=""))))
        for _, obj in machine.parts:
            commands |= markers.commands_marking(obj)
    return commands | {lock.command for lock in lookup_locks(store.redis, list(keys))}


def with_provider_id(cluster: Cluster, cached: Cached[Whole, Any], provider_id: str) -> Whole | None:
    """By live reads, with the cache as a hint. Raises TerminalError if several objects have it."""
    kind = cached.kind
    hinted = (cluster.live(kind, name_of(obj)) for obj in cluster.find(cached, BY_PROVIDER_ID, provider_id))
    found = [obj for obj in hinted if obj and provider_id in cluster.index_values(kind, BY_PROVIDER_ID, obj)]
    found = found or cluster.find_live(kind, BY_PROVIDER_ID, provider_id)
    if len(found) > 1:
        names = " and ".join(sorted(map(name_of, found)))
        raise TerminalError(Reason.AMBIGUOUS_NODE, f"the {kind.name}s {names} share the provider ID {provider_id}")
    return found[0] if found else None
