"""Which node is next, and when a rollout stops. Pure decisions."""

from datetime import datetime, timedelta

from orchestrator.api.disruption.rollout import RolloutNode, RolloutPhase, RolloutSpec, RolloutStatus, Stage, StopCause
from orchestrator.api.disruption.status import Phase, Status, is_transient
from orchestrator.api.wording import and_more
from orchestrator.kube.objects.names import digest

RETURN_AFTER = timedelta(seconds=5)


def command_id(rollout: str, rollout_uid: str, index: int, attempt: int) -> str:
    return f"{rollout.replace('.', '-')[:30]}-{digest(rollout_uid, 6)}-{index}-{attempt}"


def next_in_line(spec: RolloutSpec, status: RolloutStatus, now: datetime) -> list[RolloutNode]:
    """The queued nodes that may begin now, best first. A group is left only when nothing in it can go on."""
    working = [node for node in status.nodes if node.stage.holds_slot]
    if len(working) >= spec.max_parallel:
        return []
    due = [node for node in status.at(Stage.QUEUED) if not node.blocked_at or now >= node.blocked_at + RETURN_AFTER]
    if working:
        due = [node for node in due if node.group == working[0].group]
    # Those never tried keep their order, and the blocked take turns, so that none keeps another from being tried.
    return sorted(due, key=lambda node: node.blocked_at or status.started_at - RETURN_AFTER)


def stage_after(command: Status, stopping: bool) -> Stage:
    """Where a node stands once its command has ended."""
    if command.phase is Phase.SUCCEEDED:
        return Stage.DRAINED if command.action == "drain" else Stage.SETTLING
    if (command.committed_at is None and is_transient(command.reason)) or (
        stopping and command.phase is Phase.CANCELLED
    ):
        return Stage.QUEUED
    return Stage.FAILED


def cause_to_stop(spec: RolloutSpec, status: RolloutStatus, now: datetime) -> StopCause | None:
    if spec.cancelled:
        return StopCause.CANCELLED
    if len(status.at(Stage.FAILED)) > spec.max_failures:
        return StopCause.NODE_FAILED
    if spec.until and now >= spec.until and status.at(Stage.QUEUED):
        return StopCause.OUT_OF_TIME
    return None


def phase_of(status: RolloutStatus, paused: bool) -> RolloutPhase:
    if status.stopping:
        # When time runs out, nodes that have begun are seen through to their release.
        waits_for = (
            (Stage.ACTIVE, Stage.DRAINED, Stage.SETTLING)
            if status.stopping == StopCause.OUT_OF_TIME
            else (Stage.ACTIVE,)
        )
        if status.at(*waits_for):
            return RolloutPhase.STOPPING
        return RolloutPhase.CANCELLED if status.stopping == StopCause.CANCELLED else RolloutPhase.FAILED
    if len(status.at(Stage.DONE, Stage.FAILED)) == len(status.nodes):
        return RolloutPhase.FAILED if status.at(Stage.FAILED) else RolloutPhase.SUCCEEDED
    return RolloutPhase.PAUSED if paused else RolloutPhase.RUNNING


def describe(status: RolloutStatus) -> str:
    failed, left = status.at(Stage.FAILED), len(status.nodes) - len(status.at(Stage.DONE, Stage.FAILED))
    if status.phase is RolloutPhase.SUCCEEDED:
        return f"all {len(status.nodes)} nodes are done"
    if status.phase.is_final:
        cause = f"{failed[0].name} failed: {failed[0].message}{and_more(len(failed))}" if failed else ""
        cause = "its time ran out" if status.stopping == StopCause.OUT_OF_TIME else cause or "cancelled"
        return f"{cause}; {left} left"
    working = [node for node in status.nodes if node.stage.holds_slot]
    shown = working or [node for node in status.at(Stage.QUEUED) if node.message]
    return f"{shown[0].name}: {shown[0].message or 'starting'}{and_more(len(shown))}" if shown else f"{left} left"
