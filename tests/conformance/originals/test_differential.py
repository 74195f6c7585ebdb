"""The same scenarios under an original and under our controller, and a switch between the two in mid-flight."""

import json
import os
import time
from collections import Counter
from itertools import chain
from pathlib import Path

import pytest

from tests.conformance.originals.differential import AT_ONCE, Replay, each_of

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(3600)]

SCENARIOS = int(os.environ.get("ORIGINALS_SCENARIOS", 200))
# How long nothing must change for an original to count as having finished. A difference is tried again with the next.
QUIET_SECONDS = (2, 5)
# Longer than any wait of ours.
PATIENCE_SECONDS = 8


def test_every_difference_from_the_original_is_deliberate(contest, report):
    arena, deliberate = contest.arena, {}
    seeds = left = [*(f"example-{n}" for n in range(len(arena.game.examples()))), *range(SCENARIOS)]
    traces, unexplained, compared, repeated = {}, {}, {}, 0
    for quiet in QUIET_SECONDS:
        if not left:
            break
        repeated += len(left) * (left is not seeds)
        with contest.theirs():
            traces |= arena.record(left, quiet)
        with contest.ours():
            found = arena.replay({seed: traces[seed] for seed in left}, PATIENCE_SECONDS, quiet)
        compared |= {seed: len(found[seed].steps if seed in found else traces[seed]) for seed in left}
        deliberate |= {
            seed: words for seed, each in found.items() if (words := each.explanations(arena.game.DELIBERATE))
        }
        unexplained = {seed: each for seed, each in found.items() if seed not in deliberate}
        left = list(unexplained)

    if folder := os.environ.get("ORIGINALS_TRACES"):
        Path(folder, f"{contest.name}.json").write_text(json.dumps(traces))
    agreed, steps = len(seeds) - len(deliberate) - len(unexplained), sum(map(len, traces.values()))
    report(f"{contest.name}: {len(seeds)} scenarios, {agreed} agree, {repeated} were run twice")
    report(f"  {sum(compared.values())} of {steps} steps were compared")
    for words, count in Counter(chain(*deliberate.values())).most_common():
        report(f"  {count}: {words}")
    assert not unexplained, "\n".join(f"seed {seed}, {each}" for seed, each in unexplained.items())


def test_work_goes_on_unharmed_across_a_switch_and_the_switch_back(contest, report):
    """Each switch comes right after a step, which the controller that is stopped has had no time to finish."""

    def take_steps(count):
        for _ in range(count):
            each_of(replays, lambda each: (each.act(), each.check(PATIENCE_SECONDS)))

    def hand_over():
        each_of(replays, Replay.act)

    def take_over():
        for each in replays:
            each.play.view.changed_at = time.monotonic()
        each_of(replays, lambda each: each.check(40, QUIET_SECONDS[0]))

    arena = contest.arena
    with contest.theirs():
        traces = arena.record(range(1000, 1000 + 3 * AT_ONCE), QUIET_SECONDS[0])
    traces = {seed: each for seed, each in traces.items() if len(each) >= 6}
    with contest.ours():
        differing = arena.replay(traces, PATIENCE_SECONDS)
    replays = [Replay(arena.new_play(), each) for seed, each in traces.items() if seed not in differing]
    assert len(replays) >= 5

    with contest.theirs():
        take_steps(2)
        hand_over()
    with contest.ours() as stack:
        take_over()
        advice = stack.cli("doctor").stdout
        take_steps(1)
        hand_over()
    with contest.theirs():
        take_over()
        differences = each_of(replays, lambda each: each.finish(PATIENCE_SECONDS, QUIET_SECONDS[0]))
        each_of(replays, lambda each: each.play.space.wipe())

    report(f"{contest.name}: {len(replays)} scenarios switched over and back")
    assert not any(differences), "\n".join(map(str, filter(None, differences)))
    assert "wrote the status of" in advice
