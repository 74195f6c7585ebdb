"""Which pods leave next. Pure decisions.

The scheduler is free to put a successor anywhere, and so on room that another pod needs. Pods whose successors have no
node yet therefore all have their place on the same node, where they fit whichever of them end up there.
"""

from orchestrator.api.disruption.moves import Move, Workload
from orchestrator.controllers.disruption.eviction import limits, successors
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.eviction.successors import Shortfall
from orchestrator.controllers.disruption.eviction.turn import Cause, Turn
from orchestrator.controllers.disruption.placement.topology import hard_spread
from orchestrator.controllers.disruption.pods.pdbs import disruptions_allowed
from orchestrator.controllers.disruption.pods.workloads import Group, kind_of
from orchestrator.kube.client.limits import PARALLEL_WRITES
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import STATEFUL_SET
from orchestrator.kube.objects.meta import is_deleting, name_of, uid_of

_IN_BATCHES = (Way.SURGE, Way.EVICT, Way.PARK, Way.ABANDON)


def begin_batches(this: Turn) -> None:
    known = {each.title: each for each in this.workloads}
    ranks = {uid: position for position, uid in enumerate(this.scene.places)}
    waiting = [each for each in this.present if each.way in _IN_BATCHES and pods.is_active(each.pod)]
    waiting.sort(key=lambda each: (each.turn, ranks.get(each.uid, len(ranks))))
    for title, alike in limits.by_workload(waiting).items():
        assert alike[0].workload
        workload, group = known.get(title, alike[0].workload.model_copy()), this.scene.groups[title]
        if workload.is_moving or len(this.releases) + len(this.evictions) >= PARALLEL_WRITES:
            continue
        if batch := _choose(this, workload, group, alike):
            if title not in known:
                workload.ready = group.ready
                this.workloads.append(workload)
            _begin(this, workload, group, batch)


def _choose(this: Turn, workload: Workload, group: Group, alike: list[Departure]) -> list[Departure]:
    """The workload's next batch, or nothing if it has to wait."""
    title = workload.title
    # An operator may hand over only once its other pods have left.
    first = min(alike, key=lambda each: (each.turn, each.is_held, pods.is_ready(each.pod)))
    is_surge = first.way == Way.SURGE and not workload.cannot_surge
    if this.scene.obstacle or this.scene.no_room or title in this.unready or _follows(this, first):
        return []
    if not is_surge and not this.is_turn_of(first):
        return []
    most = _most_surged(this, workload, group, first) if is_surge else _most_evicted(this, workload, group, first)
    if title in this.scene.busy:
        this.queue(workload)
        return []
    place = this.scene.places.get(first.uid)
    if place and not (this.exposed if is_surge else this.unsettled) <= {place}:
        return []
    fellows = (each for each in alike if (each.way, each.pdbs, each.turn) == (first.way, first.pdbs, first.turn))
    return [each for each in fellows if this.scene.places.get(each.uid) == place][
        : min(most, this.scene.shares.get(title, most))
    ]


def _most_surged(this: Turn, workload: Workload, group: Group, first: Departure) -> int:
    if (room := first.allowance - len(group.released)) < 1:
        this.queue(workload)
        return 0
    if len(group.active) < (group.wanted or 0):
        # The pods that it lacks would pass for successors.
        this.wait(Cause.HELD, successors.describe(workload, group, Shortfall(1, [])))
        return 0
    # It may have to go before its successor has a place.
    return 1 if hard_spread(first.pod) else room


def _most_evicted(this: Turn, workload: Workload, group: Group, first: Departure) -> int:
    if first.pdbs:
        # A budget that allows nothing is asked all the same. One that allows all still leaves a pod up.
        return max(1, min(disruptions_allowed(first.pdbs[0]), group.ready - 1))
    return int(this.can_spare(workload, group, first))


def _follows(this: Turn, departure: Departure) -> bool:
    """Whether it must be near a pod of another workload that has no settled place yet."""
    if not departure.leaders:
        return False
    ahead = {each.title for each in this.workloads if each.is_moving}
    for each in this.present:
        if each.turn <= departure.turn and departure.title not in each.leaders and each.title:
            ahead.add(each.title)
        elif each.turn > departure.turn and each.title:
            ahead.discard(each.title)
    return bool(departure.leaders & ahead)


def _begin(this: Turn, workload: Workload, group: Group, batch: list[Departure]) -> None:
    first = batch[0]
    workload.moving = [
        Move(pod=name_of(each.pod), uid=each.uid, node=each.node, place=this.scene.places.get(each.uid))
        for each in batch
    ]
    workload.way = Way.EVICT if first.way == Way.SURGE and workload.cannot_surge else first.way
    if kind_of(workload) is STATEFUL_SET:
        workload.members = [each.pod for each in workload.moving]
    else:
        workload.expected, workload.wanted = len(group.active), group.wanted
        workload.excused = [uid_of(pod) for pod in group.active if not pods.is_ready(pod)] or None
    this.drain.moved_at = workload.began_at = this.now
    if workload.way == Way.SURGE:
        workload.limit = first.allowance
        this.release(workload, batch)
    else:
        workload.limit = None if first.pdbs else 1
        this.ask(workload, group, batch)


def evict_the_rest(this: Turn) -> None:
    """The pods that have no successor to wait for."""
    for each in this.scene.departures:
        if each.way not in (Way.DOWN, Way.DROP) or is_deleting(each.pod):
            continue
        if len(this.evictions) >= PARALLEL_WRITES or this.scene.obstacle:
            return
        if not each.holds_node:
            this.evictions.append(each)
        elif not this.scene.no_room and (each.way == Way.DOWN or this.is_turn_of(each)):
            this.evict([each])
