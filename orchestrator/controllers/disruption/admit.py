"""The admit step: refuse the command with the cluster untouched, or claim its nodes and record it."""

from orchestrator.api.durations import format_duration
from orchestrator.api.status import NodeResult, Phase, Reason
from orchestrator.controllers.disruption import decisions, launch
from orchestrator.controllers.disruption import record as records
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.machines import Halt, Machine, read_machine, resolve
from orchestrator.controllers.disruption.replacement import replacement_name
from orchestrator.controllers.disruption.store import identities, lookup_claims
from orchestrator.engine.outcomes import Outcome
from orchestrator.kube.objects import name_of, uid_of


def admit(case: Case) -> Outcome:
    status = case.status
    case.check_not_cancelled()
    if decisions.is_overdue(status, case.turn.now()):
        limit = format_duration(decisions.LONGEST_PENDING)
        raise Halt(Reason.EXPIRED, f"no worker could admit it within {limit}; submit it again under a new id")
    if status.action == "drain" or status.surge:
        raise Halt(Reason.UNSUPPORTED, "`action: drain` and `surge` are not supported")

    candidates = _resolve_candidates(case)
    nodes = [candidate for candidate, _ in candidates]
    for name in status.replacements:
        replacement = NodeResult(role="replacement", name=name, node_claim=name)
        nodes.append(read_machine(replacement, case.cluster.live).identify(replacement))

    # Only for the better message: whatever else is wrong with a node, being taken explains it best.
    for node in nodes:
        for holder in lookup_claims(case.turn.ledger.redis, identities(node)):
            if holder.command != case.id:
                raise case.conflict(node, holder)
    for candidate, machine in candidates:
        _check_eligible(case, candidate, machine)
    case.claim(nodes)

    if case.record:
        case.record = case.cluster.edit(records.DISRUPTION, case.record, records.hold)
        case.check_not_cancelled()
    case.record = case.record or case.cluster.create(records.DISRUPTION, records.new_record(status))
    if status.launch:
        for index, (candidate, _) in enumerate(candidates):
            name = replacement_name(case.id, uid_of(case.record), index)
            nodes.append(NodeResult(role="replacement", name=name, node_claim=name, replaces=candidate.name))
    # Until the record existed, another worker could end the command in Redis alone. This fenced call finds
    # that out; from here on, the record's resourceVersion does.
    case.claim(nodes)
    status.nodes = nodes
    return case.enter(Phase.WAITING, Reason.ADMITTED, "its nodes are claimed")


def _resolve_candidates(case: Case) -> list[tuple[NodeResult, Machine]]:
    """A machine that is named twice, say as a Node and as a NodeClaim, is one candidate."""
    found = {}
    for reference in case.status.candidates:
        machine = resolve(case.cluster, reference)
        _, best_known = machine.parts[-1]
        candidate = machine.identify(NodeResult(role="candidate", name=name_of(best_known)))
        found[uid_of(best_known)] = (candidate, machine)
    return list(found.values())


def _check_eligible(case: Case, candidate: NodeResult, machine: Machine) -> None:
    if machine.is_deleting:
        raise Halt(Reason.CANDIDATE_BUSY, f"{candidate.name} is already being deleted")
    decisions.check_candidate(candidate, machine)
    if machine.claim is None:
        raise Halt(Reason.UNSUPPORTED, f"{candidate.name} has no NodeClaim; only Karpenter's nodes can be retired")
    if case.status.launch:
        launch.plan(case, "unnamed", candidate, machine, with_requests=False)
