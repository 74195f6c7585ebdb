"""How a committed command ends."""

from functools import partial

from orchestrator.api.disruption.gate import Point, at_point
from orchestrator.api.disruption.status import Activity, NodeResult, NodeState, Phase, Reason, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import jobs, lifecycle
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.gates import job as gate_jobs
from orchestrator.controllers.disruption.lookups import Lookups
from orchestrator.controllers.disruption.nodes import launch
from orchestrator.controllers.disruption.nodes.machine_lookup import read_live
from orchestrator.controllers.disruption.placement import placeholders, workloads
from orchestrator.controllers.disruption.placement.placer import PATIENCE
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.engine.outcomes import Outcome
from orchestrator.kube.client.fanout import attempt_all

_DONE = {"delete": "retired", "drain": "drained", "reboot": "rebooted"}
_EVICTIONS_NAMED = 5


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
    if not status.drains_in_place and all(each.state in (NodeState.DELETING, NodeState.GONE) for each in candidates):
        return "Nothing was rolled back, and replacements stay"
    evicted = [name for each in candidates for name in each.evicted or []]
    named = f" ({', '.join(evicted[:_EVICTIONS_NAMED])}{', ...' * (len(evicted) > _EVICTIONS_NAMED)})" * bool(evicted)
    return f"Pods already evicted: {len(evicted)}{named}. Our cordon is lifted from nodes that are not drained"


def succeed(scope: Scope) -> Outcome:
    """Unless a pod that could move only once the candidates had gone is still without a node, or gates are left."""
    status, now, message = scope.status, scope.context.now(), achievement(scope.status)
    if short := workloads.shortfalls(scope, Lookups(scope.cluster, status)):
        first = min(short, key=lambda each: each.workload.short_at or now)
        since, message = first.workload.short_at or now, f"{message}, but {first.message}{and_more(len(short))}"
        if now >= since + max(status.timeout, PATIENCE) and not scope.freeze:
            return finish(scope, Phase.FAILED, Reason.NO_PLACE, message)
        return scope.keep_waiting(message, workloads.next_look(short, status, now))
    if at_point(status.gates, Point.AFTER_NODE):
        if status.proof:
            placeholders.remove_all(scope.cluster, scope.id)
        status.clock_started_at = now
        return scope.begin(Activity.VERIFYING, f"{message}; its last gates are left")
    return finish(scope, Phase.SUCCEEDED, Reason.COMPLETED, message)


def finish(scope: Scope, phase: Phase, reason: str, message: str) -> Outcome:
    status, cluster = scope.status, scope.cluster

    def unmark(node: NodeResult) -> None:
        if gates.is_untested(status, node) and gates.keep_closed(scope, node, read_live(cluster, node)):
            node.message = "stays cordoned, since it has not passed its gates"
        scope.unmark(read_live(cluster, node))

    tasks = [partial(unmark, each) for each in status.nodes]
    # One that has yet to start would reboot a node that somebody has since put back in service.
    tasks += [partial(jobs.remove, cluster, each.reboot_job) for each in status.nodes if each.reboot_job]
    if status.gates:
        tasks.append(partial(gate_jobs.stop, cluster, status.gates))
    if status.workloads:
        tasks.append(partial(workloads.count_ready, Lookups(cluster, status), status))
    if status.proof:
        tasks.append(partial(placeholders.remove_all, cluster, scope.id))
    if status.raised_pools:
        tasks.append(partial(launch.restore_pools, scope))
    tasks.append(partial(launch.release_all, scope))
    scope.commands.count_replacements([scope.status])
    # Not in slices: the ending is not stored yet, so the next pass would put back what this one had removed.
    error = attempt_all(tasks)
    # For the same reason, a node that goes on refusing is left to the cleanup step.
    if error and not scope.has_failed_with(error, times=1):
        raise error
    return scope.enter(phase, reason, message)
