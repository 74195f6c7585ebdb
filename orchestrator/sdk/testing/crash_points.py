"""Replays a scenario once for each of its writes to the cluster, and each way for that write to go wrong."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import NamedTuple

from orchestrator.kube.objects.kinds import EVENT, Kind
from orchestrator.sdk.testing.harness import Harness
from orchestrator.sdk.testing.link import CrashPoint, Way

# For the cluster's garbage collector, once the scenario is over.
_TIDYING_SECONDS = 30

Scenario = Callable[[Harness], object]


class Coverage(NamedTuple):
    struck: list[CrashPoint]
    # Those whose run never came to that write, as happens where timing decides how many there are.
    missed: list[CrashPoint]


def check(
    new_harness: Callable[[], Harness],
    scenario: Scenario,
    ways: Collection[Way] = tuple(Way),
    may_repeat: Collection[Kind] = (),
) -> Coverage:
    """Raises AssertionError at the first crash point that changes how the scenario ends.

    The scenario must pass and return the same as without a fault. Its passes must create as many objects of each
    kind, apart from Events and the kinds that they `may_repeat`, and as many of each watched kind must be left.
    """
    uncounted = {each.plural for each in (EVENT, *may_repeat)}
    with closing(new_harness()) as harness:
        expected = scenario(harness)
        harness.settle()
        writes, created, left = harness.link.writes, _created(harness, uncounted), _left(harness)
    assert writes, "the scenario made no pass write anything"
    coverage = Coverage([], [])
    for point in (CrashPoint(way, write, n + 1) for write in writes for n in range(writes[write]) for way in ways):
        with closing(new_harness()) as harness:
            harness.link.crash_point = point
            try:
                _replay(harness, scenario, expected, left)
                assert (found := _created(harness, uncounted)) == created, f"it created {found}, and not {created}"
            except Exception as error:
                raise AssertionError(f"when {point}: {error}") from error
            (coverage.struck if harness.link.has_struck else coverage.missed).append(point)
    return coverage


def _replay(harness: Harness, scenario: Scenario, expected: object, left: dict[str, int]) -> None:
    result = scenario(harness)
    assert result == expected, f"the scenario returned {result!r}, and not {expected!r}"
    if harness.link.late_write:
        harness.link.late_write().drain_conn()
    with suppress(AssertionError):
        harness.until(lambda: _left(harness) == left, _TIDYING_SECONDS)
    harness.settle()
    assert _left(harness) == left, f"it left {_left(harness)}, and not {left}"


def _created(harness: Harness, uncounted: Collection[str]) -> dict[str, int]:
    return {resource: count for resource, count in harness.link.created.items() if count and resource not in uncounted}


def _left(harness: Harness) -> dict[str, int]:
    kinds = (watch.kind for watch in harness.controller.watches if harness.api.serves(watch.kind))
    return dict(
        Counter(
            kind.plural for kind in kinds for obj in harness.items(kind) if "deletionTimestamp" not in obj["metadata"]
        )
    )
