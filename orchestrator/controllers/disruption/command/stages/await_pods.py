"""Lets the pods that the caller has named finish, before anything is launched."""

from dataclasses import replace
from datetime import timedelta

from orchestrator.api.disruption.status import Activity, Phase, Reason, Status
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import AWAITING_REPLACEMENTS, Passed, Stage, Step
from orchestrator.controllers.disruption.command.stages import taint
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.lookups import Candidate
from orchestrator.controllers.disruption.pods.workloads import workload_of
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.pods import is_active

LONGEST_WAIT = timedelta(hours=24)


def _candidates(run: Run) -> list[Candidate]:
    lookups = run.lookups()
    return [lookups.candidate(each, read_live(run.cluster, each)) for each in run.status.with_role("candidate")]


def _limit(status: Status) -> timedelta:
    return status.wait_for_pods_timeout or LONGEST_WAIT


def _await_pods(run: Run) -> Passed | NotYet:
    found = _candidates(run)
    if running := [pod for each in found for pod in each.awaited]:
        message = f"pod {full_name_of(running[0])} is still running{and_more(len(running))}"
        waited = format_duration(_limit(run.status))
        return NotYet(message, failure=TerminalError(Reason.TIMEOUT, f"{message} after {waited}"))
    run.status.clock_started_at = run.now()
    if dead := [each.result.name for each in found if each.is_dead]:
        return Passed(f"{dead[0]}{and_more(len(dead))} is dead, so its pods are not waited for")
    return Passed("the pods have finished")


def _await_restarts(run: Run) -> Passed | NotYet:
    """Earlier releases surged by restarting a Deployment. Moving its old pod as well would make a second new one."""
    workloads = filter(None, (workload_of(pod) for each in _candidates(run) for pod in each.affected if is_active(pod)))
    if restarting := [each for each in workloads if f"{each.namespace}/{each.deployment}" in (run.status.surged or ())]:
        return NotYet(f"{restarting[0].title} has no new pod Ready{and_more(len(restarting))}")
    return Passed()


_STEP = Step(Activity.AWAITING_PODS, Reason.WAITING_FOR_PODS, "their pods may finish", "wait", Phase.WAITING)
STAGES = [replace(taint.KEEP, step=_STEP, limit=_limit), Stage(_STEP, _await_pods, limit=_limit)]
RESTARTED = Stage(AWAITING_REPLACEMENTS, _await_restarts)
