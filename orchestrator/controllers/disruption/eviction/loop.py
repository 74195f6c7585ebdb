"""What to do next so that the candidates are emptied and their workloads stay up. Pure decisions.

Workloads move side by side, each in batches. The scheduler is free to put a successor anywhere, and so on room that
another pod needs. Pods whose successors have no node yet therefore all have their place on the same node, where they
fit whichever of them end up there.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum, auto

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.moves import Drain, Move, Workload
from orchestrator.api.disruption.status import Reason
from orchestrator.api.durations import format_duration
from orchestrator.controllers.disruption.errors import NoPlace, TerminalError
from orchestrator.controllers.disruption.eviction import limits, successors, surge
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.pdbs import disruptions_allowed
from orchestrator.controllers.disruption.eviction.successors import Shortfall
from orchestrator.controllers.disruption.eviction.workloads import Group, kind_of, release_of
from orchestrator.controllers.disruption.placement.needs import PATIENCE, required_terms
from orchestrator.controllers.disruption.placement.topology import hard_spread
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import JOB, REPLICA_SET, STATEFUL_SET
from orchestrator.kube.objects.meta import full_name_of, is_deleting, name_of, uid_of
from orchestrator.kube.objects.names import json_digest
from orchestrator.kube.objects.shapes import Pod
from orchestrator.runtime.limits import PARALLEL_WRITES

_IN_BATCHES = (Way.SURGE, Way.EVICT, Way.PARK, Way.ABANDON)

# Says why the workload has to wait, if it has to.
Hook = Callable[[Workload], str | None]


@dataclass(frozen=True)
class Scene:
    """The cluster as one pass has read it."""

    departures: Sequence[Departure]
    # By title, for each workload that has a pod among those or is moving.
    groups: Mapping[str, Group]
    # The node that has room for each pod, by UID, the hardest to place first.
    places: Mapping[str, str] = field(default_factory=dict)
    # Why no pod may be evicted, and why no further one may begin to move.
    obstacle: str | None = None
    no_room: str | None = None
    # The titles of the workloads that other commands are moving as fast as they may be moved.
    busy: Collection[str] = ()
    # Whether the pod's topology spread counts a domain that will have gone with the candidates.
    is_held_up: Callable[[Pod], bool] = lambda _: False
    # Asked before a batch begins, and once all of a workload's pods have moved.
    before: Hook = lambda _: None
    after: Hook = lambda _: None


class Cause(IntEnum):
    """Why the loop waits, the most telling first."""

    # Something is happening, and has a deadline of its own.
    MOVING = auto()
    # A workload cannot spare the pod. Only this counts against an operator's time to hand over.
    HELD = auto()
    # For a hook, for another command, or for what blocks to go away.
    QUEUED = auto()


@dataclass
class Turn:
    """The state to store, and then the requests to make."""

    workloads: list[Workload]
    drain: Drain
    releases: list[Departure] = field(default_factory=list)
    evictions: list[Departure] = field(default_factory=list)
    waits: list[tuple[Cause, str]] = field(default_factory=list)
    # The candidates that are not empty, or that a workload may yet have to go back to.
    occupied: set[str] = field(default_factory=set)
    # The titles of the workloads that are seen to have no Ready pod.
    outages: list[str] = field(default_factory=list)
    failure: TerminalError | None = None
    look_by: datetime | None = None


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
    _Loop(scene, command, nodes, turn, now).run()
    return turn


class _Loop:
    def __init__(self, scene: Scene, command: CommandFields, nodes: Collection[str], turn: Turn, now: datetime) -> None:
        self._scene = scene
        self._command = command
        self._nodes = nodes
        self._turn = turn
        self._now = now
        self._by_uid = {each.uid: each for each in scene.departures}
        self._present = [each for each in scene.departures if each.holds_node]
        self._denied = set(turn.drain.denied or ()) & {each.uid for each in self._present if pods.is_active(each.pod)}
        turn.drain.denied = sorted(self._denied) or None
        # Workloads whose pods that are down go first, so that their successors do not pass for those of the others.
        self._unready = {each.title for each in self._present if each.way is Way.DOWN and pods.is_active(each.pod)}
        # A pod that was denied may itself be waiting for all the others to leave, so it keeps none from leaving.
        asked = {each.title or each.uid for each in self._present if each.uid in self._denied}
        self._first_turn = min((e.turn for e in self._present if (e.title or e.uid) not in asked), default=None)
        self._first_order = min((each.order for each in self._present), default=0)
        # The places of pods whose successors have no node yet, and those of them that no placeholder holds.
        self._unsettled: set[str | None] = set()
        self._exposed: set[str | None] = set()
        # Workloads whose successors a topology spread may be keeping out.
        self._kept_out: list[tuple[Workload, Shortfall]] = []
        self._awaits_successor = False

    def run(self) -> None:
        turn = self._turn
        for workload in [each for each in turn.workloads if each.is_moving]:
            self._follow(workload, self._scene.groups[workload.title])
        if not turn.failure:
            self._begin_batches()
            self._let_kept_out_wait()
            self._evict_the_rest()
            self._note_occupied()
            self._limit_holding()
        if turn.failure:
            turn.releases, turn.evictions = [], []
        turn.look_by = earliest(turn.look_by, successors.next_look(turn.drain.moved_at, self._now))
        turn.waits.sort(key=lambda each: each[0])

    def _follow(self, workload: Workload, group: Group) -> None:
        batch = [each for move in workload.moving or [] if (each := self._by_uid.get(move.uid)) and each.holds_node]
        running = [each for each in batch if pods.is_active(each.pod)]
        if workload.way == Way.SURGE:
            if unreleased := [each for each in running if not release_of(each.pod)]:
                self._release(workload, unreleased)
            elif self._has_successors(workload, group):
                self._evict_in_turn(running)
                if not running:
                    self._end(workload)
            return
        if running and (len(running) == len(workload.moving or []) or not self._denied >= {e.uid for e in running}):
            self._ask(workload, group, running)
            return
        # Those that were denied go in a later batch, or a failed successor of the others would not be noticed.
        workload.moving = [each for each in workload.moving or [] if each.uid not in {e.uid for e in running}]
        if running and workload.members:
            workload.members = [each.pod for each in workload.moving]
        if not group.ready and workload.moving and kind_of(workload) is not JOB:
            self._turn.outages.append(workload.title)
        stopping = [each for each in batch if each not in running]
        if stopping and (kind_of(workload) is not REPLICA_SET or required_terms(stopping[0].pod, "podAffinity")):
            self._note_unsettled(workload)
            self._awaits_successor, workload.short_at = True, None
        elif workload.way == Way.PARK:
            self._end(workload, is_owed=True)
        elif workload.way == Way.ABANDON:
            workload.abandoned = (workload.abandoned or 0) + len(workload.moving)
            self._end(workload)
        elif self._has_successors(workload, group):
            self._end(workload)

    def _has_successors(self, workload: Workload, group: Group) -> bool:
        now, command = self._now, self._command
        short = successors.shortfall(workload, group)
        workload.short_at = workload.short_at or now
        if not short:
            workload.ready_at = workload.ready_at or now
            if now >= (passed_at := workload.ready_at + successors.trial(group)):
                workload.short_at = None
                return True
            self._awaits_successor = True
            self._wait(Cause.MOVING, f"watching the new pod of {workload.title}, which is Ready", passed_at)
            return False
        workload.ready_at = None
        if successors.will_never_come(workload, group, short, now):
            return True
        if short.refused and self._accepts_pending(workload):
            workload.is_owed = workload.is_owed or command.terminate_first or None
            return True
        message = successors.describe(workload, group, short)
        if now >= workload.short_at + max(command.timeout, PATIENCE if short.refused else timedelta()):
            late = f"{message}; it was given {format_duration(command.timeout)}"
            self._fail(NoPlace(message) if short.refused else TerminalError(Reason.SUCCESSOR_NOT_READY, late))
        elif short.refused and hard_spread(short.refused[0]):
            self._kept_out.append((workload, short))
        else:
            if short.refused:
                self._bear_refusal(workload, short, message)
            if not short.is_placed:
                self._note_unsettled(workload)
            self._awaits_successor = True
        self._wait(Cause.MOVING, message, workload.short_at + command.timeout)
        return False

    def _accepts_pending(self, workload: Workload) -> bool:
        """The caller has turned placement off, and has not insisted on the new pod first."""
        return not self._command.proves_placement and not (workload.way == Way.SURGE and self._command.surge)

    def _bear_refusal(self, workload: Workload, short: Shortfall, message: str) -> None:
        tied = [pod for pod in short.refused if required_terms(pod, "podAffinity")]
        if tied and not workload.renewed:
            # That its forerunner has gone does not make the scheduler look again for minutes, but a new pod does.
            self._turn.evictions += [Departure(pod, Way.DOWN) for pod in tied]
            workload.renewed, workload.short_at = True, self._now
        elif self._command.proves_placement and self._now >= (workload.short_at or self._now) + PATIENCE:
            self._fail(NoPlace(message))

    def _let_kept_out_wait(self) -> None:
        """A spread counts the old pod, and then the emptied node. Each may go first when all else has moved."""
        waiting = {*(workload.title for workload, _ in self._kept_out), *self._scene.busy}
        others = [each for each in self._present if each.title not in waiting and each.turn <= (each.order, 0)]
        for workload, short in [] if self._awaits_successor or others else self._kept_out:
            group, moving = self._scene.groups[workload.title], {each.uid for each in workload.moving or []}
            running = [each for each in self._present if each.uid in moving and pods.is_active(each.pod)]
            if running:
                self._stop_surging(workload, group, short, running)
            elif self._scene.is_held_up(short.refused[0]):
                self._end(workload, is_owed=True)
            elif not any(each.uid in moving for each in self._present):
                self._bear_refusal(workload, short, successors.describe(workload, group, short))

    def _stop_surging(self, workload: Workload, group: Group, short: Shortfall, running: list[Departure]) -> None:
        if running[0].pdbs:
            can_spare = not running[0].is_held
        else:
            can_spare = all(pods.is_ready(pod) or pod in short.unready for pod in group.active)
        if can_spare and group.ready > len(running) and not self._command.surge:
            if workload.title not in self._scene.busy:
                workload.way, workload.limit, workload.short_at = Way.EVICT, None if running[0].pdbs else 1, None
                self._turn.evictions += running
        elif not self._scene.busy:
            self._bear_refusal(workload, short, successors.describe(workload, group, short))

    def _begin_batches(self) -> None:
        known = {each.title: each for each in self._turn.workloads}
        ranks = {uid: position for position, uid in enumerate(self._scene.places)}
        waiting = [each for each in self._present if each.way in _IN_BATCHES and pods.is_active(each.pod)]
        waiting.sort(key=lambda each: (each.turn, ranks.get(each.uid, len(ranks))))
        for title, alike in limits.by_workload(waiting).items():
            assert alike[0].workload
            workload, group = known.get(title, alike[0].workload.model_copy()), self._scene.groups[title]
            if workload.is_moving or len(self._turn.releases) + len(self._turn.evictions) >= PARALLEL_WRITES:
                continue
            if batch := self._choose(workload, group, alike):
                if title not in known:
                    workload.ready = group.ready
                    self._turn.workloads.append(workload)
                self._begin(workload, group, batch)

    def _choose(self, workload: Workload, group: Group, alike: list[Departure]) -> list[Departure]:
        """The workload's next batch, or nothing if it has to wait."""
        title = workload.title
        # An operator may hand over only once its other pods have left.
        first = min(alike, key=lambda each: (each.turn, each.is_held))
        is_surge = first.way == Way.SURGE and not workload.cannot_surge
        has_unready = title in self._unready
        if self._scene.obstacle or self._scene.no_room or has_unready or self._follows(first):
            return []
        if not is_surge and not self._is_turn_of(first):
            return []
        most = self._most_surged(workload, group, first) if is_surge else self._most_evicted(workload, group, first)
        if title in self._scene.busy:
            self._wait(Cause.QUEUED, f"waiting for another command to finish moving a pod of {title}")
            return []
        if most and (why := self._scene.before(workload)):
            self._wait(Cause.QUEUED, why)
            return []
        place = self._scene.places.get(first.uid)
        if place and not (self._exposed if is_surge else self._unsettled) <= {place}:
            return []
        fellows = (each for each in alike if (each.way, each.pdbs, each.turn) == (first.way, first.pdbs, first.turn))
        return [each for each in fellows if self._scene.places.get(each.uid) == place][:most]

    def _most_surged(self, workload: Workload, group: Group, first: Departure) -> int:
        if first.deployment is None or (room := surge.allowance(first.deployment) - len(group.released)) < 1:
            self._wait(Cause.QUEUED, f"waiting for another command to finish moving a pod of {workload.title}")
            return 0
        if len(group.active) < (group.wanted or 0):
            # The pods that it lacks would pass for successors.
            self._wait(Cause.HELD, successors.describe(workload, group, Shortfall(1, [])))
            return 0
        # It may have to go before its successor has a place.
        return 1 if hard_spread(first.pod) else room

    def _most_evicted(self, workload: Workload, group: Group, first: Departure) -> int:
        if first.pdbs:
            # A budget that allows nothing is asked all the same. One that allows all still leaves a pod up.
            return max(1, min(disruptions_allowed(first.pdbs[0]), group.ready - 1))
        return int(self._can_spare(workload, group))

    def _can_spare(self, workload: Workload, group: Group) -> bool:
        if self._command.overrides("pdb"):
            return True
        if why := limits.why_not_whole(workload, group, accepts_pending=not self._command.proves_placement):
            self._wait(Cause.HELD, why)
        return not why

    def _follows(self, departure: Departure) -> bool:
        """Whether it must be near a pod of another workload that has no settled place yet."""
        if not departure.leaders:
            return False
        ahead = {each.title for each in self._turn.workloads if each.is_moving}
        for each in self._present:
            if each.turn <= departure.turn and departure.title not in each.leaders and each.title:
                ahead.add(each.title)
            elif each.turn > departure.turn and each.title:
                ahead.discard(each.title)
        return bool(departure.leaders & ahead)

    def _begin(self, workload: Workload, group: Group, batch: list[Departure]) -> None:
        first = batch[0]
        workload.moving = [
            Move(pod=name_of(each.pod), uid=each.uid, node=each.node, place=self._scene.places.get(each.uid))
            for each in batch
        ]
        workload.way = Way.EVICT if first.way == Way.SURGE and workload.cannot_surge else first.way
        if kind_of(workload) is STATEFUL_SET:
            workload.members = [each.pod for each in workload.moving]
        else:
            workload.expected, workload.wanted = len(group.active), group.wanted
            workload.excused = [uid_of(pod) for pod in group.active if not pods.is_ready(pod)] or None
        self._turn.drain.moved_at = self._now
        if workload.way == Way.SURGE and first.deployment:
            workload.limit = surge.allowance(first.deployment)
            self._release(workload, batch)
        else:
            workload.limit = None if first.pdbs else 1
            self._ask(workload, group, batch)

    def _release(self, workload: Workload, batch: list[Departure]) -> None:
        if workload.cannot_surge or not all(each.deployment for each in batch):
            # Those that were released already are followed to their end.
            workload.moving = [each for each in workload.moving or [] if each.uid not in {e.uid for e in batch}]
            if not workload.moving:
                self._end(workload)
            return
        self._turn.releases += batch
        self._note_unsettled(workload)
        self._awaits_successor = True
        self._wait(Cause.MOVING, f"starting a new pod of {workload.title}")

    def _ask(self, workload: Workload, group: Group, batch: list[Departure]) -> None:
        is_released = any(release_of(each.pod) for each in batch)
        if self._scene.obstacle or not (batch[0].pdbs or is_released or self._can_spare(workload, group)):
            return
        was_denied = self._denied >= {each.uid for each in batch}
        if was_denied and self._scene.no_room:
            return
        self._evict(batch)
        if not was_denied:
            self._note_unsettled(workload)
            self._awaits_successor = True

    def _evict_the_rest(self) -> None:
        """The pods that have no successor to wait for."""
        for each in self._scene.departures:
            if each.way not in (Way.DOWN, Way.DROP) or is_deleting(each.pod):
                continue
            if len(self._turn.evictions) >= PARALLEL_WRITES or self._scene.obstacle:
                return
            if not each.holds_node:
                self._turn.evictions.append(each)
            elif not self._scene.no_room and (each.way == Way.DOWN or self._is_turn_of(each)):
                self._evict([each])

    def _evict_in_turn(self, batch: list[Departure]) -> None:
        if not self._scene.obstacle:
            self._evict([each for each in batch if self._is_turn_of(each)])

    def _evict(self, batch: list[Departure]) -> None:
        self._turn.evictions += batch
        for each in batch:
            if each.uid in self._denied:
                self._wait(Cause.HELD, self._turn.drain.denial or f"cannot evict pod {full_name_of(each.pod)}")
            else:
                self._wait(Cause.MOVING, f"evicting pod {full_name_of(each.pod)}")

    def _is_turn_of(self, departure: Departure) -> bool:
        if departure.way in (Way.PARK, Way.ABANDON, Way.DROP) and self._awaits_successor:
            return False
        return departure.order <= self._first_order and departure.turn <= (self._first_turn or departure.turn)

    def _note_unsettled(self, workload: Workload) -> None:
        places = {each.place for each in workload.moving or [] if each.place}
        self._unsettled |= places
        if kind_of(workload) is REPLICA_SET:
            self._exposed |= places

    def _end(self, workload: Workload, is_owed: bool = False) -> None:
        workload.end_batch()
        workload.is_owed = workload.is_owed or is_owed or None
        self._turn.drain.moved_at = self._now

    def _note_occupied(self) -> None:
        turn, scene = self._turn, self._scene
        turn.occupied = {each.node for each in self._present}
        for each in self._present:
            if not pods.is_active(each.pod):
                self._wait(Cause.MOVING, f"waiting for pod {full_name_of(each.pod)} to stop")
        left = {each.title for each in self._present}
        for workload in turn.workloads:
            if workload.is_moving:
                turn.occupied |= {each.node for each in workload.moving or []} or set(self._nodes)
            elif workload.title not in left and (why := scene.after(workload)):
                turn.occupied |= set(self._nodes)
                self._wait(Cause.QUEUED, why)
        if (why := scene.obstacle or scene.no_room) and turn.occupied:
            self._wait(Cause.QUEUED, why)
        returned = [each for each in scene.departures if each.way == Way.RETURNED and not pods.is_agent(each.pod)]
        if returned and self._command.action != "drain":
            self._weigh_returned(returned)

    def _weigh_returned(self, returned: list[Departure]) -> None:
        if not self._command.overrides("pdb") and (why := limits.overdrawn(returned, self._scene.groups)):
            self._turn.occupied |= {each.node for each in returned}
            self._wait(Cause.HELD, why)
        for workload in self._turn.workloads:
            if any(each.title == workload.title for each in returned):
                workload.is_owed = True

    def _limit_holding(self) -> None:
        """An operator's time begins when all else has moved, and anew whenever its workload changes."""
        drain, command = self._turn.drain, self._command
        held = [message for cause, message in self._turn.waits if cause is Cause.HELD]
        if not held or any(cause is Cause.MOVING for cause, _ in self._turn.waits):
            drain.held_at = drain.held_by = None
            return
        groups = (self._scene.groups[title] for title in limits.by_workload(self._present))
        digest = json_digest(
            sorted(uid_of(pod) for each in groups for pod in each.active if not pods.is_ready(pod)), 12
        )
        if drain.held_at is None or digest != drain.held_by:
            drain.held_at, drain.held_by = self._now, digest
        # A bare drain keeps no machine waiting, and goes on asking as kubectl does.
        if (command.awaits_capacity or command.rollout) and not command.overrides("pdb"):
            self._turn.look_by = earliest(self._turn.look_by, drain.held_at + command.timeout)
            if self._now >= drain.held_at + command.timeout:
                self._fail(TerminalError(Reason.BLOCKED, f"held for {format_duration(command.timeout)}: {held[0]}"))

    def _wait(self, cause: Cause, message: str, until: datetime | None = None) -> None:
        self._turn.waits.append((cause, message))
        self._turn.look_by = earliest(self._turn.look_by, until)

    def _fail(self, error: TerminalError) -> None:
        self._turn.failure = self._turn.failure or error
