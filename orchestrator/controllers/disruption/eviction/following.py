"""Follows a batch that has begun until its successors are Ready, or have failed. Pure decisions."""

from datetime import timedelta

from orchestrator.api.disruption.moves import Workload
from orchestrator.api.disruption.status import Reason
from orchestrator.api.durations import format_duration
from orchestrator.api.moments import earliest
from orchestrator.controllers.disruption.errors import NoPlace, TerminalError
from orchestrator.controllers.disruption.eviction import successors
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.successors import Shortfall
from orchestrator.controllers.disruption.eviction.turn import Cause, Turn
from orchestrator.controllers.disruption.placement.topology import hard_spread
from orchestrator.controllers.disruption.pods.needs import PATIENCE, required_terms
from orchestrator.controllers.disruption.pods.workloads import Group, kind_of, release_of
from orchestrator.controllers.disruption.storage import topics
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import JOB, REPLICA_SET
from orchestrator.kube.objects.meta import created_at, uid_of


def notice_relapses(this: Turn) -> None:
    """Until the old machine goes, a successor that fails after all is waited for again, and can still go back."""
    workloads, groups = this.workloads, this.scene.groups
    # Others may need a pod that cannot run before the candidates have gone, or are back.
    if any(each.is_owed or each.abandoned or each.way in (Way.PARK, Way.ABANDON) for each in workloads):
        return
    for workload in (each for each in workloads if each.has_moved and not each.is_moving):
        if kind_of(workload) is JOB or (group := groups.get(workload.title)) is None:
            continue
        if failing := successors.relapsed(workload, group, this.drain.began_at):
            workload.way, workload.expected, workload.wanted = Way.EVICT, len(group.active), group.wanted
            workload.awaited = sorted(map(uid_of, failing))


def follow(this: Turn, workload: Workload, group: Group) -> None:
    if workload.way is None:
        # An earlier release began to follow it, at the commit.
        earlier = (pod for pod in group.active if created_at(pod) < this.drain.began_at)
        workload.way, workload.excused = Way.EVICT, [uid_of(pod) for pod in earlier if not pods.is_ready(pod)] or None
    batch = [each for move in workload.moving or [] if (each := this.by_uid.get(move.uid)) and each.holds_node]
    running = [each for each in batch if pods.is_active(each.pod)]
    if workload.way == Way.SURGE:
        if unreleased := [each for each in running if not release_of(each.pod)]:
            this.release(workload, unreleased)
        elif _has_successors(this, workload, group):
            if not this.scene.obstacle:
                this.evict([each for each in running if this.is_turn_of(each)])
            if not running:
                this.end(workload)
        return
    if running and (len(running) == len(workload.moving or []) or not this.denied >= {e.uid for e in running}):
        this.ask(workload, group, running)
        return
    # Those that were denied go in a later batch, or a failed successor of the others would not be noticed.
    workload.moving = [each for each in workload.moving or [] if each.uid not in {e.uid for e in running}]
    if running and workload.members:
        workload.members = [each.pod for each in workload.moving]
    if not group.ready and workload.due and kind_of(workload) is not JOB:
        this.outages.append(workload.title)
    stopping = [each for each in batch if each not in running]
    if stopping and (kind_of(workload) is not REPLICA_SET or required_terms(stopping[0].pod, "podAffinity")):
        this.note_unsettled(workload)
        workload.short_at = None
    elif workload.way == Way.PARK:
        this.end(workload, is_owed=True)
    elif workload.way == Way.ABANDON:
        workload.abandoned = (workload.abandoned or 0) + len(workload.moving)
        this.end(workload)
    elif _has_successors(this, workload, group):
        this.end(workload)


def _has_successors(this: Turn, workload: Workload, group: Group) -> bool:
    now, command = this.now, this.command
    short = successors.shortfall(workload, group)
    workload.short_at = workload.short_at or now
    if not short:
        workload.ready_at = workload.ready_at or now
        if now >= (passed_at := workload.ready_at + successors.trial(group)):
            workload.short_at = None
            return True
        this.awaits_successor = True
        this.wait(Cause.MOVING, f"watching the new pod of {workload.title}, which is Ready", passed_at)
        return False
    workload.ready_at = None
    if successors.will_never_come(workload, group, short, now):
        workload.size = len(group.active)
        return True
    if short.refused and _accepts_pending(this, workload):
        workload.is_owed = workload.is_owed or command.refills or None
        return True
    message = successors.describe(workload, group, short)
    if now >= workload.short_at + max(command.timeout, PATIENCE if short.refused else timedelta()):
        late = f"{message}; it was given {format_duration(command.timeout)}"
        this.fail(NoPlace(message) if short.refused else TerminalError(Reason.SUCCESSOR_NOT_READY, late))
    elif short.refused and hard_spread(short.refused[0]):
        this.kept_out.append((workload, short))
    else:
        if short.refused:
            _bear_refusal(this, workload, short, message)
        if not short.is_placed:
            this.note_unsettled(workload)
        elif workload.awaited and short.unready:
            # They must all be Ready, and the youngest will most likely be the last.
            this.awaiting[workload.title] = topics.of_pod(uid_of(max(short.unready, key=created_at)))
        this.awaits_successor = True
    this.wait(Cause.MOVING, message, workload.short_at + command.timeout)
    return False


def _accepts_pending(this: Turn, workload: Workload) -> bool:
    """The caller has turned placement off, and has not insisted on the new pod first."""
    return not this.command.proves_placement and not (workload.way == Way.SURGE and this.command.surge)


def _bear_refusal(this: Turn, workload: Workload, short: Shortfall, message: str) -> None:
    tied = [pod for pod in short.refused if required_terms(pod, "podAffinity")]
    if tied and not workload.renewed:
        # That its forerunner has gone does not make the scheduler look again for minutes, but a new pod does.
        this.evictions += [Departure(pod, Way.DOWN) for pod in tied]
        workload.renewed, workload.short_at = True, this.now
    elif this.command.proves_placement:
        given_up_at = (workload.short_at or this.now) + PATIENCE
        this.look_by = earliest(this.look_by, given_up_at)
        if this.now >= given_up_at:
            this.fail(NoPlace(message))


def let_kept_out_wait(this: Turn) -> None:
    """A spread counts the old pod, and then the emptied node. Each may go first when all else has moved."""
    waiting = {*(workload.title for workload, _ in this.kept_out), *this.scene.busy}
    others = [each for each in this.present if each.title not in waiting and each.turn <= (each.order, 0)]
    if this.awaits_successor or others:
        return
    for workload, short in this.kept_out:
        group, moving = this.scene.groups[workload.title], {each.uid for each in workload.moving or []}
        running = [each for each in this.present if each.uid in moving and pods.is_active(each.pod)]
        if running:
            _stop_surging(this, workload, group, short, running)
        elif this.scene.is_held_up(short.refused[0]):
            this.end(workload, is_owed=True)
        elif not any(each.uid in moving for each in this.present):
            _bear_refusal(this, workload, short, successors.describe(workload, group, short))


def _stop_surging(this: Turn, workload: Workload, group: Group, short: Shortfall, running: list[Departure]) -> None:
    if running[0].pdbs:
        can_spare = not running[0].is_held
    else:
        can_spare = all(pods.is_ready(pod) or pod in short.unready for pod in group.active)
    if can_spare and group.ready > len(running) and not this.command.surge:
        if workload.title not in this.scene.busy:
            workload.way, workload.limit, workload.short_at = Way.EVICT, None if running[0].pdbs else 1, None
            this.evictions += running
    elif not this.scene.busy:
        _bear_refusal(this, workload, short, successors.describe(workload, group, short))
