"""The last checks, and then the one write after which pods may be moved."""

from orchestrator.api.disruption.gate import Point, at_point, running
from orchestrator.api.disruption.status import NodeState, Reason, Status
from orchestrator.controllers.disruption.checks.preflight import Preflight, summary
from orchestrator.controllers.disruption.command import accounting, budgeting, gating
from orchestrator.controllers.disruption.command.machines import launches
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import PREPARING, Again, Passed, Stage
from orchestrator.controllers.disruption.errors import Cancelled, TerminalError
from orchestrator.controllers.disruption.eviction.survey import can_return
from orchestrator.controllers.disruption.pods.workloads import MOST_WORKLOADS
from orchestrator.controllers.disruption.storage import rollouts
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.objects.meta import uid_of
from orchestrator.kube.objects.pods import is_active, is_ready


def _commit(run: Run) -> Passed | NotYet | Again:
    """What blocks now may pass, as a pod that is marked may finish, so it is waited out until the deadline."""
    status, preflight = run.status, run.preflight
    run.note_overridden(preflight.blockers)
    # Nobody is asked to approve what could not be done anyway.
    may_ask = running(status.gates) or not (preflight.enforced or _is_over_budget(run))
    if may_ask and (waiting := gating.ask_at(run, Point.BEFORE_COMMIT) or gating.confirm(run)):
        return waiting
    if run.is_frozen():
        return NotYet(str(run.freeze))
    if status.rollout:
        _check_rollout(run, status.rollout)
    blocking = preflight.enforced or budgeting.reserve(run)
    if not blocking and not may_ask:
        # The budget had no room a moment ago, so the gates have not been asked.
        return Again()
    if isinstance(blocking, NotYet | Again):
        return blocking
    if blocking:
        failure = TerminalError(blocking[0].reason, f"blocked until its timeout: {summary(blocking)}")
        return NotYet(f"not committing: {summary(blocking)}", remedy=blocking[0].remedy, failure=failure)
    run.check_not_cancelled(fresh=True)
    run.lock(status.nodes)
    _note_what_is_there(run, preflight)
    return Passed(f"{_grounds(status)}; draining the candidates")


def _is_over_budget(run: Run) -> bool:
    """Only if a gate is still to be asked. The cache is enough for that."""
    if all(each.has_passed for each in at_point(run.status.gates, Point.BEFORE_COMMIT)):
        return False
    exceeded = run.preflight.exceeded(run.preflight.budgets_at_commit(live=False))
    return not all(each.overridden for each in exceeded)


def _grounds(status: Status) -> str:
    facts = []
    if any(each.state == NodeState.READY for each in status.with_role("replacement")):
        facts.append("replacements are ready")
    if status.proof and (count := status.proof.pods):
        facts.append("its one pod has a place" if count == 1 else f"all {count} pods have a place")
    return " and ".join(facts) or "nothing to wait for"


def _check_rollout(run: Run, name: str) -> None:
    rollout = run.cluster.live(rollouts.NODE_ROLLOUT, name)
    # A rollout that stops cancels its commands, but it may not have got to this one yet.
    if rollout and rollouts.is_called_off(rollout):
        raise Cancelled(f"cancelled because rollout {name} is stopping")
    if rollout and not rollouts.is_in_window(rollout, run.now()):
        raise TerminalError(Reason.WINDOW_CLOSED, f"the window of rollout {name} closed before the commit")


def _note_what_is_there(run: Run, preflight: Preflight) -> None:
    """What the stages after the commit need to know of the candidates as they were."""
    status = run.status
    survey = preflight.survey
    leaving = {each.workload.title: each.workload for each in survey.departures if each.workload}
    status.workloads = [survey.as_committed(each) for _, each in sorted(leaving.items())[:MOST_WORKLOADS]] or None
    accounting.open_account(status, survey)
    if status.proof:
        status.proof.pods = len(preflight.needs)
    elif status.checks_placement and preflight.needs:
        status.note_unproved("pods are seen to have a place only after the candidates are gone")
    for candidate in preflight.candidates:
        candidate.result.tolerating = [uid_of(pod) for pod in candidate.pods if can_return(pod, run.id)]
        candidate.result.unready = [uid_of(pod) for pod in candidate.pods if is_active(pod) and not is_ready(pod)]
        # One that is launched later can no longer be modelled on its candidate.
        for replacement in status.with_role("replacement"):
            if replacement.replaces == candidate.result.name and not replacement.launched_at:
                replacement.shape = launches.plan_for(preflight.lookups, replacement, candidate).shape


STAGE = Stage(PREPARING, _commit)
