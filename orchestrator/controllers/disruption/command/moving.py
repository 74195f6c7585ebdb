"""Runs the loop that moves pods for one command: read, decide, store the intent, and then act."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from orchestrator.api.disruption.moves import Drain, Workload
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, NodeState, Reason
from orchestrator.api.moments import earliest
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks import pods as checks
from orchestrator.controllers.disruption.command import accounting
from orchestrator.controllers.disruption.command.move_requests import MoveRequests
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.errors import NoPlace
from orchestrator.controllers.disruption.eviction import loop, successors
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.guide import Guidance
from orchestrator.controllers.disruption.eviction.survey import Survey, can_return
from orchestrator.controllers.disruption.eviction.turn import Cause, Scene, Turn
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.lookups import Candidate
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.placement import topology
from orchestrator.controllers.disruption.placement.neighbours import all_nodes
from orchestrator.controllers.disruption.placement.placer import Placer, Refusal, going_nodes
from orchestrator.controllers.disruption.pods.needs import hardest_first
from orchestrator.controllers.disruption.pods.services import is_reached_only_through_its_node
from orchestrator.controllers.disruption.pods.workloads import MOST_WORKLOADS, release_of
from orchestrator.controllers.disruption.storage import topics
from orchestrator.controllers.disruption.storage.store import MOVES, Quota
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import full_name_of, is_deleting, labels_of, uid_of
from orchestrator.kube.objects.shapes import Node, Pod

# No kubelet will ever confirm that a dead node's pods have stopped.
DEAD_POD_PATIENCE = timedelta(seconds=60)
# For what no watch tells of, such as a ReplicaSet that cannot create a pod.
_LOOK_ANYWAY = timedelta(seconds=10)


@dataclass(frozen=True)
class Progress:
    survey: Survey
    # Those of its candidates that are empty, and that no workload may have to go back to.
    vacated: list[Candidate]
    # The names of the others' Nodes.
    occupied: set[str]
    waiting: NotYet | None
    # What would keep even an empty candidate's machine from being ended.
    blocker: Blocker | None


class Move:
    def __init__(self, run: Run, machines: Sequence[tuple[NodeResult, Machine]]) -> None:
        self._run = run
        self._status = run.status
        self._now = run.now()
        run.bookmark = topics.bookmark(run.context.store, run.id)
        self._lookups = run.lookups()
        self._survey = Survey(self._lookups, [self._close(*each) for each in machines])
        self._placer: Placer | None = None
        self._guidance: Guidance | None = None
        self._pulling: NotYet | None = None
        self._requests = MoveRequests(run, self._give_up_room)

    def advance(self) -> Progress:
        """Raises TerminalError if the move has to be given up."""
        status, survey = self._status, self._survey
        blocker = next((each for each in checks.blockers(survey) if not status.overrides(each.check)), None)
        scene = self._scene(blocker)
        accounting.note_groups(status, scene.groups, self._now)
        accounting.note_unanswered(status, survey.departures)
        turn = self._take_turn(scene)
        if any(each.uid in self._requests.evicted and each.way is Way.SURGE for each in turn.evictions):
            # That has ended their batch, and the next need not wait for another pass.
            turn = self._take_turn(scene.after_evicting(self._requests.evicted, self._now))
        self._guide(turn)

        for candidate in (each for each in survey.candidates if each.result.node in turn.occupied):
            candidate.result.state, candidate.result.message = NodeState.DRAINING, "is being drained"
        if status.proof and not turn.occupied:
            status.proof.moved_at = status.proof.moved_at or self._now
        vacated = [each for each in survey.candidates if each.result.node not in turn.occupied]
        waiting = self._waiting(turn, blocker) if turn.occupied else None
        return Progress(survey, vacated, turn.occupied, waiting, blocker)

    def _take_turn(self, scene: Scene) -> Turn:
        turn = self._decide(scene)
        self._note_intent(turn)
        if turn.failure:
            raise turn.failure
        # A second turn works from the same reads, and would repeat these requests of the first.
        unreleased = [each for each in turn.releases if each.uid not in self._requests.released]
        unasked = [each for each in turn.evictions if each.uid not in self._requests.denials]
        if unreleased:
            # Otherwise this alone would cost another write.
            self._status.message = self._message(turn)
        # That a pod is to go once its successor is Ready was stored before it was released.
        surging = {each.title for each in turn.workloads if each.way == Way.SURGE}
        if unreleased or any(each.losses or each.title not in surging or not release_of(each.pod) for each in unasked):
            self._run.save()
            self._guide(turn)
        self._requests.release(unreleased)
        self._requests.evict(unasked, scene)
        return turn

    def _message(self, turn: Turn) -> str:
        denials = [
            self._requests.denials[each.uid].message for each in turn.evictions if each.uid in self._requests.denials
        ]
        is_all_denied = len(denials) == len(turn.evictions) and not turn.releases
        messages = denials if denials and is_all_denied else [message for _, message in turn.waits]
        return messages[0] + and_more(len(messages)) if messages else "waiting for its pods' turn"

    def _waiting(self, turn: Turn, blocker: Blocker | None) -> NotYet:
        message = self._message(turn)
        now, remedy, denials = self._now, blocker.remedy if blocker else None, self._requests.denials.values()
        is_new = any(cause is Cause.MOVING for cause, _ in turn.waits) and denials
        lacks_room = turn.scene.no_room and not self._pulling
        # No watch tells when a webhook will relent, a mark will run out, or a release has been refused for good.
        is_polled = turn.scene.obstacle or lacks_room or not all(each.is_by_pdb for each in denials)
        if (
            is_polled
            or self._requests.is_out_of_date
            or not self._run.context.watched
            or (is_new and not turn.awaiting)
        ):
            return NotYet(message, earliest(turn.look_by, successors.next_look(turn.drain.moved_at, now)), remedy)
        awaited, look_by = loop.awaited_topics(turn), turn.look_by
        if self._pulling:
            awaited, look_by = set(self._pulling.topics), earliest(look_by, self._pulling.look_by)
        if self._guidance:
            awaited, look_by = awaited | self._guidance.topics, earliest(look_by, self._guidance.look_by)
        if denials and len(denials) == len(turn.waits):
            return NotYet(message, look_by, remedy, topics={*awaited, topics.of_room(self._run.id)})
        return NotYet(message, earliest(look_by, now + _LOOK_ANYWAY), remedy, topics=awaited)

    def _guide(self, turn: Turn) -> None:
        if self._placer and self._status.keeps_off_queued:
            self._guidance = self._guidance or Guidance(self._lookups, self._run.record, self._placer.guide)
            self._guidance.keep(self._survey.candidates, turn.scene.departures, turn.workloads)

    def _close(self, result: NodeResult, machine: Machine) -> Candidate:
        """Cordons the node, and gives the pods that it has once it is cordoned."""
        run = self._run
        candidate = self._lookups.candidate(result, machine)
        if (node := machine.node) and not machine.is_deleting:
            # In one write, since a second would conflict with the taint that Kubernetes adds for a cordon.
            closed = run.mark(node, markers.cordon, stop_traffic=self._may_stop_traffic(node, candidate.pods))
            machine = replace(machine, node=closed or node)
            if not node["spec"].get("unschedulable"):
                candidate = self._lookups.candidate(result, machine)
        if result.tolerating is None:
            # The release that committed this command did not note them, or the Node has registered anew.
            result.tolerating = [uid_of(pod) for pod in candidate.pods if can_return(pod, run.id)]
        if machine.node and any(uid_of(pod) in result.tolerating and pods.is_tenant(pod) for pod in candidate.pods):
            # Many that tolerate a cordon do not tolerate this, and their successors then go elsewhere.
            run.mark(machine.node, markers.avoid)
        # The wait for pods is over, so any that match are ordinary ones.
        return replace(candidate, machine=machine, awaited=[])

    def _may_stop_traffic(self, node: Node, present: Sequence[Pod]) -> bool:
        """As early as can be, since a load balancer takes a while to let a node go."""
        if self._status.pod_selector or markers.NO_TRAFFIC in labels_of(node):
            return False
        return not any(is_reached_only_through_its_node(self._lookups, pod) for pod in present if pods.is_tenant(pod))

    def _scene(self, blocker: Blocker | None) -> Scene:
        status, survey = self._status, self._survey
        departures = [each for each in survey.departures if not self._is_given_up(each.pod, each.node in survey.dead)]
        moving = [each for each in status.workloads or [] if each.is_moving]
        for candidate in survey.candidates:
            returned = [
                each.pod for each in departures if each.way is Way.RETURNED and each.node == candidate.result.node
            ]
            candidate.result.returned = full_name_of(returned[0]) + and_more(len(returned)) if returned else None
        # One that came back to a dead node never ran, so its workload loses nothing with that node.
        departures = [each for each in departures if not (each.way is Way.RETURNED and each.node in survey.dead)]
        obstacle = f"evicting nothing, because {blocker}" if blocker else None
        for each in survey.candidates:
            # Its pods look as if they were down, and may be running all the same.
            if each.machine.node and not each.machine.is_ready and not each.is_dead:
                obstacle = obstacle or f"{each.result.name} is not Ready; waiting to see whether it is dead"
        short = [each for each in status.workloads or [] if each.has_moved and survey.ready(each) < each.due]
        down = {each.title for each in status.account or [] if each.down_since}
        short += [each for each in status.workloads or [] if each.title in down]
        groups = survey.groups([*(each.workload for each in departures), *moving, *short])
        scene = Scene(departures, groups, obstacle=obstacle, is_held_up=self._is_held_up)
        return self._placed(scene, moving)

    def _is_given_up(self, pod: Pod, is_dead: bool) -> bool:
        patience = self._status.skip_wait_for_delete_timeout or (DEAD_POD_PATIENCE if is_dead else None)
        if patience is None or not is_deleting(pod):
            return False
        return self._now > datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) + patience

    def _is_held_up(self, pod: Pod) -> bool:
        going = going_nodes(self._lookups)
        if self._status.does.comes_back:
            going |= {each.result.node or "" for each in self._survey.candidates}
        return topology.is_held_up_by(pod, going, all_nodes(self._lookups))

    def _placed(self, scene: Scene, moving: Sequence[Workload]) -> Scene:
        """Every pod that has yet to begin must have a place again. One that has begun keeps what it has."""
        proof, survey = self._status.proof, self._survey
        if proof is None:
            return scene
        moving = [each for each in moving if not self._is_only_asking(each, scene)]
        begun = {move.uid for each in moving for move in each.moving or []}
        unplaced = [each for each in moving if not _has_all_placed(each, scene)]
        needs = hardest_first(each for each in survey.needs if each.uid not in begun)
        self._placer = Placer(self._lookups, self._run.record, survey.candidates, needs)
        verdict = self._placer.place(kept={move.uid for each in unplaced for move in each.moving or []})
        if isinstance(verdict, Refusal) and unplaced:
            # Their room is counted twice for a moment.
            proof.refused_at = None
        elif isinstance(verdict, Refusal) and self._now >= verdict.final_at:
            raise NoPlace(verdict.message)
        if verdict:
            return replace(scene, no_room=verdict.message)
        if proof.pulled_at is None:
            if pulling := self._placer.pulling():
                self._pulling = pulling
                return replace(scene, no_room=pulling.message)
            proof.pulled_at = self._now
        return replace(scene, places={each.uid: self._placer.held[each.uid].node or "" for each in needs})

    def _is_only_asking(self, workload: Workload, scene: Scene) -> bool:
        """Its evictions were all denied and no successor has come, so its room can be lost before its pods leave."""
        group, batch = scene.groups[workload.title], {each.uid for each in workload.moving or []}
        denied = set(self._status.drain.denied or ()) if self._status.drain else set()
        if not batch or not batch <= denied & set(map(uid_of, group.active)):
            return False
        return successors.shortfall(workload.model_copy(), group).missing >= len(batch)

    def _decide(self, scene: Scene) -> Turn:
        """A batch may begin only with a share of what all commands together may move of its workload."""
        run, status = self._run, self._status
        nodes = [each.node or "" for each in status.with_role("candidate")]
        drain = status.drain or Drain(began_at=status.committed_at or self._now, moved_at=self._now)
        held_before = {scope: len(share) for scope, share in (status.reservations or {}).items()}
        while True:
            turn = loop.advance(Turn(scene, status, nodes, status.workloads or [], drain, self._now))
            shares = {each.title: _share_of(each) for each in turn.workloads if each.limit}
            if turn.workloads:
                run.keep_shares(MOVES, {each.scope: each for each in shares.values()})
            new = {title: each for title, each in shares.items() if each.scope not in (status.reservations or {})}
            fewer = {title: _fewer(len(each.wanted)) for title, each in new.items() if run.reserve([each])}
            if fewer.items() <= scene.shares.items():
                self._hand_on(held_before)
                return turn
            scene = replace(scene, shares={**scene.shares, **fewer})

    def _hand_on(self, held_before: Mapping[str, int]) -> None:
        """Wakes as many of the commands that wait for a workload as could now move a pod of it."""
        store, held = self._run.context.store, self._status.reservations or {}
        for scope, count in held_before.items():
            if scope.startswith(MOVES) and (freed := count - len(held.get(scope, ()))) > 0:
                title = scope.split("/", 2)[2]
                waiting = (topics.of_shares(title, is_urgent) for is_urgent in (True, False))
                store.wake(set(topics.announce(store, waiting, freed)) - {self._run.id})

    def _note_intent(self, turn: Turn) -> None:
        status = self._status
        idle = (each for each in turn.workloads[MOST_WORKLOADS:] if not each.is_moving and not each.is_owed)
        forgotten = {each.title for each in idle}
        status.workloads = [each for each in turn.workloads if each.title not in forgotten] or None
        status.drain = turn.drain if self._survey.departures or status.drain else None
        accounting.note_down(status, turn.outages, self._now)
        accounting.note_batches(status, turn.batch_seconds)
        status.note_destroyed(loss.what for each in turn.evictions for loss in each.losses)

    def _give_up_room(self, departures: Iterable[Departure]) -> None:
        if self._placer:
            self._placer.release(each.uid for each in departures)


def _has_all_placed(workload: Workload, scene: Scene) -> bool:
    """Whether the successors of its batch have come, and have nodes."""
    return successors.shortfall(workload.model_copy(), scene.groups[workload.title]).is_placed


def _fewer(count: int) -> int:
    """What to try for when so many were refused."""
    return count - 1 if count <= 4 else count // 2


def _share_of(workload: Workload) -> Quota:
    way = Way.SURGE if workload.way == Way.SURGE else Way.EVICT
    blocker = Blocker(reason=Reason.BLOCKED, message=f"another command is moving {workload.title}")
    return Quota(
        f"{MOVES}{way}/{workload.title}", {each.uid: 1 for each in workload.moving or []}, blocker, workload.limit
    )
