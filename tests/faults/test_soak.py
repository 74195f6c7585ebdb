"""Mixed load on all five controllers, while everything is broken in turn. `make soak` runs it."""

import json
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest

from orchestrator.controllers.jobflow.kinds import JOB_TEMPLATE
from orchestrator.kube.objects.kinds import DEPLOYMENT
from tests.faults import checker, scenarios, workloads
from tests.faults.breakage import Breakage
from tests.faults.crashes import settled
from tests.faults.load import Load

COMMANDS = int(os.environ.get("SOAK_COMMANDS", 1000))
COMMANDS_PER_FAULT = 10
STALLED_SECONDS = 180


@pytest.mark.thorough
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("seed", os.environ.get("SOAK_SEEDS", "1 2 3").split())
def test_nothing_is_lost_under_load_and_faults(seed, tmp_path, report):
    with scenarios.cluster() as plane, closing(Breakage(plane, tmp_path, Random(f"faults {seed}"))) as breakage:
        site = scenarios.Site(plane.api, breakage.stack.client, str(scenarios.SOAK_BUDGET))
        load, struck, began = Load(site, breakage, Random(f"load {seed}")), Counter(), time.monotonic()
        schedule = breakage.faults() * (COMMANDS // COMMANDS_PER_FAULT // len(breakage.faults()))
        Random(seed).shuffle(schedule)
        moved, progress = began, 0

        def strike(fault):
            fault(site.witness)
            struck[fault.__name__] += 1

        with ThreadPoolExecutor(1) as saboteur:
            striking = saboteur.submit(bool)
            while time.monotonic() - moved < STALLED_SECONDS:
                load.follow()
                admitted = load.tally["admitted"]
                if striking.done() and schedule and admitted >= struck.total() * COMMANDS_PER_FAULT:
                    striking.result()
                    striking = saboteur.submit(strike, schedule.pop())
                if schedule or admitted < COMMANDS or not striking.done():
                    load.add()
                elif load.is_idle():
                    break
                if admitted > progress:
                    moved, progress = time.monotonic(), admitted
                time.sleep(0.1)
            striking.result()

        def is_late(revision):
            return any(revision.number in each for each in breakage.thaws)

        found = [*load.wrong, *(f"unfinished: {each} never ended" for each in load.unfinished())]
        found += settled(lambda: checker.violations(site.witness.history(), is_late), 60)
        history = site.witness.history()
        found += workloads.violations(history)
        (tmp_path / "history.json").write_text(json.dumps(history))
        for kind in (
            DEPLOYMENT,
            JOB_TEMPLATE,
            *map(
                site.witness.kinds.get,
                ("WorkloadSpread", "Workflow", "JobFlow", "Framework", "NodePolicy", "NodeRollout"),
            ),
        ):
            path = kind.path(namespace=None if kind.name.startswith("Node") else "default")
            site.api.open("DELETE", path, timeout=300).read()
        found += settled(lambda: checker.redis_leaks(breakage.stack.redis, site.witness), 120)
        found += [f"crash: process {pid} exited" for pid in breakage.crashed()]
        site.witness.close()

    minutes = (time.monotonic() - began) / 60
    report(f"seed {seed}: {struck.total()} faults, {dict(load.tally)}, {len(history)} revisions, {minutes:.0f} min")
    assert not found, "\n".join(found)
    assert load.tally["admitted"] >= COMMANDS and not schedule
