"""Replays each scenario once for each of its writes and each way for that write to go wrong."""

import json
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import NamedTuple

from orchestrator import controllers, processes
from orchestrator.engine import presence, store
from orchestrator.sdk.testing.redis_server import RedisServer
from orchestrator.sdk.testing.waiting import eventually
from tests.faults import checker, scenarios, workloads
from tests.support.servers.proxy import Proxy
from tests.support.stack import Stack

WAYS = ("dies", "is unanswered", "stalls")
PATIENCE_SECONDS = 150


class Point(NamedTuple):
    scenario: type
    # A label and which of the writes with it. None for a run without a fault.
    write: list | None = None
    way: str = ""

    def __str__(self):
        return f"{self.scenario.__name__} {self.way} at {self.write}"


def start_saboteur(stack, *role, **env):
    return stack.spawn(*role, module="tests.faults.saboteur", env=env)


@contextmanager
def bench(folder, patch_out="", webhook=False):
    """A new cluster with all five controllers. Only the watcher goes through the proxy."""
    with ExitStack() as cleanup:
        plane = cleanup.enter_context(scenarios.cluster())
        proxy, redis_server = Proxy(plane, folder), RedisServer(folder / "redis")
        stack = Stack(proxy.kubeconfig, redis_server, folder)
        for undo in (proxy.close, redis_server.kill, stack.close):
            cleanup.callback(undo)
        stack.env["ORCHESTRATOR_CONTROLLERS"] = ",".join(controllers.NAMES)
        # A stalled pass keeps its thread.
        env = {"KUBECONFIG": str(plane.kubeconfig), "ORCHESTRATOR_CONCURRENCY": "128"}
        stack.workers = [start_saboteur(stack, WRAP_TRANSPORTS="yes", PATCH_OUT=patch_out, **env) for _ in range(2)]
        stack.watcher = stack.spawn("watcher")
        stack.await_serving(2)
        if webhook:
            port = str(processes.free_ports(1)[0])
            stack.workers += [
                start_saboteur(stack, "webhook", WRAP_TRANSPORTS="yes", ORCHESTRATOR_WEBHOOK_PORT=port, **env)
            ]
            eventually(lambda: presence.live_workers(stack.redis, "spread-webhook"))
        site = scenarios.Site(plane.api, stack.client)
        cleanup.callback(site.witness.close)
        yield Bench(site, stack, proxy, store.connect(redis_server.url.removesuffix("0") + "1"))


class Bench:
    def __init__(self, site, stack, proxy, notes):
        self.site, self.stack, self._proxy, self._notes = site, stack, proxy, notes
        self._numbers, self.runs, self.wrong = count(), {}, []

    def points(self, scenario):
        """From one run without a fault."""
        (run,) = self.play([Point(scenario)])
        found = []
        for label, nth in self._writes(run):
            # A client repeats an unanswered Redis call by itself. A request to the cluster can be held for long.
            ways = (*WAYS, "stalls to the end" if " " in label else "is repeated")
            found += [Point(scenario, [label, nth], way) for way in ways]
        return found

    def writes_of_every_run(self):
        """The others come only with some timings, as a tenth look at a machine that is slow to start does."""
        first, *others = map(self._writes, self.runs)
        return [write for write in first if all(write in each for each in others)]

    def _writes(self, run):
        counts = sorted(self._notes.hgetall(f"writes:{run}").items())
        return [[label, nth + 1] for label, times in counts for nth in range(int(times))]

    def play(self, points, patience=PATIENCE_SECONDS):
        """All at once. Returns the names of their runs."""
        runs = {f"x{next(self._numbers):04}": point for point in points}
        self.runs |= runs
        going = [point.scenario(self.site, run) for run, point in runs.items()]
        for scenario in going:
            point = runs[scenario.name]
            self._notes.hset(
                "plans", scenario.name, json.dumps({"scope": scenario.scope, "write": point.write, "way": point.way})
            )
            scenario.prepare()
        for scenario in going:
            eventually(scenario.is_prepared, PATIENCE_SECONDS)
            scenario.start()
        deadline = time.monotonic() + patience
        while going and time.monotonic() < deadline:
            for scenario in list(going):
                if (outcome := scenario.outcome()) is not None:
                    # Many at once take long, so only a pause in their ending shows that the rest are stuck.
                    deadline = time.monotonic() + patience
                    going.remove(scenario)
                    self._notes.sadd("ended", scenario.name)
                    if outcome != scenario.expected:
                        self.wrong.append(f"outcome: {scenario.name} ended as {outcome}")
            time.sleep(0.2)
        self.wrong += [f"unfinished: {scenario.name} never ended" for scenario in going]
        self._notes.sadd("ended", *runs)
        eventually(lambda: "under way" not in self._notes.hvals("struck"), PATIENCE_SECONDS)
        return list(runs)

    def missed(self, runs):
        """The faults that did not strike, since their runs never came to that write."""
        return [self.runs[run] for run in runs if not self._notes.hexists("struck", run)]

    @contextmanager
    def bad_watches(self, random):
        """Events come late, or not at all until the watch is told that its place has expired."""
        stopping = threading.Event()

        def disturb():
            while not stopping.wait(random.uniform(0.1, 1)):
                kind = random.choice(["", *sorted(kind.plural for kind in self.site.witness.kinds.values())])
                self._proxy.hold_watches(kind, random.uniform(0.5, 3), expire=random.random() < 0.5)

        threading.Thread(target=disturb, daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def violations(self, patience=60):
        """Each with the faults of the runs that it names."""

        def is_late(revision):
            point = next((each for run, each in self.runs.items() if checker.name(revision.obj).startswith(run)), None)
            return bool(
                point
                and point.way.startswith("stalls")
                and point.write[0] == f"POST {self.site.witness.kinds[revision.kind].plural}"
            )

        found = [*self.wrong, *settled(lambda: checker.violations(self.site.witness.history(), is_late), patience)]
        found += settled(lambda: workloads.violations(self.site.witness.history()), patience)
        found += settled(lambda: checker.still_held(self.stack.redis), patience)
        found += [
            f"crash: process {each.pid} exited"
            for each in (self.stack.watcher, *self.stack.workers)
            if each.poll() is not None
        ]
        found += [f"error: {line:.2000}" for line in self.stack.log().splitlines() if "Traceback" in line][:5]
        return [each + "".join(f" [{point}]" for run, point in self.runs.items() if run in each) for each in found]


def settled(find, patience):
    """Cleaning up may still be under way, so what is left over counts only once it has stayed."""
    deadline = time.monotonic() + patience
    while True:
        found = list(find())
        if time.monotonic() > deadline or not any(
            each.startswith(("leak", "unfinished", "redis", "unowned")) for each in found
        ):
            return found
        time.sleep(1)
