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
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.errors import Cancelled, TerminalError
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.pods import fitness, jobs, reboot_job
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.providers.orders import Guard
from orchestrator.controllers.disruption.waiting import NotYet, describe
from orchestrator.kube import own_namespace
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import JOB, NODE
from orchestrator.kube.objects.meta import is_deleting, is_true
from orchestrator.kube.objects.nodes import boot_id_of, is_cordoned
from orchestrator.kube.objects.shapes import Named, Node

# A request that may have arrived is repeated only when the machine shows no sign of it for this long.
_REPEAT_AFTER = timedelta(minutes=2)
# For a pod that cannot start. A kubelet tries three times in this long to pull an image.
_START_PATIENCE = timedelta(minutes=1)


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
        failure = TerminalError(Reason.REBOOT_FAILED, message)
    # One node's failure does not leave the others cordoned.
    remedy = approval_hint(run.id, status.gates)
    return NotYet(describe(waiting), remedy=remedy, failure=failure) if waiting else Passed()


def _advance(run: Run, candidate: NodeResult) -> bool:
    """Returns whether it is back in service."""
    if candidate.state == NodeState.RESTORED:
        raise _failed(candidate)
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
            _follow_job(run, candidate, node, candidate.reboot_job)
        return False
    candidate.state = NodeState.REBOOTING
    # A kubelet that shuts down gracefully ends its daemons' pods for good.
    node = run.mark(node, markers.admit_daemons) or node
    if obstacle := _obstacle(run, candidate, node):
        candidate.message = obstacle
        return False
    # That its gates have passed is stored before the node is opened.
    run.save()
    _reopen(run, node)
    candidate.state, candidate.message = NodeState.REBOOTED, "is rebooted and back in service"
    return True


def _reopen(run: Run, node: Node) -> None:
    if unmarked := run.mark(node, markers.unmark):
        run.cluster.edit(NODE, unmarked, markers.release)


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
            _create_job(run, run.record, candidate)
    elif asked_at and now < asked_at + _REPEAT_AFTER:
        candidate.message = "may have been told to reboot"
        return
    else:
        _ask_provider(run, candidate)
    candidate.state, candidate.message = NodeState.REBOOTING, "has been told to reboot"


def _create_job(run: Run, record: Named, candidate: NodeResult) -> None:
    """It is created suspended, so that one which a stalled worker creates after the command has ended never starts."""
    if why := reboot_job.rejection(run.cluster, candidate.node or "", is_critical=True):
        run.status.note_warning(f"the reboot Job has no priority, so a node under pressure may refuse it: {why}")
    try:
        run.cluster.create(JOB, reboot_job.manifest(record, candidate, is_critical=not why))
    except KubeError as error:
        if error.status in (400, 403, 422) and not own_namespace.absence(run.cluster.api, settings().namespace):
            _take_back(run, candidate, f"cannot be made: {error.quoted}")
        raise


def _follow_job(run: Run, candidate: NodeResult, node: Node, name: str) -> None:
    """While the node is in its old boot. Raises TerminalError once it is certain that the Job will not reboot it."""
    cluster, status = run.cluster, run.status
    if (job := jobs.read(cluster, name)) is None:
        candidate.message = f"{candidate.message}, and its Job was deleted"
        return
    may_run = is_cordoned(node) and not run.is_frozen()
    reboot_job.let_run(cluster, job, may_run)
    if not is_true(node, "Ready"):
        return
    if cause := reboot_job.failure(cluster, job):
        _take_back(run, candidate, cause)
    elif why := reboot_job.given_up(job):
        candidate.message = f"is waiting for its Job to stop, which {why}"
    elif is_true(job, "Failed"):
        candidate.message = f"has no new boot ID yet; its Job {reboot_job.doubt(cluster, job)}"
    elif may_run and not jobs.has_ended(job) and (obstacle := jobs.obstacle(cluster, job)):
        candidate.message = f"is not rebooting yet, since its Job {obstacle}"
        since = max(filter(None, [candidate.reboot_asked_at, status.unfrozen_at]))
        if run.now() > since + min(_START_PATIENCE, status.timeout / 2):
            reboot_job.give_up(cluster, job, obstacle)


def _take_back(run: Run, candidate: NodeResult, cause: str) -> None:
    """Returns to service a node that its Job has left alone, and raises TerminalError. Unless it has gone down."""
    # Read after the Job's pod, of which a kubelet that has just booted can say much the same.
    node = read_live(run.cluster, candidate).node
    if node is None or boot_id_of(node) != candidate.boot_id or not is_true(node, "Ready"):
        return
    failed = f"was not rebooted, since its Job {cause.rstrip('. ')}"
    drained = markers.marker_of(node, markers.DRAINED)
    if drained and drained.boot_id != candidate.boot_id:
        candidate.message = f"{failed}. Its present boot has not passed an earlier command's checks"
    else:
        _reopen(run, node)
        candidate.state, candidate.message = NodeState.RESTORED, f"{failed}. It is back in service"
    raise _failed(candidate)


def _failed(candidate: NodeResult) -> TerminalError:
    return TerminalError(Reason.REBOOT_FAILED, describe([candidate]))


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


def _leave_cordoned(run: Run, ending: Ending) -> None:
    ending.message = f"after the commit, {ending.message}"
    if any(each.state not in (NodeState.REBOOTED, NodeState.RESTORED) for each in run.status.with_role("candidate")):
        ending.message += ". A node that is not back stays cordoned, until `orchestrator release`"


def stages(command: Status) -> list[Stage]:
    step = Step(Activity.REBOOTING, Reason.REBOOTING, "the candidates are drained; rebooting them", task="reboot")
    return [drain.STAGE, Stage(step, _reboot, undo=_leave_cordoned)]
