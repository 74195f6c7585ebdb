"""The replacements that a command builds itself: creating them, trying again, and removing them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.status import NodeResult, NodeState, Reason, Shape, Status
from orchestrator.controllers.disruption import decisions
from orchestrator.controllers.disruption.checks.budgets import limit_quotas
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on, read_machine, select
from orchestrator.controllers.disruption.placement.needs import needs_of
from orchestrator.controllers.disruption.providers.karpenter import static_pools
from orchestrator.controllers.disruption.providers.karpenter.api import CAPACITY_TYPE, NODE_CLAIM, NODE_POOL, POOL_LABEL
from orchestrator.controllers.disruption.providers.karpenter.replacement import (
    Choice,
    build_replacement,
    describe,
    replacement_name,
    shape_of,
)
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import is_deleting, name_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.shapes import Object

# The server will say the same however often it is asked.
_REJECTED = (400, 422)
# An unlaunched NodeClaim pauses all of Karpenter's provisioning, so a cloud with nothing to give is left in peace.
RELAUNCH_PAUSE = timedelta(seconds=15)
# Each is a machine that was bought for nothing.
MOST_TOO_SMALL = 4
# A machine that is starting reports each stage.
_CHANGES_OUTWAITED = 5
NO_ROOM = "not launching: "


class OverLimit(Exception):
    """The pool has filled up since admission. It may empty again, so this is waited out."""


class PoolNotReady(Exception):
    """Karpenter has yet to see that the pool has room for one more."""


def launch_all(scope: Scope) -> str | None:
    """Returns why not, if one of them has to wait for its pool."""
    lookups = Lookups(scope.cluster, scope.status)
    try:
        scope.each(decisions.unlaunched(scope.status), lambda replacement: _launch(scope, lookups, replacement))
    except OverLimit as full:
        return f"{NO_ROOM}{full}"
    except PoolNotReady as unready:
        return str(unready)
    return None


def _launch(scope: Scope, lookups: Lookups, replacement: NodeResult) -> None:
    cluster = scope.cluster
    claim = cluster.live(NODE_CLAIM, replacement.name)
    if claim is None:
        try:
            claim = cluster.create(NODE_CLAIM, _build(scope, lookups, replacement))
        except Conflict:
            claim = cluster.live(NODE_CLAIM, replacement.name)
        except KubeError as error:
            if error.status in _REJECTED:
                message = f"the replacement for {replacement.replaces} was rejected: {error.answer}"
                raise TerminalError(Reason.CANNOT_LAUNCH, message) from error
            raise
    Machine(claim=claim).identify(replacement)
    replacement.launched_at, replacement.state = scope.context.now(), NodeState.LAUNCHING


def _build(scope: Scope, lookups: Lookups, replacement: NodeResult) -> Object:
    status = scope.status
    candidate, shape = candidate_of(status, replacement), replacement.shape
    if shape is None:
        machine = read_machine(candidate, scope.cluster.live)
        if not machine.parts or (candidate.node_claim and machine.claim is None) or machine.is_deleting:
            raise TerminalError(
                Reason.CANDIDATE_BUSY, f"something else deleted {candidate.name} before it was replaced"
            )
        shape = shape_for(lookups, Candidate(candidate, machine, pods_on(scope.cluster, machine), set()))
    name = pool_name_for(status, candidate)
    pool = scope.cluster.live(NODE_POOL, name) if name else None
    if pool is None:
        raise TerminalError(
            Reason.CANNOT_LAUNCH, f"NodePool {name}, for the replacement of {candidate.name}, no longer exists"
        )
    if (configured := static_pools.as_configured(pool))["spec"].get("limits"):
        quotas = limit_quotas(configured, claims_of(scope, name_of(pool)), {candidate.name: shape.size})
        if exceeded := scope.reserve(quotas):
            raise OverLimit(exceeded[0].message)
    choice, too_small = choice_of(replacement, shape), replacement.too_small or ()
    claim = build_replacement(replacement.name, scope.id, candidate.name, pool, shape, status, choice, too_small)
    if static_pools.is_static(pool) and not status.terminate_first:
        _make_room(scope, pool)
    return claim


def _make_room(scope: Scope, pool: Object) -> None:
    status, name = scope.status, name_of(pool)
    count = sum(pool_name_for(status, each) == name for each in status.with_role("candidate"))
    if name not in (status.raised_pools or []):
        status.raised_pools = [*(status.raised_pools or []), name]
        scope.save()
    raised = scope.cluster.edit(NODE_POOL, pool, lambda current: static_pools.raise_replicas(current, scope.id, count))
    if raised is None or not static_pools.has_noticed(raised):
        raise PoolNotReady(f"waiting for Karpenter to see the raised replicas of NodePool {name}")


def restore_pools(scope: Scope) -> None:
    """A replacement that has workloads and stays beside its candidate keeps its replica, or one would be deleted."""
    status = scope.status
    for name in status.raised_pools or []:
        kept = 0
        for replacement in status.with_role("replacement"):
            if replacement.replaces and pool_name_for(status, candidate := candidate_of(status, replacement)) == name:
                pair = [read_machine(each, scope.cluster.live) for each in (candidate, replacement)]
                are_both_alive = all(each.claim and not each.is_deleting for each in pair)
                if are_both_alive and any(map(pods.is_workload, pods_on(scope.cluster, pair[1]))):
                    kept += 1
                    replacement.message = f"stays, and NodePool {name} keeps one more replica for it"
        if pool := scope.cluster.live(NODE_POOL, name):
            scope.cluster.edit(NODE_POOL, pool, partial(static_pools.lower_replicas, command=scope.id, kept=kept))


def shape_for(lookups: Lookups, candidate: Candidate) -> Shape:
    return shape_of(candidate.machine, candidate.affected, needs_of(lookups, [candidate]), lookups.pool_of(candidate))


def candidate_of(status: Status, replacement: NodeResult) -> NodeResult:
    return next(each for each in status.with_role("candidate") if each.name == replacement.replaces)


def pool_name_for(status: Status, candidate: NodeResult) -> str | None:
    """The pool that its replacement comes from."""
    return status.to_node_pool or (candidate.node_pool if candidate.node_claim else None)


def claims_of(scope: Scope, pool: str) -> list[Object]:
    return select(scope.cluster, NODE_CLAIM, f"{POOL_LABEL}={pool}")


def choice_of(replacement: NodeResult, shape: Shape | None) -> Choice:
    position = decisions.choice_position(replacement)
    if replacement.choices:
        return replacement.choices[position]
    # A command from before there were choices tries its instance types in the candidate's place.
    place = {key: [value] for key, value in (shape.labels if shape else {}).items() if key in (ZONE, CAPACITY_TYPE)}
    return place | ({INSTANCE_TYPE: [replacement.instance_types[position]]} if replacement.instance_types else {})


def try_again(scope: Scope) -> bool:
    """Plans another launch for each of ours that never started, if it has another to try. Returns whether all do.

    Before the commit each choice is tried once. After it the candidate is gone, so the tries go round.
    """
    status = scope.status
    lost = [each for each in status.with_role("replacement") if each.state == NodeState.LOST]

    def has_another(replacement: NodeResult) -> bool:
        if not replacement.launched_at or (replacement.startup_seconds is not None and not status.committed_at):
            return False
        if decisions.has_next_choice(replacement):
            return True
        return bool(status.committed_at) and scope.context.now() > replacement.launched_at + RELAUNCH_PAUSE

    if not lost or not all(map(has_another, lost)):
        return False
    for old in lost:
        why = f"did not start as {describe(choice_of(old, old.shape))}"
        _supersede(scope, old, why, (decisions.choice_position(old) + 1) % len(old.choices or [None]))
    return True


def try_larger(scope: Scope, lookups: Lookups, candidates: Sequence[Candidate]) -> bool:
    """Gives up each of ours that cannot hold its candidate's pods, if another type is left. Returns whether any."""
    status, by_name, retried = scope.status, {each.result.name: each for each in candidates}, False
    for old in status.with_role("replacement"):
        candidate = by_name.get(old.replaces or "")
        if not candidate or not old.choices or len(old.too_small or []) >= MOST_TOO_SMALL:
            continue
        machine, shape = read_machine(old, scope.cluster.live), shape_for(lookups, candidate)
        instance_type, pool = machine.labels.get(INSTANCE_TYPE), lookups.get(NODE_POOL, old.node_pool or "")
        if not machine.node or not pool or instance_type in (None, shape.labels.get(INSTANCE_TYPE)):
            continue
        room = pods.parse_resources(machine.node["status"].get("allocatable"))
        if pods.fits(pods.parse_resources(shape.requests), room):
            continue
        too_small = [*(old.too_small or []), instance_type or ""]
        usable = []
        for position, choice in list(enumerate(old.choices))[decisions.choice_position(old) :]:
            with suppress(TerminalError):
                build_replacement(old.name, scope.id, candidate.result.name, pool, shape, status, choice, too_small)
                usable.append(position)
        if usable and remove_if_empty(scope, machine):
            # The later choices must not be tried if they have no type left.
            old.too_small, old.choices = too_small, [old.choices[position] for position in usable]
            _supersede(scope, old, f"was too small as {instance_type}, and is deleted", 0)
            retried = True
    return retried


def _supersede(scope: Scope, old: NodeResult, why: str, choice: int) -> None:
    status, attempt = scope.status, (old.attempt or 0) + 1
    index = [each.name for each in status.with_role("candidate")].index(old.replaces or "")
    # The last try's name stands for the record's UID, since the record itself may have been forced away.
    name = replacement_name(scope.id, old.name, index, attempt)
    carried = old.model_dump(include={"role", "replaces", "instance_types", "choices", "too_small", "shape"})
    old.state, old.message, old.shape, old.choices = NodeState.SUPERSEDED, why, None, None
    # Only the last few failures are kept, so that hours without capacity do not swell the record.
    status.nodes = [each for each in status.nodes if each.replaces != old.replaces or (each.attempt or 0) > attempt - 4]
    fields = {**carried, "name": name, "node_claim": name, "attempt": attempt, "choice": choice}
    status.nodes.append(NodeResult.model_validate(fields))


def remove_if_empty(scope: Scope, machine: Machine) -> bool:
    """Returns False if workloads have landed on the machine, which then stays."""
    known, changes = machine.identify(NodeResult(role="replacement", name="")), 0
    while machine.claim and not is_deleting(machine.claim):
        if any(map(pods.is_workload, pods_on(scope.cluster, machine))):
            return False
        try:
            # Whoever decides to keep it removes our marker, so a stalled worker's delete cannot land after that.
            scope.cluster.delete_unchanged(NODE_CLAIM, machine.claim)
            break
        except Conflict:
            if (changes := changes + 1) > _CHANGES_OUTWAITED:
                raise
        machine = read_machine(known, scope.cluster.live)
    return True
