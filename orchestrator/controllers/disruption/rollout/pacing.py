"""Which node is next, and when a rollout stops. Pure decisions."""

from datetime import datetime, timedelta

from orchestrator.api.disruption.gate import GateResult, GateState, Point, at_point, failed
from orchestrator.api.disruption.rollout import RolloutNode, RolloutPhase, RolloutSpec, RolloutStatus, Stage, StopCause
from orchestrator.api.disruption.status import NodeState, Phase, Reason, Status, is_transient
from orchestrator.api.wording import and_more, counted
from orchestrator.kube.objects.names import digest

RETURN_AFTER = timedelta(seconds=5)


def command_id(rollout: str, rollout_uid: str, index: int, attempt: int) -> str:
    return f"{rollout.replace('.', '-')[:30]}-{digest(rollout_uid, 6)}-{index}-{attempt}"


def is_at_canaries(spec: RolloutSpec, status: RolloutStatus) -> bool:
    return bool(spec.canaries) and status.soaked_at is None


def are_canaries_done(spec: RolloutSpec, status: RolloutStatus) -> bool:
    """There may be fewer nodes than canaries."""
    stages = [node.stage for node in status.nodes if node.is_canary]
    return set(stages) == {Stage.DONE} and (len(stages) >= spec.canaries or not status.at(Stage.QUEUED))


def next_in_line(spec: RolloutSpec, status: RolloutStatus, now: datetime) -> list[RolloutNode]:
    """The queued nodes that may begin now, best first. A group is left only when nothing in it can go on."""
    working = status.working
    if len(working) >= spec.max_parallel:
        return []
    if is_at_canaries(spec, status) and sum(bool(node.is_canary) for node in status.nodes) >= spec.canaries:
        return []
    due = [node for node in status.at(Stage.QUEUED) if not node.blocked_at or now >= node.blocked_at + RETURN_AFTER]
    if len(working) + len(with_spares(status)) >= spec.max_parallel:
        # These need no further machine.
        due = [node for node in due if node.spares]
    if working:
        due = [node for node in due if node.group == working[0].group]
    # Those never tried keep their order, and the blocked take turns, so that none keeps another from being tried.
    return sorted(due, key=lambda node: node.blocked_at or status.started_at - RETURN_AFTER)


def with_spares(status: RolloutStatus) -> list[RolloutNode]:
    """Those that hold no slot, but whose replacement has stayed, and so counts as one of the extra machines."""
    return [node for node in status.nodes if node.spares and node.stage in (Stage.QUEUED, Stage.FAILED)]


def is_out_of_machines(spec: RolloutSpec, status: RolloutStatus) -> bool:
    """Whether the replacements of failed nodes are all the extra machines that it may have."""
    spares, queued = with_spares(status), status.at(Stage.QUEUED)
    return len(spares) >= spec.max_parallel and bool(queued) and not any(node.spares for node in queued)


def held_by_budget(status: RolloutStatus) -> RolloutNode | None:
    """Only a budget holds a node back and leaves it its place in the line."""
    return next((node for node in status.at(Stage.QUEUED) if node.message and not node.blocked_at), None)


def is_turn_of_asked(spec: RolloutSpec, status: RolloutStatus) -> bool:
    """Whether nothing is under way, and each node that has no budget to ask has been tried since the last one ended."""
    ended = max((node.finished_at for node in status.nodes if node.finished_at), default=status.started_at)
    # Without room for another machine, a node that needs one cannot be tried.
    is_full = len(with_spares(status)) >= spec.max_parallel
    others = (node for node in status.at(Stage.QUEUED) if not node.question and (node.spares or not is_full))
    return not status.working and all(node.blocked_at and node.blocked_at >= ended for node in others)


def _aim(command: Status) -> NodeState:
    return {"delete": NodeState.GONE, "drain": NodeState.DRAINED}.get(command.action, NodeState.REBOOTED)


def _states(command: Status) -> set[str]:
    return {each.state for each in command.with_role("candidate")} if command.committed_at else set()


def unpassed_gate(command: Status) -> GateResult | None:
    """One that was to judge a node's change, of a command that made the change and then ended early."""
    if command.phase is Phase.SUCCEEDED or _states(command) != {_aim(command)}:
        return None
    points = (Point.ON_NEW_NODE, Point.AFTER_NODE) if command.action == "reboot" else (Point.AFTER_NODE,)
    return next((each for each in command.gates or [] if each.at in points and not each.has_passed), None)


def stage_after(command: Status, stopping: bool) -> Stage:
    """Where a node stands once its command has ended."""
    is_called_off = stopping and command.phase is Phase.CANCELLED
    aim, states = _aim(command), _states(command)
    if unpassed_gate(command):
        return Stage.FAILED
    if command.phase is Phase.SUCCEEDED or (is_called_off and states == {aim}):
        return Stage.DRAINED if command.action == "drain" else Stage.SETTLING
    if states == {NodeState.DRAINED} and (is_called_off or (command.action == "drain" and not failed(command.gates))):
        return Stage.DRAINED
    was_denied = states == {NodeState.RESTORED} and command.drain and command.drain.denied
    can_wait = not command.committed_at or was_denied
    return Stage.QUEUED if is_called_off or (can_wait and is_transient(command.reason)) else Stage.FAILED


def cause_to_stop(spec: RolloutSpec, status: RolloutStatus, now: datetime) -> StopCause | None:
    if spec.cancelled:
        return StopCause.CANCELLED
    if failed(status.gates):
        return StopCause.GATE_FAILED
    failures = status.at(Stage.FAILED)
    is_fatal = any(node.is_canary or node.is_fatal for node in failures)
    if len(failures) > spec.max_failures or is_fatal or (is_out_of_machines(spec, status) and not status.working):
        by_gate = any(node.reason == Reason.GATE_FAILED for node in failures)
        return StopCause.GATE_FAILED if by_gate else StopCause.NODE_FAILED
    if spec.until and now >= spec.until and status.at(Stage.QUEUED):
        return StopCause.OUT_OF_TIME
    return None


def are_last_gates_due(status: RolloutStatus, is_checked_to_the_end: bool) -> bool:
    """What a rollout has changed is checked also when it has run out of time."""
    if not status.stopping:
        return all(node.stage.is_final for node in status.nodes)
    if status.stopping == StopCause.GATE_FAILED or not any(node.committed_at for node in status.nodes):
        return False
    if status.stopping == StopCause.OUT_OF_TIME:
        return not status.working
    return is_checked_to_the_end and not status.at(Stage.ACTIVE)


def phase_of(status: RolloutStatus, paused: bool, is_checked_to_the_end: bool = False) -> RolloutPhase:
    last = at_point(status.gates, Point.AFTER_ROLLOUT)
    is_open = not failed(last) and not all(each.has_passed for each in last)
    is_checking = is_open and are_last_gates_due(status, is_checked_to_the_end)
    if status.stopping == StopCause.OUT_OF_TIME:
        # Nodes that have begun are seen through to their release.
        return RolloutPhase.STOPPING if status.working or is_checking else RolloutPhase.FAILED
    if status.stopping:
        if status.at(Stage.ACTIVE) or is_checking:
            return RolloutPhase.STOPPING
        return RolloutPhase.CANCELLED if status.stopping == StopCause.CANCELLED else RolloutPhase.FAILED
    is_gated = any(each.state in (GateState.PENDING, GateState.RUNNING) for each in status.gates or [])
    is_soaking = status.soak_started_at and not status.soaked_at
    if all(node.stage.is_final for node in status.nodes) and not is_gated and not is_soaking:
        return RolloutPhase.FAILED if status.at(Stage.FAILED) else RolloutPhase.SUCCEEDED
    return RolloutPhase.PAUSED if paused else RolloutPhase.RUNNING


def close(status: RolloutStatus, now: datetime) -> None:
    """Leaves no node of a finished rollout in a stage that says it will go on."""
    for node in status.nodes:
        node.remedy = None
        if node.stage is Stage.SETTLING:
            node.stage, node.message = Stage.DONE, "the rollout ended before its workloads had settled"
            node.finished_at = now
        elif node.stage is Stage.DRAINED:
            node.message, node.remedy = "left drained and cordoned", f"orchestrator release {node.name}"
        elif node.stage is Stage.QUEUED:
            node.stage, node.message = Stage.SKIPPED, node.message or "never begun"
        if node.spares and node.stage in (Stage.SKIPPED, Stage.FAILED) and node.spares[0] not in (node.message or ""):
            node.message = f"{node.message}; its replacement {', '.join(node.spares)} stays"


def describe_end(status: RolloutStatus) -> str:
    done, failures = len(status.at(Stage.DONE)), status.at(Stage.FAILED)
    left = len(status.nodes) - done - len(failures)
    if status.phase is RolloutPhase.SUCCEEDED:
        if not status.nodes:
            return "no node matches, so there was nothing to do"
        if left:
            return f"{done} done, and {left} taken off the list"
        return "its node is done" if done == 1 else f"all {done} nodes are done"
    if gates := failed(status.gates):
        cause = f"{gates[0].title} failed at {gates[0].at}: {gates[0].message}"
    elif status.stopping == StopCause.OUT_OF_TIME:
        cause = "its time ran out"
    elif failures:
        cause = f"{failures[0].name} failed: {failures[0].message}{and_more(len(failures))}"
    else:
        cause = "cancelled"
    if status.stopping == StopCause.NODE_FAILED and left and any(node.spares for node in failures):
        cause += "; a replacement that stays counts towards --max-parallel"
    return f"{cause}; {left} left"


def describe_nodes(spec: RolloutSpec, status: RolloutStatus) -> tuple[str, str | None]:
    """What its nodes are doing, and what would unblock one of them."""
    shown = status.working or [node for node in status.at(Stage.QUEUED) if node.message]
    if not shown:
        return f"{len(status.at(Stage.QUEUED))} left", None
    first = next((node for node in shown if node.remedy), shown[0])
    others = f" (also {counted(len(shown) - 1, 'other node')})" if len(shown) > 1 else ""
    message = f"{first.name}: {first.message or 'starting'}{others}"
    waiting, spares = held_by_budget(status), with_spares(status)
    if spares and len(status.working) < spec.max_parallel <= len(status.working) + len(spares):
        message += f"; no other node starts while the extra machine {spares[0].spares[0]} stays, under --max-parallel"
    if waiting and 0 < len(status.working) < spec.max_parallel:
        message += f"; {waiting.name} is waiting: {waiting.message}"
    return message, first.remedy
