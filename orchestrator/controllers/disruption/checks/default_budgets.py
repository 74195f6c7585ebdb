"""The budget of a node that is in no NodePool and that no NodeBudget selects.

Each provider's group has one, and the rest share one. Only our own commands use it up, so a dead node blocks nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.checks import node_budgets
from orchestrator.controllers.disruption.checks.machines import Group, Groups
from orchestrator.controllers.disruption.nodes import budgets, markers
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_POOL, NO_POOL
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.storage.store import CommandStore, Quota
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.nodes import is_cordoned

SHARE = "10%"
_SCOPE = "default-budget"


def allowance(size: int | None) -> int:
    """Rounded down, so that a command's own replacement does not make room for a second command."""
    return max(1, budgets.share(SHARE, size or 0, round_up=False))


def quotas(
    lookups: Lookups, candidates: Sequence[Candidate], groups: Groups, commands: CommandStore
) -> Iterator[Quota]:
    is_budgeted = node_budgets.selector(lookups)
    wanted: dict[Group | None, dict[str, float]] = defaultdict(dict)
    for candidate in candidates:
        # One that is down is out of service already, and its repair must neither wait nor keep others waiting.
        if (node := candidate.machine.node) and candidate.machine.is_ready and not is_budgeted(node):
            wanted[groups.of(node)][candidate.result.name] = 1.0
    if not wanted:
        return
    once = lookups.shared.once
    unpooled = once("unpooled", lambda: lookups.cluster.find_cached(NODES, BY_POOL, NO_POOL))
    awaited = once("awaited", lambda: _awaited_by_rollouts(unpooled, commands))
    for group, names in wanted.items():
        if group is None:
            size = once("ungrouped", lambda: sum(groups.is_surely_in_none(e) and not is_budgeted(e) for e in unpooled))
            yield _quota(_SCOPE, "nodes in no pool or group", max(size, len(names)), names, awaited)
            continue
        # A node whose group is not known could be in any, so it goes only when no other node of its provider does.
        anywhere = _quota(
            f"{_SCOPE}/{group.provider}", f"nodes whose group {group.provider} fails to tell", None, names, awaited
        )
        if group.name is None:
            yield anywhere
        else:
            yield Quota(anywhere.scope, names, anywhere.blocker)
            yield _quota(f"{anywhere.scope}/{group.name}", f"group {group.name}", group.size, names, awaited)


def _quota(
    scope: str, what: str, size: int | None, wanted: dict[str, float], awaited: dict[str, dict[str, float]]
) -> Quota:
    limit, drained = allowance(size), awaited.get(scope, {})
    terms = f"{limit} of {size} nodes" if size else "1 node, since they cannot be counted,"
    also = f", {len(drained)} out of service for a rollout" if drained else ""
    message = (
        f"the default budget ({SHARE}, and at least one) of {what} allows {terms} to be disrupted at once; "
        f"{len(wanted)} asked for{also}; wait, or replace it with a NodeBudget"
    )
    blocker = Blocker(check="budget", reason=Reason.BUDGET_EXCEEDED, message=message)
    return Quota(scope, wanted, blocker, None if wanted.keys() <= drained.keys() else limit, drained)


def _awaited_by_rollouts(nodes: Iterable[CachedNode], commands: CommandStore) -> dict[str, dict[str, float]]:
    """By scope. A rollout's drain ends before its node is back, and the node keeps that command's share until then."""
    drained_by = {
        marker.command: node
        for node in nodes
        # The cache may not show yet that the drain has ended.
        if is_cordoned(node) and markers.queued_by(node)
        if (marker := markers.marker_of(node) or markers.marker_of(node, markers.DRAINED))
    }
    shares: dict[str, dict[str, float]] = defaultdict(dict)
    for command in commands.read_many(list(drained_by)):
        node = drained_by[command.id]
        if command.rollout in markers.queued_by(node):
            for scope in command.reservations or {}:
                shares[scope][name_of(node)] = 1.0
    return shares
