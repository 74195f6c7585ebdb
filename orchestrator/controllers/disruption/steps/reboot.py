"""The reboot step. A drained node is released only with a new boot ID, Ready, as expected, and past its gates."""

from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.status import NodeResult, NodeState, Reason
from orchestrator.api.durations import format_duration
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.checks import control_plane
from orchestrator.controllers.disruption.errors import Cancelled, ExpectationNotMet, TerminalError
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.lifecycle import NotYet
from orchestrator.controllers.disruption.nodes import dispatch, markers
from orchestrator.controllers.disruption.nodes.readiness import unmet_expectation
from orchestrator.controllers.disruption.pods import daemons, jobs, reboot_job
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.providers.orders import Stage
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.steps.finish import succeed
from orchestrator.controllers.disruption.steps.settle import release
from orchestrator.engine.outcomes import Outcome
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import JOB, NODE
from orchestrator.kube.objects.meta import is_deleting, is_true
from orchestrator.kube.objects.nodes import boot_id_of, is_cordoned
from orchestrator.kube.objects.shapes import Node

# A request that may have arrived is repeated only when the machine shows no sign of it for this long.
_REPEAT_AFTER = timedelta(minutes=2)


def reboot(scope: Scope) -> Outcome:
    status, overdue = scope.status, lifecycle.is_overdue(scope.status, scope.context.now())
    failures: list[TerminalError] = []
    waiting: list[NodeResult] = []

    def advance(candidate: NodeResult) -> None:
        try:
            if not _advance(scope, candidate):
                waiting.append(candidate)
        except TerminalError as error:
            failures.append(error)

    scope.each([each for each in status.with_role("candidate") if each.state != NodeState.REBOOTED], advance)
    # One node's failure does not leave the others cordoned.
    if waiting and not (overdue and lifecycle.is_overdue(status, scope.context.now())):
        return scope.keep_waiting(lifecycle.describe(waiting))
    if failures:
        raise failures[0]
    if waiting:
        message = f"not back within {format_duration(status.timeout)}: {lifecycle.describe(waiting)}"
        raise TerminalError(Reason.REBOOT_FAILED, message + _last_words(scope, waiting[0]))
    return succeed(scope)


def _advance(scope: Scope, candidate: NodeResult) -> bool:
    """Returns whether it is back in service."""
    node = read_live(scope.cluster, candidate).node
    if node is None or is_deleting(node):
        candidate.state, candidate.message = NodeState.GONE, "was deleted"
        raise TerminalError(Reason.REBOOT_FAILED, f"{candidate.name} was deleted, and did not come back")
    if boot_id_of(node) in (None, candidate.boot_id):
        if candidate.state == NodeState.DRAINED:
            _ask(scope, candidate, node)
        else:
            candidate.message = "has no new boot ID yet" if is_true(node, "Ready") else "is down"
        if candidate.state == NodeState.REBOOTING and candidate.reboot_job:
            _let_job_run(scope, candidate.reboot_job, may_run=is_cordoned(node) and not scope.is_frozen())
        return False
    candidate.state = NodeState.REBOOTING
    if obstacle := _obstacle(scope, candidate, node):
        candidate.message = obstacle
        return False
    # That its gates have passed is stored before the node is opened.
    scope.save()
    if unmarked := scope.cluster.edit(NODE, node, partial(markers.unmark, command=scope.id)):
        scope.cluster.edit(NODE, unmarked, markers.release)
    candidate.state, candidate.message = NodeState.REBOOTED, "is rebooted and back in service"
    return True


def _ask(scope: Scope, candidate: NodeResult, node: Node) -> None:
    asked_at, now = candidate.reboot_asked_at, scope.context.now()
    if not is_cordoned(node):
        raise TerminalError(
            Reason.REBOOT_FAILED, f"{candidate.name} was uncordoned before its reboot, and may have pods"
        )
    if scope.record is None or (scope.cancellation() and not asked_at):
        raise Cancelled(scope.cancellation() or "cancelled")
    if scope.is_frozen():
        candidate.message = f"is drained, and {scope.freeze}"
        return
    # Another member may have gone down while this one was drained.
    peers = scope.cluster.live_items(NODE) if control_plane.is_control_plane(node) else []
    if blocker := next(control_plane.unready_peers(candidate.name, peers), None):
        candidate.message = f"is drained; {blocker.message}"
        return
    if waiting := dispatch.guard(scope, candidate, Stage.REBOOTING):
        candidate.message = waiting
        return
    if scope.status.reboot_with != "provider":
        candidate.reboot_asked_at, candidate.reboot_job = now, reboot_job.name_for(scope.record, candidate)
        scope.save()
        if not jobs.read(scope.cluster, candidate.reboot_job):
            scope.cluster.create(JOB, reboot_job.manifest(scope.record, candidate))
    elif asked_at and now < asked_at + _REPEAT_AFTER:
        candidate.message = "may have been told to reboot"
        return
    else:
        _ask_provider(scope, candidate)
    candidate.state, candidate.message = NodeState.REBOOTING, "has been told to reboot"


def _let_job_run(scope: Scope, name: str, may_run: bool) -> None:
    """It is created suspended, so that one which a stalled worker creates after the command has ended never starts."""
    if job := jobs.read(scope.cluster, name):
        jobs.set_suspended(scope.cluster, job, not may_run)


def _ask_provider(scope: Scope, candidate: NodeResult) -> None:
    candidate.reboot_asked_at = scope.context.now()
    scope.save()
    scope.context.ensure_held()
    try:
        registry.provider_of(candidate).reboot(candidate.model_copy())
    except (KubeError, TerminalError) as error:
        if not isinstance(error, KubeError) or 400 <= error.status < 500:
            candidate.reboot_asked_at = None
        raise


def _obstacle(scope: Scope, candidate: NodeResult, node: Node) -> str | None:
    """What a rebooted node is still waiting for. Raises TerminalError."""
    if not is_true(node, "Ready"):
        return "has rebooted, and is not Ready"
    if waiting := release(scope, candidate):
        return f"has rebooted, and is {waiting}"
    if unmet := unmet_expectation(scope.status.expect, node):
        candidate.message = f"has rebooted, and {unmet.message}"
        if unmet.is_final:
            raise ExpectationNotMet(f"{candidate.name} {candidate.message}")
        return candidate.message
    if awaited := daemons.awaited(scope.cluster, node, candidate.daemons):
        return f"has rebooted, and {awaited}"
    candidate.message = "has rebooted"
    verdict = gates.run_on_node(scope, candidate)
    return f"has rebooted; {verdict.message}" if isinstance(verdict, NotYet) else None


def _last_words(scope: Scope, candidate: NodeResult) -> str:
    """A Job that reboots its node fails as often as not, so only now is its log of interest."""
    job = jobs.read(scope.cluster, candidate.reboot_job) if candidate.reboot_job else None
    lines = jobs.last_lines(scope.cluster, job) if job and is_true(job, "Failed") else None
    return f"; its Job said: {' '.join(lines.split())[-200:]}" if lines else ""
