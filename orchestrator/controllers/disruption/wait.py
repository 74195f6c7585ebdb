"""The prepare and wait steps: everything between admission and the commit, all of which can be undone."""

from orchestrator.api.status import NodeResult, NodeState, Phase, Reason
from orchestrator.controllers.disruption import decisions, launch, markers
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.decisions import NotYet, Ready
from orchestrator.controllers.disruption.machines import Halt, Machine, Read, read_machine
from orchestrator.engine.outcomes import Outcome, Wait
from orchestrator.kube.karpenter import NODE_CLAIM
from orchestrator.kube.objects import NODE


def prepare(case: Case) -> Outcome:
    status = case.status
    case.check_not_cancelled()
    case.claim(status.nodes)
    case.each(status.with_role("candidate"), lambda candidate: _mark(case, candidate, case.cluster.live))
    if not status.with_role("replacement"):
        return _commit(case)
    unlaunched = [each for each in status.nodes if each.replaces and not each.launched_at]
    if unlaunched and decisions.is_overdue(status, case.turn.now()):
        raise decisions.timed_out(status, "no replacement had been launched")
    case.each(unlaunched, lambda replacement: launch.launch(case, replacement))
    return case.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, "candidates are tainted and guarded")


def wait(case: Case) -> Outcome:
    case.check_not_cancelled()
    case.claim(case.status.nodes)
    verdict = _look(case, case.cluster.get)
    if not isinstance(verdict, NotYet):
        verdict = _look(case, case.cluster.live)
    if isinstance(verdict, Halt):
        raise verdict
    if isinstance(verdict, Ready):
        return _commit(case)
    case.status.message = verdict.message
    case.save()
    return Wait(until=verdict.look_by)


def _look(case: Case, read: Read) -> Ready | NotYet | Halt:
    # Taken first: only what is still unready when read *after* the deadline has timed out.
    now = case.turn.now()
    try:
        case.each(case.status.with_role("candidate"), lambda candidate: _mark(case, candidate, read))
        case.each(case.status.with_role("replacement"), lambda replacement: _observe(case, replacement, read))
    except Halt as halt:
        return halt
    return decisions.judge(case.status, now)


def _mark(case: Case, candidate: NodeResult, read: Read) -> None:
    """Also puts back a marker that someone removed."""
    machine = _read_and_claim(case, candidate, read)
    if machine.node and not machine.is_deleting:
        node = case.cluster.edit(NODE, machine.node, lambda current: markers.taint_and_guard(current, case.id))
        candidate.state = NodeState.TAINTED
        # The guard stops Karpenter only from now on, so look at what the write returned.
        decisions.check_candidate(candidate, Machine(node, machine.claim))


def _observe(case: Case, replacement: NodeResult, read: Read) -> None:
    in_grace = case.turn.now() <= decisions.grace_ends(case.status, replacement)
    machine = _read_and_claim(case, replacement, read)
    state, message = decisions.assess(machine, in_grace)
    if machine.claim and state is not NodeState.LOST:
        case.guard(machine)
        if replacement.startup_seconds is None:
            replacement.startup_seconds = decisions.startup_seconds(machine.claim)
        if message != replacement.message:
            text = f"Launching for command {case.id}: {decisions.disruption_reason(case.status)}"
            case.cluster.announce(NODE_CLAIM, machine.claim, "DisruptionLaunching", text)
            if state is not NodeState.READY:
                text = f"Command {case.id} is waiting for this NodeClaim to be ready"
                case.cluster.announce(NODE_CLAIM, machine.claim, "DisruptionWaitingReadiness", text)
    replacement.state, replacement.message = state, message


def _read_and_claim(case: Case, result: NodeResult, read: Read) -> Machine:
    """A machine gains a provider ID and a Node as it starts, and these must be ours before we mark it."""
    machine = read_machine(result, read)
    identified = machine.identify(result.model_copy())
    if identified != result:
        case.claim([identified])
        machine.identify(result)
    return machine


def _commit(case: Case) -> Outcome:
    case.check_not_cancelled(fresh=True)
    case.claim(case.status.nodes)
    why = "replacements are ready" if case.status.with_role("replacement") else "no replacement to wait for"
    return case.enter(Phase.TERMINATING, Reason.COMMITTED, f"{why}; deleting the candidates")
