"""Before any ending: the fleet gets the size that it would have had without us, or the status names what is extra."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

from orchestrator.api.disruption.status import NodeResult, NodeState, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.command.machines import dispatch
from orchestrator.controllers.disruption.command.machines.ending import end_candidate
from orchestrator.controllers.disruption.command.machines.removal import tenants_of
from orchestrator.controllers.disruption.command.machines.undo import undo
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.pods.workloads import workload_of
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.launch_tries import candidate_of
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.providers.orders import Guard
from orchestrator.controllers.disruption.waiting import NotYet, describe
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import full_name_of

_POLL = timedelta(seconds=2)
_NAMED = 10
_REFUSALS_BEFORE_GIVING_UP = 4
_ENDED = (NodeState.GONE, NodeState.REMOVED, NodeState.SUPERSEDED)


def settle(run: Run) -> NotYet | None:
    """Returns None once no provider has anything left of the command."""
    status = run.status
    launches = [each for each in status.with_role("replacement") if each.replaces]
    waits = [_see_out(run, each) for each in status.with_role("candidate")]
    if not any(waits):
        waits = [_remove_surplus(run, each) or _remove_or_name_extras(run, each) for each in launches]
    if waiting := next(filter(None, waits), None):
        return waiting
    for host in _summoned_in_vain(status):
        if needs := workloads_on(run, host):
            host.state, host.message, host.needed_by = NodeState.KEPT, "stays, since workloads run on it", needs
    # Before its shield goes, so that the commands which share that know of an extra machine.
    run.commands.note_extras(status.nodes)
    held = [f"{each.name} is {why}" for each in status.nodes if (why := unguard(run, each))]
    return NotYet(held[0], run.now() + _POLL) if held else None


def leftovers(nodes: Iterable[NodeResult]) -> str:
    """To follow a command's last message."""
    extra = [(each.node or each.name, each.needed_by) for each in nodes if each.needed_by]
    if not extra:
        return ""
    name, workloads = extra[0]
    others = f", and so do {len(extra) - 1} more" if len(extra) > 1 else ""
    return f". The extra machine {name} stays for {workloads[0]}{and_more(len(workloads))}{others}"


def _see_out(run: Run, candidate: NodeResult) -> NotYet | None:
    """A candidate that cannot return is still ended if the command fails for another, or is cancelled."""
    if candidate.state != NodeState.DELETING or not registry.provider_of(candidate).is_external:
        return None
    now = run.now()
    is_overdue = now > (candidate.deleted_at or now) + run.status.drain_timeout
    if not is_overdue:
        with suppress(TerminalError):
            end_candidate(run, candidate, read_live(run.cluster, candidate))
            is_there = candidate.state == NodeState.DELETING
            return NotYet(describe([candidate]), now + _POLL) if is_there else None
    if candidate.is_ordered:
        run.status.note_warning(f"{candidate.name} has not ended, and stays cordoned; end its machine yourself")
    return None


def _remove_surplus(run: Run, launch: NodeResult) -> NotYet | None:
    """A group that we have made one larger refills when something else ends the candidate or the replacement."""
    status = run.status
    while True:
        surplus = _surplus_of(status, launch)
        if waiting := undo(run, surplus):
            return waiting
        # Either will do to take the growth back.
        is_in_use = any(each.state == NodeState.KEPT for each in surplus)
        if is_in_use and (waiting := undo(run, [launch])):
            return waiting
        if not _is_refilled(status, launch):
            return None
        name = f"{launch.name}-surplus-{len(surplus) + 1}"
        status.nodes.append(
            NodeResult(
                role="surplus", name=name, replaces=launch.replaces, provider=launch.provider, group=launch.group
            )
        )


def _surplus_of(status: Status, launch: NodeResult) -> list[NodeResult]:
    return [each for each in status.with_role("surplus") if each.replaces == launch.replaces]


def _is_refilled(status: Status, launch: NodeResult) -> bool:
    """Whether the group makes a machine that the command does not know of yet."""
    is_grown = launch.machine_id and launch.scaling and launch.scaling.members is not None
    if not is_grown or not status.grows:
        return False
    surplus = _surplus_of(status, launch)
    machines = [candidate_of(status, launch), launch, *surplus]
    if any(each.is_ordered for each in machines):
        return False
    return sum(each.state == NodeState.GONE and bool(each.machine_id) for each in machines) > len(surplus)


def _remove_or_name_extras(run: Run, launch: NodeResult) -> NotYet | None:
    """Of the machines that stand for one candidate, all but the first that remains are extra."""
    candidate = candidate_of(run.status, launch)
    if registry.provider_of(candidate).is_external:
        is_going = candidate.is_ordered
    else:
        is_going = candidate.state == NodeState.DELETING or bool(candidate.is_ending)
    alike = [*([] if is_going else [candidate]), launch, *_surplus_of(run.status, launch)]
    extras = [each for each in alike if each.state not in _ENDED][1:]
    if waiting := undo(run, extras):
        return waiting
    for extra in (each for each in extras if each.state == NodeState.KEPT):
        extra.needed_by = workloads_on(run, extra) or None
    return None


def _summoned_in_vain(status: Status) -> list[NodeResult]:
    """What an autoscaler has added for our placeholders, if a candidate stays. It removes the empty ones itself."""
    if not status.is_summoning or all(each.state != NodeState.RESTORED for each in status.with_role("candidate")):
        return []
    hosts = (each for each in status.with_role("replacement") if not each.replaces and each.name == each.node)
    return [each for each in hosts if each.name not in status.replacements]


def workloads_on(run: Run, result: NodeResult) -> list[str]:
    needs = set()
    for pod in tenants_of(run, read_live(run.cluster, result)):
        workload = workload_of(pod)
        needs.add(workload.title if workload else f"Pod {full_name_of(pod)}")
    return sorted(needs)[:_NAMED]


def unguard(run: Run, result: NodeResult) -> str | None:
    """Has its provider take back what the command has left for the machine. Returns why it cannot yet."""
    if result.scaling and result.scaling.is_released:
        return None
    try:
        obstacle = dispatch.guard(run, result, Guard.OVER)
        if obstacle and not run.is_out_of_patience():
            return obstacle
    except KubeError as error:
        is_refused = error.status in (400, 401, 403, 404) and run.has_failed_with(error, _REFUSALS_BEFORE_GIVING_UP)
        if not is_refused and not run.is_out_of_patience():
            raise
        obstacle = str(error)
    # A provider that goes on refusing must not keep the command's nodes and budgets from all others.
    if obstacle:
        run.status.note_warning(
            f"could not take back what the command left at {result.provider} for {result.name}: {obstacle}"
        )
    if result.scaling:
        result.scaling = result.scaling.model_copy(update={"is_released": True})
    return None
