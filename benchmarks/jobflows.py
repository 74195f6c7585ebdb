"""How the CPU that a flow costs grows with its steps, and what an idle one costs."""

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.support.rig import ROUNDS, cpu_seconds, rig
from orchestrator.controllers.jobflow.controller import definitions
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.kube.install import crds
from orchestrator.kube.objects.meta import name_of
from orchestrator.sandbox import sandbox
from orchestrator.sdk.testing.waiting import eventually
from tests.support.history import History
from tests.support.manifests.flows import flow, template
from tests.support.space import Space

IDLE_SECONDS = 20
SHAPES = {
    "chain": lambda n: [f"s{n - 1}"] if n else [],
    "layers of 10": lambda n: [f"s{m}" for m in (n - 10, n // 10 * 10 - 10)] if n >= 10 else [],
    "no dependencies": lambda n: [],
}


class Volcano(History):
    """Takes each new Job through its phases at once, and runs no pod."""

    def __init__(self, api):
        self._api, self._pool = api, ThreadPoolExecutor(4)
        self.paused = threading.Event()
        super().__init__(api, VOLCANO_JOB)

    def apply(self, changes, version):
        for job, deleted in changes:
            if not deleted and "status" not in job and not self.paused.is_set():
                self._pool.submit(self._run, job)

    def _run(self, job):
        for phase in ("Pending", "Running", "Completed"):
            job = self._api.set_status(VOLCANO_JOB, job, {"state": {"phase": phase}})


def run(space, name, shape, steps):
    made = space.create(JOB_FLOW, flow({f"s{n}": shape(n) for n in range(steps)}, name=name))
    eventually(lambda: time.sleep(0.2) or space.events(made, "Succeeded"), timeout=600)
    return name_of(made)


def main():
    jobs = crds.definition(VOLCANO_JOB, crds.ANYTHING, crds.ANYTHING, {})
    with sandbox.running(other_crds=[*definitions(), jobs]) as plane, rig(plane) as (fleet, proxy, redis_server, stack):
        space, volcano, rows = Space(fleet), Volcano(plane.api), []
        for n in range(500):
            space.create(JOB_TEMPLATE, template(f"s{n}"))
        stack.serve("jobflow")
        ours = [stack.watcher, *stack.workers, redis_server.process]

        def settle():
            eventually(lambda: not stack.redis.hlen("orchestrator:v1:jobflow:ledger"), timeout=600)

        for label, shape in SHAPES.items():
            costs = {50: [], 500: []}
            for number, steps in enumerate([50, 500] * ROUNDS):
                settle()
                before = cpu_seconds(ours)
                name = run(space, f"{label[0]}{number}", shape, steps)
                settle()
                costs[steps].append(cpu_seconds(ours) - before)
                space.delete(JOB_FLOW, name)
                eventually(lambda: not space.items(VOLCANO_JOB), timeout=600)
            rows.append((label, *map(statistics.median, costs.values())))

        volcano.paused.set()
        space.create(JOB_FLOW, flow({f"s{n}": SHAPES["chain"](n) for n in range(500)}, name="idle"))
        eventually(lambda: space.get(JOB_FLOW, "idle").get("status", {}).get("unKnowJobs"))
        settle()
        before = len(proxy.requests)
        time.sleep(IDLE_SECONDS)
        idle = [line for line in proxy.requests[before:] if "watch=true" not in line and "/leases" not in line]
        volcano.watch.stop()

    print(f"{'flow':<18}{'CPU s, 50':>10}{'500':>8}{'ratio':>7}")
    for label, small, large in rows:
        print(f"{label:<18}{small:>10.2f}{large:>8.2f}{large / small:>7.1f}")
    print(f"requests for an idle flow in {IDLE_SECONDS} s, besides watches and the Lease: {len(idle)}")


if __name__ == "__main__":
    main()
