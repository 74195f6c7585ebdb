"""Comes before each ending: groups get their sizes back, the markers go, and what has to stay is named."""

from collections.abc import Sequence
from functools import partial

from orchestrator.api.disruption.status import Activity, NodeResult, NodeState, Reason, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.command import accounting, gating
from orchestrator.controllers.disruption.command.machines import surplus
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Passed, Stage, Step, no_limit
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.gates import job as gate_jobs
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.pods import jobs
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.kinds import NODE

_NAMED = 5


def achievement(status: Status) -> str:
    candidates = status.with_role("candidate")
    return f"{status.does.done} {candidates[0].name}{and_more(len(candidates))}" if candidates else ""


def listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:_NAMED], "..."] if len(names) > _NAMED else names)


def _settle(run: Run) -> Passed | NotYet:
    """Its message follows that of the ending."""
    status, cluster = run.status, run.cluster
    if waiting := surplus.settle(run):
        return waiting
    tasks = [partial(_unmark, run, each) for each in status.nodes]
    tasks += [partial(_unmark_avoided, run, name) for name in status.avoided or []]
    # One that has yet to start would reboot a node that somebody has since put back in service.
    tasks += [partial(jobs.remove, cluster, each.reboot_job) for each in status.nodes if each.reboot_job]
    if status.gates:
        tasks.append(partial(gate_jobs.stop, cluster, status.gates))
    if status.workloads:
        tasks.append(partial(_count_ready, run))
    if status.proof:
        tasks.append(partial(placeholders.remove_all, cluster, run.id))
    run.commands.count_replacements([status])
    # Not in slices: the ending may not be stored yet, so the next pass would put back what this one had removed.
    error = attempt_all(tasks)
    # For the same reason, a node that goes on refusing is left to the cleanup.
    if error and not run.has_failed_with(error, times=1):
        raise error
    harms = (("Had no Ready pod", status.outages), ("Destroyed", status.destroyed))
    harm = "".join(f". {heading}: {listed(names)}" for heading, names in harms if names)
    return Passed(surplus.leftovers(status.nodes) + harm)


def _unmark(run: Run, node: NodeResult) -> None:
    # Its machine may end at any moment, so no pod may land on it.
    if node.state == NodeState.DELETING and node.is_ordered:
        run.mark(read_live(run.cluster, node).node, markers.leave_drained)
    if gating.is_untested(run.status, node) and gating.keep_closed(run, node, read_live(run.cluster, node)):
        node.message = "stays cordoned, since it has not passed its gates"
    run.unmark(read_live(run.cluster, node))


def _unmark_avoided(run: Run, name: str) -> None:
    run.mark(run.cluster.live(NODE, name), markers.unmark)


def _count_ready(run: Run) -> None:
    survey = Survey(run.lookups())
    for each in run.status.workloads or []:
        each.ready_now = survey.ready(each)
    down = {each.title for each in run.status.account or [] if each.down_since}
    groups = survey.groups(each for each in run.status.workloads or [] if each.title in down)
    accounting.note_groups(run.status, groups, run.now())
    accounting.close(run.status, run.now())


STAGE = Stage(Step(Activity.SETTLING, Reason.SETTLING), _settle, limit=no_limit)
