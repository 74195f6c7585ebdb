"""The same scenarios under an original and under our controller, and a switch between the two in mid-flight."""

import json
import os
import time
from collections import Counter
from itertools import chain
from pathlib import Path

import pytest

from tests.conformance.originals.differential import Replay, each_of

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
            found = arena.replay({seed: traces[seed] for seed in left}, PATIENCE_SECONDS, quiet, left is not seeds)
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


def agreed_traces(contest, seeds, least_steps):
    """Each as far as both controllers do the same in it."""
    with contest.theirs():
        traces = contest.arena.record(seeds, QUIET_SECONDS[0])
    traces = {seed: each for seed, each in traces.items() if len(each) >= least_steps}
    with contest.ours():
        for seed, difference in contest.arena.replay(traces, PATIENCE_SECONDS).items():
            traces[seed] = traces[seed][: len(difference.steps) - 1]
    return [each for each in traces.values() if len(each) >= least_steps]


def test_work_goes_on_unharmed_across_a_switch_and_the_switch_back(contest, report):
    """Each switch comes right after a step, which the controller that is stopped has had no time to finish."""

    def take_step():
        each_of(replays, lambda each: (each.act(), each.check(PATIENCE_SECONDS)))

    def hand_over():
        if game.INTERRUPTED is None:
            take_step()
        else:
            each_of(replays, Replay.act)

    def take_over():
        for each in replays:
            each.play.view.changed_at = time.monotonic()
        each_of(replays, lambda each: each.check(40, QUIET_SECONDS[0]))

    def is_excused(difference):
        """Where an original is subject to a race, it can also differ from its own recording."""
        mirrored = difference._replace(theirs=difference.ours, ours=difference.theirs)
        return any(each.explanations(game.DELIBERATE) for each in (difference, mirrored))

    game = contest.arena.game
    replays = [Replay(contest.arena.new_play(), each) for each in agreed_traces(contest, range(1000, 1036), 4)]

    with contest.theirs():
        take_step()
        hand_over()
    with contest.ours() as stack:
        take_over()
        cut_short = [
            each for each in replays if each.difference and each.difference.explanations(game.INTERRUPTED or ())
        ]
        advice = stack.cli("doctor").stdout
        take_step()
        hand_over()
    with contest.theirs():
        take_over()
        each_of(replays, lambda each: each.finish(3 * PATIENCE_SECONDS, QUIET_SECONDS[0], is_unhurried=True))
        each_of(replays, lambda each: each.play.space.wipe())

    differences = [each.difference for each in replays if each.difference and each not in cut_short]
    unharmed = len(replays) - len(cut_short) - len(differences)
    report(f"{contest.name}: of {len(replays)} scenarios, {unharmed} were the same after a switch over and back")
    report(f"  {len(cut_short)} made again what the original had not recorded, {len(differences)} differed otherwise")
    assert all(map(is_excused, differences)), "\n".join(str(each) for each in differences if not is_excused(each))
    assert unharmed >= 5
    assert "wrote the status of" in advice
