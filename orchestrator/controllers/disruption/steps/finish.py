"""How a committed command ends."""

from collections.abc import Sequence
from functools import partial

from orchestrator.api.disruption.gate import Point, at_point
from orchestrator.api.disruption.status import Activity, Ending, NodeResult, NodeState, Phase, Reason, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.eviction import successors
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.gates import job as gate_jobs
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.pods import jobs
from orchestrator.controllers.disruption.pods.needs import PATIENCE
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.steps.settle import leftovers, settle
from orchestrator.engine.outcomes import Outcome, earliest
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.kinds import NODE

_DONE = {"delete": "retired", "drain": "drained", "reboot": "rebooted"}
_NAMED = 5


def achievement(status: Status) -> str:
    candidates, verb = status.with_role("candidate"), _DONE.get(status.action)
    return f"{verb} {candidates[0].name}{and_more(len(candidates))}" if verb else lifecycle.describe(candidates)


def aftermath(status: Status) -> str:
    """What a command that has not succeeded leaves behind."""
    candidates = status.with_role("candidate")
    if status.activity == Activity.REBOOTING:
        return "A node that is not back stays cordoned, until `orchestrator release`"
    if status.activity == Activity.VERIFYING:
        return f"It had {achievement(status)}, and nothing was rolled back"
    returned = [each.name for each in candidates if each.state == NodeState.RESTORED]
    if not returned:
        return "Nothing was rolled back, and replacements stay"
    sentences = [f"{returned[0]}{and_more(len(returned))} is back in service"]
    if evicted := [name for each in candidates for name in each.evicted or []]:
        sentences.append(f"Pods already evicted: {len(evicted)} ({_listed(evicted)})")
    return ". ".join(sentences)


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:_NAMED], "..."] if len(names) > _NAMED else names)


def _harm(status: Status) -> str:
    """To follow a command's last message."""
    named = (("Had no Ready pod", status.outages), ("Destroyed", status.destroyed))
    return "".join(f". {heading}: {_listed(names)}" for heading, names in named if names)


def _await_owed(scope: Scope) -> Outcome | None:
    """The successors that could come only once the candidates had gone, or were back, must be Ready too."""
    status, now = scope.status, scope.context.now()
    survey = Survey(Lookups(scope.cluster, status), status, [])
    for workload in (each for each in status.workloads or [] if each.is_owed):
        group = survey.group(workload)
        short = successors.debt(workload, group)
        since = workload.short_at = workload.short_at or now
        if not short or successors.will_never_come(workload, group, short, now):
            workload.is_owed = workload.short_at = None
            continue
        message = f"{achievement(status)}, but {successors.describe(workload, group, short)}"
        ends = since + max(status.timeout, PATIENCE)
        if now >= ends and not scope.freeze:
            return finish(
                scope, Phase.FAILED, Reason.NO_PLACE if short.refused else Reason.SUCCESSOR_NOT_READY, message
            )
        return scope.keep_waiting(message, earliest(successors.next_look(since, now), None if scope.freeze else ends))
    return None


def succeed(scope: Scope, caveat: str = "") -> Outcome:
    """Unless a workload is still short of pods, or gates are left."""
    status, now, message = scope.status, scope.context.now(), achievement(scope.status) + caveat
    if waiting := _await_owed(scope):
        return waiting
    if at_point(status.gates, Point.AFTER_NODE):
        if status.proof:
            placeholders.remove_all(scope.cluster, scope.id)
        status.clock_started_at = now
        return scope.begin(Activity.VERIFYING, f"{message}; its last gates are left")
    return finish(scope, Phase.SUCCEEDED, Reason.COMPLETED, message)


def finish(scope: Scope, phase: Phase, reason: str, message: str, remedy: str | None = None) -> Outcome:
    status, cluster = scope.status, scope.cluster
    if waiting := settle(scope):
        if status.activity == Activity.SETTLING:
            return scope.keep_waiting(f"{message}; {waiting.message}", waiting.look_by)
        status.ending = Ending(phase=phase, reason=reason, message=message, at=scope.context.now())
        return scope.begin(Activity.SETTLING, f"{message}; {waiting.message}")

    def unmark(node: NodeResult) -> None:
        is_ordered = node.state == NodeState.DELETING and node.scaling and node.scaling.is_ending
        # Its machine may end at any moment, so no pod may land on it.
        if is_ordered and (found := read_live(cluster, node).node):
            cluster.edit(NODE, found, partial(markers.leave_drained, command=scope.id))
        if gates.is_untested(status, node) and gates.keep_closed(scope, node, read_live(cluster, node)):
            node.message = "stays cordoned, since it has not passed its gates"
        scope.unmark(read_live(cluster, node))

    tasks = [partial(unmark, each) for each in status.nodes]
    # One that has yet to start would reboot a node that somebody has since put back in service.
    tasks += [partial(jobs.remove, cluster, each.reboot_job) for each in status.nodes if each.reboot_job]
    if status.gates:
        tasks.append(partial(gate_jobs.stop, cluster, status.gates))
    if status.workloads:
        tasks.append(partial(_count_ready, scope))
    tasks += [partial(_unmark_avoided, scope, name) for name in status.avoided or []]
    if status.proof:
        tasks.append(partial(placeholders.remove_all, cluster, scope.id))
    scope.commands.count_replacements([scope.status])
    # Not in slices: the ending is not stored yet, so the next pass would put back what this one had removed.
    error = attempt_all(tasks)
    # For the same reason, a node that goes on refusing is left to the cleanup step.
    if error and not scope.has_failed_with(error, times=1):
        raise error
    return scope.enter(phase, reason, message + leftovers(status.nodes) + _harm(status), remedy=remedy)


def finish_as_stored(scope: Scope) -> Outcome:
    ending = scope.status.ending
    assert ending
    return finish(scope, ending.phase, ending.reason, ending.message)


def _count_ready(scope: Scope) -> None:
    survey = Survey(Lookups(scope.cluster, scope.status), scope.status, [])
    for each in scope.status.workloads or []:
        each.ready_now = survey.ready(each)


def _unmark_avoided(scope: Scope, name: str) -> None:
    if node := scope.cluster.live(NODE, name):
        scope.unmark(Machine(node))
