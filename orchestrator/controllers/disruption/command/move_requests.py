"""Sends the releases and evictions that one pass has decided on, and keeps the answers."""

from collections.abc import Callable, Iterable, Sequence

from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.command import accounting
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction import limits, requests
from orchestrator.controllers.disruption.eviction.departures import Departure
from orchestrator.controllers.disruption.eviction.requests import Denial, Eviction
from orchestrator.controllers.disruption.eviction.turn import Scene
from orchestrator.controllers.disruption.placement import placeholders, topology
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.kinds import REPLICA_SET
from orchestrator.kube.objects.meta import controller_of, full_name_of
from orchestrator.kube.objects.shapes import Pod

_EVICTIONS_LISTED = 110


class MoveRequests:
    def __init__(self, run: Run, give_up_room: Callable[[Iterable[Departure]], None]) -> None:
        self._run, self._status, self._give_up_room = run, run.status, give_up_room
        # By the pod's UID.
        self.released: set[str] = set()
        self.evicted: set[str] = set()
        self.denials: dict[str, Denial] = {}
        # An answer has shown that the last decision no longer holds.
        self.is_out_of_date = False

    def release(self, batch: Sequence[Departure]) -> None:
        def release_one(each: Departure) -> Denial | None:
            assert each.deployment
            return requests.release(self._run.cluster, each.pod, each.deployment, self._run.id)

        # The old pod counts for a spread and may send its successor elsewhere, which then preempts a placeholder.
        self._give_up_room(each for each in batch if self._frees_room_at_once(each.pod))
        answers = zip(batch, in_parallel(release_one, batch), strict=True)
        self.released.update(each.uid for each in batch)
        for title, denial in {each.title: answer for each, answer in answers if answer}.items():
            if self._status.surge and not self._status.overrides("surge"):
                raise TerminalError(Reason.CANNOT_SURGE, f"{title} cannot start its new pod first: {denial.message}")
            for workload in (each for each in self._status.workloads or [] if each.title == title):
                workload.cannot_surge, self.is_out_of_date = denial.message, True

    def evict(self, batch: Sequence[Departure], scene: Scene) -> None:
        run, status = self._run, self._status
        if not batch or status.drain is None:
            return
        denied, freeing = set(status.drain.denied or ()), [each for each in batch if self._frees_room_at_once(each.pod)]
        # The room of a pod that may stay after all is held until it has really left.
        self._give_up_room(each for each in freeing if each.uid not in denied and not each.is_held)
        answers = in_parallel(lambda each: requests.evict(run.cluster, each.pod, status.grace_period), batch)
        denials: dict[str, Denial] = {}
        for each, answer in zip(batch, answers, strict=True):
            if isinstance(answer, Denial) and each.holds_node:
                whom = f"; waiting for {each.title}" if each.title else ""
                denials[each.uid] = answer._replace(message=answer.message + whom)
            elif answer is Eviction.ACCEPTED:
                self.evicted.add(each.uid)
            elif answer is Eviction.OUT_OF_DATE:
                self.is_out_of_date = True
        self._note_evicted([each for each in batch if each.uid in self.evicted], scene)
        self._give_up_room(each for each in freeing if each.uid not in denials)
        self.denials |= denials
        status.drain.denied = sorted(denied - {each.uid for each in batch} | denials.keys()) or None
        earlier = status.drain.denial if status.drain.denied else None
        status.drain.denial = next((each.message for each in denials.values()), earlier)

    def _note_evicted(self, evicted: Sequence[Departure], scene: Scene) -> None:
        for result in self._status.with_role("candidate"):
            if names := [full_name_of(each.pod) for each in evicted if each.node == result.node]:
                result.evicted = list(dict.fromkeys([*(result.evicted or []), *names]))[-_EVICTIONS_LISTED:]
        for title, alike in limits.by_workload(evicted).items():
            assert alike[0].workload
            accounting.note_evicted(self._status, alike[0].workload, scene.groups[title], alike, self._run.now())

    def _frees_room_at_once(self, pod: Pod) -> bool:
        """A successor that comes at once finds its room empty. One that comes late preempts its placeholder."""
        spec, comes_at_once = pod["spec"], REPLICA_SET.is_kind_of(controller_of(pod)) and not topology.hard_spread(pod)
        can_preempt = spec.get("preemptionPolicy") != "Never" and spec.get("priority", 0) > placeholders.PRIORITY
        return comes_at_once or not can_preempt
