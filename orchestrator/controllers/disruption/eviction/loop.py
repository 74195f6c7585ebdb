"""What to do next so that the candidates are emptied and their workloads stay up. Pure decisions.

Workloads move side by side, each in batches.
"""

from orchestrator.api.disruption.status import Reason
from orchestrator.api.durations import format_duration
from orchestrator.api.moments import earliest
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction import batches, following, limits
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.turn import Cause, Turn
from orchestrator.controllers.disruption.storage import topics
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import full_name_of, uid_of
from orchestrator.kube.objects.names import json_digest


def advance(this: Turn) -> Turn:
    following.notice_relapses(this)
    for workload in [each for each in this.workloads if each.is_moving]:
        following.follow(this, workload, this.scene.groups[workload.title])
    if not this.failure:
        batches.begin_batches(this)
        following.let_kept_out_wait(this)
        batches.evict_the_rest(this)
        _note_occupied(this)
        _limit_holding(this)
    if this.failure:
        this.releases, this.evictions = [], []
    this.waits.sort(key=lambda each: each[0])
    return this


def awaited_topics(this: Turn) -> set[str]:
    """What could let it go on. Each pass costs requests, so where one thing is waited for, nothing else wakes it."""
    running = [each for each in this.present if pods.is_active(each.pod)]
    titles = {each.title for each in this.workloads if each.is_moving} | {each.title for each in running if each.title}
    asked = [each for each in running if each.uid in (this.drain.denied or ())]
    if asked and not this.awaiting:
        # That may take long, and a successor that fails meanwhile has to go back.
        titles |= {each.title for each in this.workloads if each.has_moved}
    return {
        *(this.awaiting.get(title, topics.of_workload(title)) for title in titles),
        *(topic for name in this.occupied if (topic := _topic_of_node(this, name))),
        *(topics.of_pdb(uid_of(pdb)) for each in asked for pdb in each.pdbs),
    }


def _topic_of_node(this: Turn, name: str) -> str | None:
    present = [each for each in this.present if each.node == name]
    running = [each for each in present if pods.is_active(each.pod)]
    if any(each.title in this.awaiting for each in running):
        return None
    if running or not present:
        return topics.of_node(name)
    return topics.of_pod(max(present, key=lambda each: each.pod["metadata"].get("deletionTimestamp", "")).uid)


def _note_occupied(this: Turn) -> None:
    this.occupied = {each.node for each in this.present}
    for each in this.present:
        if not pods.is_active(each.pod):
            this.wait(Cause.MOVING, f"waiting for pod {full_name_of(each.pod)} to stop")
    for workload in this.workloads:
        if workload.is_moving:
            this.occupied |= {each.node for each in workload.moving or []} or set(this.nodes)
    if (why := this.scene.obstacle or this.scene.no_room) and this.occupied:
        this.wait(Cause.QUEUED, why)
    returned = [each for each in this.scene.departures if each.way == Way.RETURNED and not pods.is_agent(each.pod)]
    if returned and not this.command.does.leaves_drained:
        _weigh_returned(this, returned)


def _weigh_returned(this: Turn, returned: list[Departure]) -> None:
    if not this.command.overrides("pdb") and (why := limits.overdrawn(returned, this.scene.groups)):
        this.occupied |= {each.node for each in returned}
        this.wait(Cause.HELD, why)
    for workload in this.workloads:
        if any(each.title == workload.title for each in returned):
            workload.is_owed = True


def _limit_holding(this: Turn) -> None:
    """An operator's time begins when all else has moved, and anew whenever its workload changes."""
    drain, command = this.drain, this.command
    held = [message for cause, message in this.waits if cause is Cause.HELD]
    if not held or any(cause is Cause.MOVING for cause, _ in this.waits):
        drain.held_at = drain.held_by = None
        return
    groups = (this.scene.groups[title] for title in limits.by_workload(this.present))
    digest = json_digest(sorted(uid_of(pod) for each in groups for pod in each.active if not pods.is_ready(pod)), 12)
    if drain.held_at is None or digest != drain.held_by:
        drain.held_at, drain.held_by = this.now, digest
    # A bare drain keeps no machine waiting, and goes on asking as kubectl does.
    if (command.awaits_capacity or command.rollout) and not command.overrides("pdb"):
        this.look_by = earliest(this.look_by, drain.held_at + command.timeout)
        if this.now >= drain.held_at + command.timeout:
            this.fail(TerminalError(Reason.BLOCKED, f"held for {format_duration(command.timeout)}: {held[0]}"))
