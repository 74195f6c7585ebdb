"""The action `drain`: each candidate is left empty and cordoned."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.api.disruption.status import NodeState, Reason, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks.verdict import fence_of
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Passed, Stage
from orchestrator.controllers.disruption.command.stages import move
from orchestrator.controllers.disruption.command.stages.settle import achievement
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.lookups import Candidate
from orchestrator.controllers.disruption.pods import daemons
from orchestrator.controllers.disruption.pods.workloads import kind_of
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import JOB, REPLICA_SET
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.kube.objects.shapes import Pod


def _drain(run: Run) -> Passed | NotYet:
    status, (waiting, survey) = run.status, move.empty(run, _leave_drained)
    unfenced = _unfenced(survey) if survey and status.does.leaves_drained else None
    if unfenced is None:
        return waiting or Passed()
    if move.remaining(status):
        return replace(unfenced, look_by=waiting.look_by if waiting else None)
    message = f"{unfenced.message}: {unfenced.remedy}"
    # It is no failure if the caller has said not to wait for such pods.
    if not status.skip_wait_for_delete_timeout:
        raise TerminalError(Reason.STUCK_AFTER_COMMIT, message, unfenced.remedy)
    status.note_warning(message)
    return Passed(f"{achievement(status)}, but {message}")


def _leave_drained(run: Run, candidate: Candidate) -> None:
    result, node = candidate.result, read_live(run.cluster, candidate.result).node
    if node is None:
        result.state, result.message = NodeState.GONE, "was already gone"
        return
    run.mark(node, markers.leave_drained, boot_id=boot_id_of(node), gates=run.status.release_gates or [])
    result.state, result.message = NodeState.DRAINED, "is drained and cordoned"
    if result.returned:
        result.message += f", but for pod {result.returned}, which came back past the cordon"
    elif stopping := _unstopped(candidate.pods):
        result.message += f", but for pod {full_name_of(stopping[0])}{and_more(len(stopping))}, which has not stopped"
    result.boot_id, result.daemons = boot_id_of(node), daemons.ready_among(candidate.pods)


def _unstopped(present: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in present if pods.is_workload(pod) and not pods.is_active(pod) and not pods.has_stopped(pod)]


def _unfenced(survey: Survey) -> NotYet | None:
    """What a drain leaves on a dead node that gets no successor until a person steps in, and how to do that."""
    for candidate in (each for each in survey.candidates if each.is_dead):
        unstopped = _unstopped(candidate.pods)
        left = [
            each
            for each in survey.departures
            if each.pod in unstopped and each.workload and kind_of(each.workload) not in (REPLICA_SET, JOB)
        ]
        if left:
            message = (
                f"pod {full_name_of(left[0].pod)}{and_more(len(left))} is left on {left[0].node}, which is dead, and "
                f"{left[0].title} makes no other until it has stopped; make sure that the machine is off, then fence it"
            )
            return NotYet(message, remedy=fence_of(left[0].node))
    return None


STAGE = move.stage(_drain)


def stages(command: Status) -> list[Stage]:
    return [STAGE]
