"""The capacity that takes a candidate's place: launching it, finding it, following it, and removing it again."""

from datetime import timedelta

from orchestrator.api.status import NodeResult, NodeState, Reason
from orchestrator.controllers.disruption import decisions
from orchestrator.controllers.disruption.budgets import limit_quotas
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.decisions import NotYet, Ready
from orchestrator.controllers.disruption.machines import Halt, Machine, Read, pods_on, read_machine, select
from orchestrator.controllers.disruption.replacement import build_replacement, replacement_name, shape_of, with_type
from orchestrator.kube.errors import Conflict, KubeError
from orchestrator.kube.karpenter import INSTANCE_TYPE, NODE_CLAIM, NODE_POOL, POOL_LABEL
from orchestrator.kube.objects import NODE, Object, created_at, is_deleting, is_true, labels_of, name_of, uid_of
from orchestrator.kube.pods import is_workload

# The server will say the same however often it is asked.
_REJECTED = (400, 422)
# An unlaunched NodeClaim pauses all of Karpenter's provisioning, so a cloud with nothing to give is left in peace.
RELAUNCH_PAUSE = timedelta(seconds=15)
NO_ROOM = "not launching: "


def planned(case: Case, record: Object, instance_types: dict[str, list[str]]) -> list[NodeResult]:
    """The replacements that have no name until there is a record. `instance_types` is by candidate."""
    results = []
    for index, (candidate, types) in enumerate(instance_types.items()):
        name = replacement_name(case.id, uid_of(record), index)
        results.append(
            NodeResult(role="replacement", name=name, node_claim=name, replaces=candidate, instance_types=types)
        )
    if wanted := case.status.wait_for_new_nodes:
        results += [NodeResult(role="replacement", name=f"new node {number + 1}") for number in range(wanted.count)]
        present = select(case.cluster, NODE, wanted.selector)
        case.status.not_new = [uid_of(node) for node in present if created_at(node) >= created_at(record)]
    return results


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
        quotas = limit_quotas(pool, _claims_of(case, name_of(pool)), {candidate.name: shape.size})
        if exceeded := case.reserve(quotas):
            raise OverLimit(exceeded[0].message)
    return build_replacement(
        replacement.name, case.id, candidate.name, pool, with_type(shape, pool, _type_of(replacement))
    )


def _claims_of(case: Case, pool: str) -> list[Object]:
    return select(case.cluster, NODE_CLAIM, f"{POOL_LABEL}={pool}")


def adopt_karpenters(case: Case) -> None:
    """Once a candidate is deleted, Karpenter launches for its pods too, and may get the only machine there is."""
    status = case.status
    pools = {each.name: each.node_pool for each in status.with_role("candidate")}
    for ours in status.with_role("replacement"):
        pool = pools.get(ours.replaces or "")
        if not pool or not status.committed_at or (ours.launched_at and ours.state != NodeState.LOST):
            continue
        for claim in _claims_of(case, pool):
            suits = not ours.instance_types or labels_of(claim).get(INSTANCE_TYPE) in ours.instance_types
            if not suits or created_at(claim) < status.committed_at.replace(microsecond=0) or is_deleting(claim):
                continue
            theirs = NodeResult(role="replacement", name=name_of(claim), node_claim=name_of(claim))
            if is_true(claim, "Initialized") and _take(case, read_machine(theirs, case.cluster.live).identify(theirs)):
                ours.state, ours.message, ours.shape = NodeState.SUPERSEDED, f"gave way to {theirs.name}", None
                status.nodes.append(theirs)
                break


def _take(case: Case, found: NodeResult) -> bool:
    """Claims a new node, unless it is not new or makes up for another candidate already."""
    known = {*(case.status.not_new or []), *(each.node_uid for each in case.status.nodes)}
    if not found.node_uid or found.node_uid in known or case.commands.is_counted(found.node_uid):
        return False
    return case.commands.claim(case.turn, [found]) is None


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


def look(case: Case, read: Read, confirming: bool) -> Ready | NotYet | Halt:
    """`confirming` says that `read` is live, and so shows the fields that `expect` names."""
    # Taken first: only what is still unready when read *after* the deadline has timed out.
    now = case.turn.now()
    try:
        _find_new_nodes(case)
        case.each(case.status.with_role("replacement"), lambda each: _observe(case, each, read, confirming))
    except Halt as halt:
        return halt
    return decisions.judge(case.status, now)


def _find_new_nodes(case: Case) -> None:
    status, wanted = case.status, case.status.wait_for_new_nodes
    vacant = [each for each in status.with_role("replacement") if not each.node and not each.node_claim]
    if not wanted or not vacant or not case.record:
        return
    for node in select(case.cluster, NODE, wanted.selector):
        found = Machine(node=node).identify(NodeResult(role="replacement", name=name_of(node)))
        usable = decisions.assess(found, Machine(node=node), in_grace=False)[0] is NodeState.READY
        if vacant and usable and created_at(node) >= created_at(case.record) and _take(case, found):
            status.nodes[status.nodes.index(vacant.pop(0))] = found


def _observe(case: Case, replacement: NodeResult, read: Read, confirming: bool) -> None:
    in_grace = case.turn.now() <= decisions.grace_ends(case.status, replacement)
    machine = case.read_and_claim(replacement, read)
    state, message = decisions.assess(replacement, machine, in_grace)
    if state is not NodeState.LOST:
        case.guard(machine)
    if state is NodeState.READY and confirming and (unmet := decisions.unmet(case.status.expect, machine.node or {})):
        state, (message, for_good) = NodeState.LAUNCHING, unmet
        if for_good:
            raise Halt(Reason.EXPECTATION_NOT_MET, f"replacement {replacement.name} {message}")
    if machine.claim and state is not NodeState.LOST:
        if replacement.startup_seconds is None:
            replacement.startup_seconds = decisions.startup_seconds(machine.claim)
        if message != replacement.message:
            text = f"Launching for command {case.id}: {decisions.disruption_reason(case.status)}"
            case.cluster.announce(NODE_CLAIM, machine.claim, "DisruptionLaunching", text)
            if state is not NodeState.READY:
                text = f"Command {case.id} is waiting for this NodeClaim to be ready"
                case.cluster.announce(NODE_CLAIM, machine.claim, "DisruptionWaitingReadiness", text)
    replacement.state, replacement.message = state, message


def remove_if_empty(case: Case, machine: Machine) -> bool:
    """Returns False if workloads have landed on the machine, which then stays."""
    if machine.claim is None or is_deleting(machine.claim):
        return True
    if any(map(is_workload, pods_on(case.cluster, machine))):
        return False
    case.cluster.delete(NODE_CLAIM, machine.claim)
    return True
