"""The capacity that takes a candidate's place: naming it, finding it, and following it until it is ready."""

from orchestrator.api.disruption.status import NodeResult, NodeState, Reason, Status
from orchestrator.controllers.disruption import decisions
from orchestrator.controllers.disruption.decisions import NotYet, Ready
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.machines import Machine, Read, read_machine, select
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.controllers.disruption.providers.karpenter.launch import choice_of, claims_of, pool_name_for
from orchestrator.controllers.disruption.providers.karpenter.replacement import Launch, replacement_name
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, is_deleting, is_true, labels_of, name_of, pick, uid_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.pods import fits, parse_resources
from orchestrator.kube.objects.shapes import Object


def planned(scope: Scope, record: Object, launches: dict[str, Launch]) -> list[NodeResult]:
    """The replacements that have no name until there is a record. `launches` is by candidate."""
    results = []
    for index, (candidate, launch) in enumerate(launches.items()):
        name = replacement_name(scope.id, uid_of(record), index)
        result = NodeResult(role="replacement", name=name, node_claim=name, replaces=candidate)
        result.instance_types, result.choices = launch.instance_types, launch.choices
        results.append(result)
    if wanted := scope.status.wait_for_new_nodes:
        results += [NodeResult(role="replacement", name=f"new node {number + 1}") for number in range(wanted.count)]
        present = select(scope.cluster, NODE, wanted.selector)
        scope.status.not_new = [uid_of(node) for node in present if created_at(node) >= created_at(record)]
    return results


def adopt_karpenters(scope: Scope) -> None:
    """Once a candidate is deleted, Karpenter launches for its pods too, and may get the only machine there is."""
    status = scope.status
    pools = {each.name: pool_name_for(status, each) for each in status.with_role("candidate")}
    for ours in status.with_role("replacement"):
        pool = pools.get(ours.replaces or "")
        if not pool or not status.committed_at or (ours.launched_at and ours.state != NodeState.LOST):
            continue
        for claim in claims_of(scope, pool):
            is_new = created_at(claim) >= status.committed_at.replace(microsecond=0) and not is_deleting(claim)
            if not is_new or not _suits(status, ours, claim):
                continue
            theirs = NodeResult(role="replacement", name=name_of(claim), node_claim=name_of(claim))
            if is_true(claim, "Initialized") and _take(
                scope, read_machine(theirs, scope.cluster.live).identify(theirs)
            ):
                ours.state, ours.message, ours.shape = NodeState.SUPERSEDED, f"gave way to {theirs.name}", None
                status.nodes.append(theirs)
                break


def _suits(status: Status, ours: NodeResult, claim: Object) -> bool:
    """One in another zone, or one that cannot hold the candidate's pods, was launched for other pods."""
    labels, first = labels_of(claim), ours.choices[0] if ours.choices else choice_of(ours, ours.shape)
    if labels.get(ZONE) not in first.get(ZONE, [labels.get(ZONE)]) or decisions.unmet_requirement(
        status.require, labels
    ):
        return False
    if labels.get(INSTANCE_TYPE) in (ours.instance_types or []):
        return True
    if not ours.shape or INSTANCE_TYPE in choice_of(ours, ours.shape):
        return False
    wanted = {**pick(ours.shape.requests, "cpu", "memory", "pods"), **(ours.shape.extended or {})}
    return fits(parse_resources(wanted), parse_resources(claim.get("status", {}).get("allocatable")))


def _take(scope: Scope, found: NodeResult) -> bool:
    """Claims a new node, unless it is not new or makes up for another candidate already."""
    known = {*(scope.status.not_new or []), *(each.node_uid for each in scope.status.nodes)}
    if not found.node_uid or found.node_uid in known or scope.commands.is_counted(found.node_uid):
        return False
    return scope.commands.claim(scope.context, [found]) is None


def look(scope: Scope, read: Read, confirming: bool) -> Ready | NotYet | TerminalError:
    """`confirming` says that `read` is live, and so shows the fields that `expect` names."""
    # Taken first: only what is still unready when read *after* the deadline has timed out.
    now = scope.context.now()
    try:
        _find_new_nodes(scope)
        scope.each(scope.status.with_role("replacement"), lambda each: _observe(scope, each, read, confirming))
    except TerminalError as error:
        return error
    return decisions.judge(scope.status, now)


def _find_new_nodes(scope: Scope) -> None:
    status, wanted = scope.status, scope.status.wait_for_new_nodes
    vacant = [each for each in status.with_role("replacement") if not each.node and not each.node_claim]
    if not wanted or not vacant or not scope.record:
        return
    for node in select(scope.cluster, NODE, wanted.selector):
        found = Machine(node=node).identify(NodeResult(role="replacement", name=name_of(node)))
        usable = decisions.assess(found, Machine(node=node), in_grace=False)[0] is NodeState.READY
        if vacant and usable and created_at(node) >= created_at(scope.record) and _take(scope, found):
            status.nodes[status.nodes.index(vacant.pop(0))] = found


def _observe(scope: Scope, replacement: NodeResult, read: Read, confirming: bool) -> None:
    # One that we have seen is known to be gone once a live read says so, and the next choice need not wait.
    is_retried = replacement.node_claim_uid and decisions.has_next_choice(replacement)
    in_grace = scope.context.now() <= decisions.grace_ends(scope.status, replacement) and not is_retried
    machine = scope.read_and_claim(replacement, read)
    state, message = decisions.assess(replacement, machine, in_grace)
    if state is not NodeState.LOST:
        scope.guard(machine)
    if state is NodeState.READY and confirming and (unmet := decisions.unmet(scope.status.expect, machine.node or {})):
        state, (message, for_good) = NodeState.LAUNCHING, unmet
        if for_good:
            raise TerminalError(Reason.EXPECTATION_NOT_MET, f"replacement {replacement.name} {message}")
    if (
        state is NodeState.READY
        and confirming
        and (text := decisions.unmet_requirement(scope.status.require, machine.labels))
    ):
        raise TerminalError(Reason.EXPECTATION_NOT_MET, f"replacement {replacement.name} does not have {text}")
    if machine.claim and state is not NodeState.LOST:
        if replacement.startup_seconds is None:
            replacement.startup_seconds = decisions.startup_seconds(machine.claim)
        if message != replacement.message:
            text = f"Launching for command {scope.id}: {decisions.disruption_reason(scope.status)}"
            scope.cluster.announce(NODE_CLAIM, machine.claim, "DisruptionLaunching", text)
            if state is not NodeState.READY:
                text = f"Command {scope.id} is waiting for this NodeClaim to be ready"
                scope.cluster.announce(NODE_CLAIM, machine.claim, "DisruptionWaitingReadiness", text)
    replacement.state, replacement.message = state, message
