"""Plays a rollout out, to find its duration and a good order. Pure decisions.

A node needs a slot from its start to its end. Meanwhile, each pod that moves needs one of its workload's lanes.
"""

import heapq
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

# The order is chosen among so many nodes at a time, to keep its cost linear.
_LOOKAHEAD = 32
# For a smaller gain, the oldest nodes go first.
_WORTH_REORDERING = 0.98


@dataclass(frozen=True)
class Lanes:
    """Of one workload: how many pods may move at once, how many of one node's, and how long each takes."""

    count: int
    batch: int
    seconds: float


@dataclass(frozen=True)
class Job:
    """One node's work, in seconds."""

    name: str
    lead: float
    tail: float
    # By the title of their workload.
    pods: Mapping[str, int] = field(default_factory=dict)
    # It shares no time with a job of another group.
    group: str | None = None
    # It goes after all others, and alone.
    is_last: bool = False
    # If it is under way: how long ago it began.
    age: float | None = None


@dataclass(frozen=True)
class Terms:
    parallel: int
    # So many go first, and then nothing for `soak`.
    canaries: int = 0
    soak: float = 0
    # A slot stays taken for this long after its node is done.
    settle: float = 0


@dataclass(frozen=True)
class Schedule:
    order: list[str]
    seconds: float
    # The sum of all jobs' times.
    node_seconds: float


def play(jobs: Sequence[Job], lanes: Mapping[str, Lanes], terms: Terms) -> Schedule:
    """In this order."""
    return _Play(lanes, terms).run(jobs, lookahead=1)


def best(jobs: Sequence[Job], lanes: Mapping[str, Lanes], terms: Terms) -> Schedule:
    """Reorders nodes within their group, so that those that compete for a workload are not under way together."""
    jobs = sorted(jobs, key=lambda job: job.is_last)
    given = play(jobs, lanes, terms)
    if not 1 < terms.parallel < len(jobs):
        return given
    left = Counter[str]()
    for job in jobs:
        left.update(job.pods)
    groups = {group: rank for rank, group in enumerate(dict.fromkeys(job.group for job in jobs))}

    def urgency(job: Job) -> tuple[bool, int, float]:
        """The workloads that take longest in all must begin early, or they are left to compete at the end."""
        times = (left[title] * lanes[title].seconds / lanes[title].count for title in job.pods)
        return job.is_last, groups[job.group], -max(times, default=0)

    canaries, rest = jobs[: terms.canaries], jobs[terms.canaries :]
    tried = (_Play(lanes, terms).run([*canaries, *each], _LOOKAHEAD) for each in (rest, sorted(rest, key=urgency)))
    chosen = min(tried, key=lambda each: each.seconds)
    return chosen if chosen.seconds < given.seconds * _WORTH_REORDERING else given


def moving_alone(job: Job, lanes: Mapping[str, Lanes]) -> float:
    """How long its pods take to move if no other node competes."""
    return max((-(-count // lanes[title].batch) * lanes[title].seconds for title, count in job.pods.items()), default=0)


class _Play:
    def __init__(self, lanes: Mapping[str, Lanes], terms: Terms) -> None:
        self._lanes, self._terms = lanes, terms
        # For each workload, when each of its lanes that has been used is free again, the earliest first.
        self._busy: dict[str, list[float]] = {}
        self._order: list[str] = []
        self._node_seconds = 0.0

    def run(self, jobs: Sequence[Job], lookahead: int) -> Schedule:
        terms = self._terms
        now = self._phase(jobs[: terms.canaries], 0, terms.parallel, 1) + terms.soak
        for (is_last, _), alike in groupby(jobs[terms.canaries :], lambda job: (job.is_last, job.group)):
            now = self._phase(alike, now, 1 if is_last else terms.parallel, lookahead)
        return Schedule(self._order, now, self._node_seconds)

    def _phase(self, jobs: Iterable[Job], now: float, parallel: int, lookahead: int) -> float:
        """Returns when the last has ended."""
        queue, slots = list(jobs), list[float]()
        while queue:
            is_waiting = queue[0].age is None
            while is_waiting and len(slots) >= parallel:
                now = max(now, heapq.heappop(slots))
            job = queue.pop(self._choose(queue[:lookahead], now))
            began = now if job.age is None else -job.age
            ready = began + job.lead
            moved = max((self._move(title, count, ready) for title, count in job.pods.items()), default=ready)
            ended = max(now, moved + job.tail)
            self._order.append(job.name)
            self._node_seconds += ended - began
            heapq.heappush(slots, ended + self._terms.settle)
        return max(slots, default=now)

    def _choose(self, jobs: Sequence[Job], now: float) -> int:
        """The first that would wait least."""
        least, chosen = float("inf"), 0
        for position, job in enumerate(jobs if len(jobs) > 1 else ()):
            ready, together = now + job.lead, 0.0
            for title, count in job.pods.items():
                together = max(
                    together, _moved(list(self._busy.get(title, ())), self._lanes[title], count, ready) - ready
                )
            if (wait := together - moving_alone(job, self._lanes)) < least:
                least, chosen = wait, position
            if least < 1e-6:
                break
        return chosen

    def _move(self, title: str, count: int, ready: float) -> float:
        busy = self._busy[title] = [each for each in self._busy.get(title, ()) if each > ready]
        return _moved(busy, self._lanes[title], count, ready)


def _moved(busy: list[float], lanes: Lanes, count: int, ready: float) -> float:
    """When so many pods of one node have moved, batch after batch. Their lanes are added to `busy`."""
    while count:
        if len(busy) >= lanes.count:
            ready = max(ready, busy[-lanes.count])
        while busy and busy[0] <= ready:
            del busy[0]
        size = min(count, lanes.batch, lanes.count - len(busy))
        ready, count = ready + lanes.seconds, count - size
        for _ in range(size):
            insort(busy, ready)
    return ready
