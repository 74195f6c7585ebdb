"""The action `reboot`. A drained node is released only with a new boot ID, Ready, as expected, and past its gates."""

from datetime import timedelta

from orchestrator.api.disruption.gate import approval_hint
from orchestrator.api.disruption.status import Activity, Ending, NodeResult, NodeState, Reason, Status
from orchestrator.api.durations import format_duration
from orchestrator.controllers.disruption.checks import control_plane
from orchestrator.controllers.disruption.command import gating
from orchestrator.controllers.disruption.command.machines import dispatch, surplus
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Passed, Stage, Step
from orchestrator.controllers.disruption.command.stages import drain
from orchestrator.controllers.disruption.errors import Cancelled, TerminalError
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.pods import fitness, jobs, reboot_job
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.providers.orders import Guard
from orchestrator.controllers.disruption.waiting import NotYet, describe
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import JOB, NODE
from orchestrator.kube.objects.meta import is_deleting, is_true
from orchestrator.kube.objects.nodes import boot_id_of, is_cordoned
from orchestrator.kube.objects.shapes import Node

# A request that may have arrived is repeated only when the machine shows no sign of it for this long.
_REPEAT_AFTER = timedelta(minutes=2)


def _reboot(run: Run) -> Passed | NotYet:
    status = run.status
    failures: list[TerminalError] = []
    waiting: list[NodeResult] = []

    def advance(candidate: NodeResult) -> None:
        try:
            if not _advance(run, candidate):
                waiting.append(candidate)
        except TerminalError as error:
            failures.append(error)

    run.each([each for each in status.with_role("candidate") if each.state != NodeState.REBOOTED], advance)
    failure = next(iter(failures), None)
    if failure and not waiting:
        raise failure
    if waiting and run.is_overdue and not failure:
        message = f"not back within {format_duration(status.timeout)}: {describe(waiting)}"
        failure = TerminalError(Reason.REBOOT_FAILED, message + _last_words(run, waiting[0]))
    # One node's failure does not leave the others cordoned.
    remedy = approval_hint(run.id, status.gates)
    return NotYet(describe(waiting), remedy=remedy, failure=failure) if waiting else Passed()


def _advance(run: Run, candidate: NodeResult) -> bool:
    """Returns whether it is back in service."""
    node = read_live(run.cluster, candidate).node
    if node is None or is_deleting(node):
        candidate.state, candidate.message = NodeState.GONE, "was deleted"
        raise TerminalError(Reason.REBOOT_FAILED, f"{candidate.name} was deleted, and did not come back")
    if boot_id_of(node) in (None, candidate.boot_id):
        if candidate.state == NodeState.DRAINED:
            _ask(run, candidate, node)
        else:
            candidate.message = "has no new boot ID yet" if is_true(node, "Ready") else "is down"
        if candidate.state == NodeState.REBOOTING and candidate.reboot_job:
            _let_job_run(run, candidate.reboot_job, may_run=is_cordoned(node) and not run.is_frozen())
        return False
    candidate.state = NodeState.REBOOTING
    if obstacle := _obstacle(run, candidate, node):
        candidate.message = obstacle
        return False
    # That its gates have passed is stored before the node is opened.
    run.save()
    if unmarked := run.mark(node, markers.unmark):
        run.cluster.edit(NODE, unmarked, markers.release)
    candidate.state, candidate.message = NodeState.REBOOTED, "is rebooted and back in service"
    return True


def _ask(run: Run, candidate: NodeResult, node: Node) -> None:
    asked_at, now = candidate.reboot_asked_at, run.now()
    if not is_cordoned(node):
        raise TerminalError(
            Reason.REBOOT_FAILED, f"{candidate.name} was uncordoned before its reboot, and may have pods"
        )
    if run.record is None or (run.cancellation() and not asked_at):
        raise Cancelled(run.cancellation() or "cancelled")
    if run.is_frozen():
        candidate.message = f"is drained, and {run.freeze}"
        return
    # Another member may have gone down while this one was drained.
    peers = run.cluster.live_items(NODE) if control_plane.is_control_plane(node) else []
    if blocker := next(control_plane.unready_peers(candidate.name, peers), None):
        candidate.message = f"is drained; {blocker.message}"
        return
    if waiting := dispatch.guard(run, candidate, Guard.REBOOTING):
        candidate.message = waiting
        return
    if run.status.reboot_with != "provider":
        candidate.reboot_asked_at, candidate.reboot_job = now, reboot_job.name_for(run.record, candidate)
        run.save()
        if not jobs.read(run.cluster, candidate.reboot_job):
            run.cluster.create(JOB, reboot_job.manifest(run.record, candidate))
    elif asked_at and now < asked_at + _REPEAT_AFTER:
        candidate.message = "may have been told to reboot"
        return
    else:
        _ask_provider(run, candidate)
    candidate.state, candidate.message = NodeState.REBOOTING, "has been told to reboot"


def _let_job_run(run: Run, name: str, may_run: bool) -> None:
    """It is created suspended, so that one which a stalled worker creates after the command has ended never starts."""
    if job := jobs.read(run.cluster, name):
        jobs.set_suspended(run.cluster, job, not may_run)


def _ask_provider(run: Run, candidate: NodeResult) -> None:
    candidate.reboot_asked_at = run.now()
    run.save()
    run.context.ensure_held()
    try:
        registry.provider_of(candidate).reboot(candidate.model_copy())
    except (KubeError, TerminalError) as error:
        if not isinstance(error, KubeError) or 400 <= error.status < 500:
            candidate.reboot_asked_at = None
        raise


def _obstacle(run: Run, candidate: NodeResult, node: Node) -> str | None:
    """What a rebooted node is still waiting for. Raises TerminalError."""
    candidate.message = "has rebooted"
    if is_true(node, "Ready") and (guarded := surplus.unguard(run, candidate)):
        return f"has rebooted, and is {guarded}"
    title = f"{candidate.name} has rebooted, and"
    if unfit := fitness.obstacle(run.cluster, node, title, run.status.expect, candidate.daemons):
        return f"has rebooted, and {unfit}"
    waiting = gating.ask_on_node(run, candidate)
    return f"has rebooted; {waiting.message}" if waiting else None


def _last_words(run: Run, candidate: NodeResult) -> str:
    """A Job that reboots its node fails as often as not, so only now is its log of interest."""
    job = jobs.read(run.cluster, candidate.reboot_job) if candidate.reboot_job else None
    lines = jobs.last_lines(run.cluster, job) if job and is_true(job, "Failed") else None
    return f"; its Job said: {' '.join(lines.split())[-200:]}" if lines else ""


def _leave_cordoned(run: Run, ending: Ending) -> None:
    advice = "A node that is not back stays cordoned, until `orchestrator release`"
    ending.message = f"after the commit, {ending.message}. {advice}"


def stages(command: Status) -> list[Stage]:
    step = Step(Activity.REBOOTING, Reason.REBOOTING, "the candidates are drained; rebooting them", task="reboot")
    return [drain.STAGE, Stage(step, _reboot, undo=_leave_cordoned)]
