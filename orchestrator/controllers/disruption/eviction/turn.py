"""What the loop is given, and what it decides in one pass."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import IntEnum, auto
from typing import cast

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.moves import Drain, Workload
from orchestrator.api.moments import earliest
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction import limits
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.successors import OPERATOR_PATIENCE, Shortfall
from orchestrator.controllers.disruption.pods.workloads import Group, kind_of, release_of
from orchestrator.controllers.disruption.storage import topics
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import REPLICA_SET
from orchestrator.kube.objects.meta import full_name_of, timestamp, uid_of
from orchestrator.kube.objects.shapes import Pod

# For at most this long, a command lets later ones that have more to move go ahead of it.
_PASSED_OVER = timedelta(minutes=1)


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
    # By title, how many pods are left to it of a workload that other commands are moving too.
    shares: Mapping[str, int] = field(default_factory=dict)
    # Whether the pod's topology spread counts a domain that will have gone with the candidates.
    is_held_up: Callable[[Pod], bool] = lambda _: False

    @property
    def busy(self) -> set[str]:
        """The titles of the workloads that other commands are moving as fast as they may be moved."""
        return {title for title, share in self.shares.items() if not share}

    def after_evicting(self, uids: Collection[str], now: datetime) -> "Scene":
        def updated(pod: Pod) -> Pod:
            ends_at = now + timedelta(seconds=pod["spec"].get("terminationGracePeriodSeconds", 0))
            stopping = {**pod, "metadata": {**pod["metadata"], "deletionTimestamp": timestamp(ends_at)}}
            return cast(Pod, stopping) if uid_of(pod) in uids else pod

        return replace(
            self,
            departures=[replace(each, pod=updated(each.pod)) for each in self.departures],
            groups={
                key: replace(each, all_pods=list(map(updated, each.all_pods))) for key, each in self.groups.items()
            },
        )


class Cause(IntEnum):
    """Why the loop waits, the most telling first."""

    # Something is happening, and has a deadline of its own.
    MOVING = auto()
    # A workload cannot spare the pod. Only this counts against an operator's time to hand over.
    HELD = auto()
    # For another command, or for what blocks to go away.
    QUEUED = auto()


class Turn:
    """One pass of the loop. It works on copies of the workloads and the drain. `nodes` names the candidates."""

    def __init__(
        self,
        scene: Scene,
        command: CommandFields,
        nodes: Collection[str],
        workloads: Sequence[Workload],
        drain: Drain,
        now: datetime,
    ) -> None:
        self.scene = scene
        self.command = command
        self.nodes = nodes
        self.now = now

        # Its outcome: the state to store, and then the requests to make.
        self.workloads = [each.model_copy(deep=True) for each in workloads]
        self.drain = drain.model_copy()
        self.releases: list[Departure] = []
        self.evictions: list[Departure] = []
        self.waits: list[tuple[Cause, str]] = []
        # The candidates that are not empty, or that a workload may yet have to go back to.
        self.occupied: set[str] = set()
        # The titles of the workloads that are seen to have no Ready pod.
        self.outages: list[str] = []
        self.failure: TerminalError | None = None
        self.look_by: datetime | None = None
        # By title, the one thing that a workload waits for, where it is known.
        self.awaiting: dict[str, str] = {}
        # By title, how long each batch took that has ended.
        self.batch_seconds: dict[str, float] = {}

        self._queued_at, self.drain.queued_at = drain.queued_at or now, None
        self.by_uid = {each.uid: each for each in scene.departures}
        self.present = [each for each in scene.departures if each.holds_node]
        self.denied = set(self.drain.denied or ()) & {each.uid for each in self.present if pods.is_active(each.pod)}
        self.drain.denied = sorted(self.denied) or None
        # Workloads whose pods that are down go first, so that their successors do not pass for those of the others.
        self.unready = {each.title for each in self.present if each.way is Way.DOWN and pods.is_active(each.pod)}
        # A pod that was denied may itself be waiting for all the others to leave, so it keeps none from leaving.
        asked = {each.title or each.uid for each in self.present if each.uid in self.denied}
        self._first_turn = min((e.turn for e in self.present if (e.title or e.uid) not in asked), default=None)
        self._first_order = min((each.order for each in self.present), default=0)
        # The places of pods whose successors have no node yet, and those of them that no placeholder holds.
        self.unsettled: set[str | None] = set()
        self.exposed: set[str | None] = set()
        # Workloads whose successors a topology spread may be keeping out.
        self.kept_out: list[tuple[Workload, Shortfall]] = []
        self.awaits_successor = False

    def release(self, workload: Workload, batch: list[Departure]) -> None:
        if workload.cannot_surge or not all(each.deployment for each in batch):
            # Those that were released already are followed to their end.
            workload.moving = [each for each in workload.moving or [] if each.uid not in {e.uid for e in batch}]
            if not workload.moving:
                self.end(workload)
            return
        self.releases += batch
        self.awaiting[workload.title] = topics.of_workload(workload.title)
        self.note_unsettled(workload)
        self.wait(Cause.MOVING, f"starting a new pod of {workload.title}")

    def ask(self, workload: Workload, group: Group, batch: list[Departure]) -> None:
        is_released = any(release_of(each.pod) for each in batch)
        if self.scene.obstacle or not (batch[0].pdbs or is_released or self.can_spare(workload, group, batch[0])):
            return
        was_denied = self.denied >= {each.uid for each in batch}
        if was_denied and self.scene.no_room:
            return
        self.evict(batch)
        if not was_denied:
            self.note_unsettled(workload)

    def evict(self, batch: list[Departure]) -> None:
        self.evictions += batch
        for each in batch:
            if each.uid in self.denied:
                self.wait(Cause.HELD, self.drain.denial or f"cannot evict pod {full_name_of(each.pod)}")
            else:
                self.wait(Cause.MOVING, f"evicting pod {full_name_of(each.pod)}")

    def can_spare(self, workload: Workload, group: Group, departure: Departure) -> bool:
        if self.command.overrides("pdb"):
            return True
        if why := limits.why_not_whole(workload, group, not self.command.proves_placement, {departure.uid}):
            self.wait(Cause.HELD, why)
            return False
        if len(group.active) < (workload.size or 0):
            workload.small_at = workload.small_at or self.now
            if self.now < (given_up_at := workload.small_at + OPERATOR_PATIENCE):
                self.wait(
                    Cause.MOVING, f"{workload.title} has fewer pods than it had, and may make another", given_up_at
                )
                return False
            workload.size = len(group.active)
        workload.small_at = None
        return True

    def is_turn_of(self, departure: Departure) -> bool:
        if departure.way in (Way.PARK, Way.ABANDON, Way.DROP) and self.awaits_successor:
            return False
        return departure.order <= self._first_order and departure.turn <= (self._first_turn or departure.turn)

    def note_unsettled(self, workload: Workload) -> None:
        self.awaits_successor = True
        places = {each.place for each in workload.moving or [] if each.place}
        self.unsettled |= places
        if kind_of(workload) is REPLICA_SET:
            self.exposed |= places

    def end(self, workload: Workload, is_owed: bool = False) -> None:
        if workload.began_at and workload.ready_at:
            self.batch_seconds[workload.title] = (self.now - workload.began_at).total_seconds()
        workload.end_batch()
        workload.has_moved = True
        workload.is_owed = workload.is_owed or is_owed or None
        self.drain.moved_at = self.now

    def wait(self, cause: Cause, message: str, until: datetime | None = None) -> None:
        self.waits.append((cause, message))
        self.look_by = earliest(self.look_by, until)

    def queue(self, workload: Workload) -> None:
        self.wait(Cause.QUEUED, f"waiting for another command to finish moving a pod of {workload.title}")
        self.drain.queued_at = self._queued_at
        left = sum(each.title == workload.title and pods.is_active(each.pod) for each in self.present)
        # A command has one batch at a time, so one with several pods that came last would leave shares unused.
        is_urgent = left > 1 or self.now >= self._queued_at + _PASSED_OVER
        self.awaiting[workload.title] = topics.of_shares(workload.title, is_urgent)

    def fail(self, error: TerminalError) -> None:
        self.failure = self.failure or error
