"""The replacements that a command builds itself: creating them, trying again, and removing them."""

from datetime import timedelta

from orchestrator.api.status import NodeResult, NodeState, Reason
from orchestrator.controllers.disruption import decisions
from orchestrator.controllers.disruption.budgets import limit_quotas
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.controllers.disruption.machines import Machine, pods_on, read_machine, select
from orchestrator.controllers.disruption.replacement import build_replacement, replacement_name, shape_of, with_type
from orchestrator.kube.errors import Conflict, KubeError
from orchestrator.kube.karpenter import NODE_CLAIM, NODE_POOL, POOL_LABEL
from orchestrator.kube.objects import Object, is_deleting, name_of
from orchestrator.kube.pods import is_workload

# The server will say the same however often it is asked.
_REJECTED = (400, 422)
# An unlaunched NodeClaim pauses all of Karpenter's provisioning, so a cloud with nothing to give is left in peace.
RELAUNCH_PAUSE = timedelta(seconds=15)
# A machine that is starting reports each stage.
_CHANGES_OUTWAITED = 5
NO_ROOM = "not launching: "


class OverLimit(Exception):
    """The pool has filled up since admission. It may empty again, so this is waited out."""


def launch_all(case: Case) -> str | None:
    """Returns why not, if the pool's limits leave no room for one of them."""
    try:
        case.each(decisions.unlaunched(case.status), lambda replacement: _launch(case, replacement))
    except OverLimit as full:
        return f"{NO_ROOM}{full}"
    return None


def _launch(case: Case, replacement: NodeResult) -> None:
    cluster = case.cluster
    claim = cluster.live(NODE_CLAIM, replacement.name)
    if claim is None:
        try:
            claim = cluster.create(NODE_CLAIM, _build(case, replacement))
        except Conflict:
            claim = cluster.live(NODE_CLAIM, replacement.name)
        except KubeError as error:
            if error.status in _REJECTED:
                message = f"the replacement for {replacement.replaces} was rejected: {error.answer}"
                raise Halt(Reason.CANNOT_LAUNCH, message) from error
            raise
    Machine(claim=claim).identify(replacement)
    replacement.launched_at, replacement.state = case.turn.now(), NodeState.LAUNCHING


def _build(case: Case, replacement: NodeResult) -> Object:
    candidate = next(each for each in case.status.with_role("candidate") if each.name == replacement.replaces)
    shape = replacement.shape
    if shape is None:
        machine = read_machine(candidate, case.cluster.live)
        if machine.claim is None or machine.is_deleting:
            raise Halt(Reason.CANDIDATE_BUSY, f"something else deleted {candidate.name} before it was replaced")
        shape = shape_of(machine.labels, pods_on(case.cluster, machine), machine.size)
    pool = case.cluster.live(NODE_POOL, candidate.node_pool) if candidate.node_pool else None
    if pool is None:
        raise Halt(Reason.CANNOT_LAUNCH, f"NodePool {candidate.node_pool} of {candidate.name} no longer exists")
    if pool["spec"].get("limits"):
        quotas = limit_quotas(pool, claims_of(case, name_of(pool)), {candidate.name: shape.size})
        if exceeded := case.reserve(quotas):
            raise OverLimit(exceeded[0].message)
    return build_replacement(
        replacement.name, case.id, candidate.name, pool, with_type(shape, pool, _type_of(replacement))
    )


def claims_of(case: Case, pool: str) -> list[Object]:
    return select(case.cluster, NODE_CLAIM, f"{POOL_LABEL}={pool}")


def _type_of(replacement: NodeResult) -> str | None:
    types = replacement.instance_types
    return types[(replacement.attempt or 0) % len(types)] if types else None


def try_again(case: Case) -> bool:
    """Plans another launch for each of ours that never started, if it has another to try. Returns whether all do.

    Before the commit each instance type is tried once. After it the candidate is gone, so the tries go round.
    """
    status = case.status
    lost = [each for each in status.with_role("replacement") if each.state == NodeState.LOST]

    def has_another(replacement: NodeResult) -> bool:
        if not replacement.launched_at or (replacement.startup_seconds is not None and not status.committed_at):
            return False
        if (replacement.attempt or 0) + 1 < len(replacement.instance_types or []):
            return True
        return bool(status.committed_at) and case.turn.now() > replacement.launched_at + RELAUNCH_PAUSE

    if not lost or not all(map(has_another, lost)):
        return False
    names = [each.name for each in status.with_role("candidate")]
    for old in lost:
        attempt = (old.attempt or 0) + 1
        # The last try's name stands for the record's UID, since the record itself may have been forced away.
        name = replacement_name(case.id, old.name, names.index(old.replaces or ""), attempt)
        carried = old.model_dump(include={"role", "replaces", "instance_types", "shape"})
        old.state, old.message, old.shape = NodeState.SUPERSEDED, f"did not start as {_type_of(old)}", None
        # Only the last few failures are kept, so that hours without capacity do not swell the record.
        status.nodes = [
            each for each in status.nodes if each.replaces != old.replaces or (each.attempt or 0) > attempt - 4
        ]
        status.nodes.append(
            NodeResult.model_validate({**carried, "name": name, "node_claim": name, "attempt": attempt})
        )
    return True


def remove_if_empty(case: Case, machine: Machine) -> bool:
    """Returns False if workloads have landed on the machine, which then stays."""
    known, changes = machine.identify(NodeResult(role="replacement", name="")), 0
    while machine.claim and not is_deleting(machine.claim):
        if any(map(is_workload, pods_on(case.cluster, machine))):
            return False
        try:
            # Whoever decides to keep it removes our marker, so a stalled worker's delete cannot land after that.
            case.cluster.delete_unchanged(NODE_CLAIM, machine.claim)
            break
        except Conflict:
            if (changes := changes + 1) > _CHANGES_OUTWAITED:
                raise
        machine = read_machine(known, case.cluster.live)
    return True
