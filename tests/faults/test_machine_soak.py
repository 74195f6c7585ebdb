"""Real workers replace machines at every provider, while their calls arrive late or twice. `make soak` runs it."""

import json
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from random import Random

import pytest

from orchestrator.engine import store
from orchestrator.engine.work_queue import LEASE_SECONDS
from orchestrator.sandbox.providers import sites
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import KarpenterSite
from tests.faults import late_calls
from tests.faults.census import Census
from tests.faults.crashes import start_saboteur
from tests.faults.rounds import Rounds

SECONDS = int(os.environ.get("SOAK_SECONDS", 300))
WORKERS = 3
KILL_EVERY_SECONDS = 60


class Workers:
    def __init__(self, stack, notes, seed):
        self._stack, self._notes, self._seed, self.killed = stack, notes, seed, 0
        self.running = [self._start(number) for number in range(WORKERS)]
        self._killed_at = time.monotonic()

    def disturb(self):
        """Thaws one that has frozen once others have taken its work, and now and then kills the oldest."""
        if pid := self._notes.get(late_calls.FROZEN):
            time.sleep(2 * LEASE_SECONDS)
            for worker in (each for each in self.running if each.pid == int(pid)):
                worker.send_signal(signal.SIGCONT)
            self._notes.delete(late_calls.FROZEN)
        elif time.monotonic() > self._killed_at + KILL_EVERY_SECONDS and self._notes.exists(late_calls.IS_ON):
            worker = self.running.pop(0)
            assert worker.poll() is None, f"process {worker.pid} had exited by itself"
            worker.kill()
            self.running.append(self._start(WORKERS + self.killed))
            self.killed, self._killed_at = self.killed + 1, time.monotonic()

    def _start(self, number):
        return start_saboteur(self._stack, LATE_CALLS=f"{self._seed} {number}")


@pytest.mark.thorough
@pytest.mark.timeout(SECONDS + 900)
@pytest.mark.parametrize("seed", os.environ.get("SOAK_SEEDS", "1").split())
def test_no_machine_is_leaked_or_wrongly_ended_while_calls_arrive_late(
    seed, plane, fleet, stack, redis_server, tmp_path, report
):
    with ExitStack() as cleanup:
        every = {name: cleanup.enter_context(sites.running(plane, name)) for name in sites.NAMES}
        every["karpenter"] = KarpenterSite(fleet)
        census = cleanup.enter_context(closing(Census(fleet.api)))
        groups = [Rounds(name, site, fleet, census, Random(f"{seed} {name}")) for name, site in every.items()]
        for site in every.values():
            stack.env |= site.env
        stack.env["ORCHESTRATOR_CONTROLLERS"] = "disruption"
        notes = store.connect(redis_server.url.removesuffix("0") + "1")
        stack.spawn("watcher")
        workers = Workers(stack, notes, seed)
        stack.await_serving(WORKERS)

        notes.set(late_calls.IS_ON, "yes", ex=SECONDS)
        with ThreadPoolExecutor(len(groups), "group") as pool:
            playing = [pool.submit(each.play, stack, time.monotonic() + SECONDS) for each in groups]
            while wait(playing, timeout=0.5).not_done or notes.exists(late_calls.FROZEN):
                workers.disturb()
        last = max(map(float, notes.lrange(late_calls.ARRIVALS, 0, -1)), default=0)
        # With time for the provider to act on it.
        eventually(lambda: time.time() > last + 3)
        found = []
        for group, played in zip(groups, playing, strict=True):
            found += [f"error: {played.exception()!r}"] if played.exception() else played.result() or group.count()
        found += [f"error: {line:.2000}" for line in stack.log().splitlines() if "Traceback" in line][:5]
        (tmp_path / "history.json").write_text(json.dumps(census.witness.history()))
        struck = notes.hgetall(late_calls.STRUCK)
        report(f"seed {seed}: calls {struck}, {workers.killed} workers killed")
        for group in groups:
            report(f"{group.provider}: {dict(group.tally)}, {group.launched()} machines")

    assert not found, "\n".join(found)
    assert struck.keys() >= {"held", "repeated"} and sum((each.tally for each in groups), Counter())["Succeeded"]
