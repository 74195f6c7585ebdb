"""What to do next so that the candidates are emptied and their workloads stay up. Pure decisions.

Workloads move side by side, each in batches.
"""

from collections.abc import Collection, Sequence
from datetime import datetime

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.moves import Drain, Workload
from orchestrator.api.disruption.status import Reason
from orchestrator.api.durations import format_duration
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction import batches, following, limits, successors
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.turn import Cause, Pass, Scene, Turn
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import full_name_of, uid_of
from orchestrator.kube.objects.names import json_digest


def advance(
    scene: Scene,
    command: CommandFields,
    nodes: Collection[str],
    workloads: Sequence[Workload],
    drain: Drain,
    now: datetime,
) -> Turn:
    """`nodes` names the candidates."""
    turn = Turn([each.model_copy(deep=True) for each in workloads], drain.model_copy())
    this = Pass(scene, command, nodes, turn, now)
    following.notice_relapses(this)
    for workload in [each for each in turn.workloads if each.is_moving]:
        following.follow(this, workload, scene.groups[workload.title])
    if not turn.failure:
        batches.begin_batches(this)
        following.let_kept_out_wait(this)
        batches.evict_the_rest(this)
        _note_occupied(this)
        _limit_holding(this)
    if turn.failure:
        turn.releases, turn.evictions = [], []
    turn.look_by = earliest(turn.look_by, successors.next_look(turn.drain.moved_at, now))
    turn.waits.sort(key=lambda each: each[0])
    return turn


def _note_occupied(this: Pass) -> None:
    turn, scene = this.turn, this.scene
    turn.occupied = {each.node for each in this.present}
    for each in this.present:
        if not pods.is_active(each.pod):
            this.wait(Cause.MOVING, f"waiting for pod {full_name_of(each.pod)} to stop")
    for workload in turn.workloads:
        if workload.is_moving:
            turn.occupied |= {each.node for each in workload.moving or []} or set(this.nodes)
    if (why := scene.obstacle or scene.no_room) and turn.occupied:
        this.wait(Cause.QUEUED, why)
    returned = [each for each in scene.departures if each.way == Way.RETURNED and not pods.is_agent(each.pod)]
    if returned and not this.command.does.leaves_drained:
        _weigh_returned(this, returned)


def _weigh_returned(this: Pass, returned: list[Departure]) -> None:
    if not this.command.overrides("pdb") and (why := limits.overdrawn(returned, this.scene.groups)):
        this.turn.occupied |= {each.node for each in returned}
        this.wait(Cause.HELD, why)
    for workload in this.turn.workloads:
        if any(each.title == workload.title for each in returned):
            workload.is_owed = True


def _limit_holding(this: Pass) -> None:
    """An operator's time begins when all else has moved, and anew whenever its workload changes."""
    drain, command = this.turn.drain, this.command
    held = [message for cause, message in this.turn.waits if cause is Cause.HELD]
    if not held or any(cause is Cause.MOVING for cause, _ in this.turn.waits):
        drain.held_at = drain.held_by = None
        return
    groups = (this.scene.groups[title] for title in limits.by_workload(this.present))
    digest = json_digest(sorted(uid_of(pod) for each in groups for pod in each.active if not pods.is_ready(pod)), 12)
    if drain.held_at is None or digest != drain.held_by:
        drain.held_at, drain.held_by = this.now, digest
    # A bare drain keeps no machine waiting, and goes on asking as kubectl does.
    if (command.awaits_capacity or command.rollout) and not command.overrides("pdb"):
        this.turn.look_by = earliest(this.turn.look_by, drain.held_at + command.timeout)
        if this.now >= drain.held_at + command.timeout:
            this.fail(TerminalError(Reason.BLOCKED, f"held for {format_duration(command.timeout)}: {held[0]}"))
