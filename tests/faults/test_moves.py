"""Each way for a move to end, without a fault and with one. `make soak` tries every crash point."""

from itertools import cycle
from random import Random

import pytest

from tests.faults import crashes, scenarios


@pytest.mark.timeout(600)
def test_sample_of_crash_points_in_moves_hurts_no_workload(tmp_path):
    random, ways = Random(1), cycle(crashes.WAYS)
    with crashes.bench(tmp_path) as bench:
        # The writes to pods are those of the move itself.
        points = [each for each in bench.points(scenarios.MOVES) if "pods" in each.write[0]]
        assert bench.wrong == []
        sample = [
            random.choice([each for each in points if (each.scenario, each.way) == (scenario, way)])
            for scenario, way in zip(scenarios.MOVES, ways, strict=False)
        ]
        missed = bench.missed(bench.play(sample))

        assert bench.violations() == []
        assert len(missed) < len(sample) / 2
