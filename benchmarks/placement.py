"""What placement adds to replacing a node: seconds for one with 100 pods, and requests for an empty one."""

import statistics
import time

from benchmarks.support.rig import rig
from orchestrator import Phase
from orchestrator.kube.objects.meta import is_true
from orchestrator.sandbox import sandbox
from orchestrator.sdk.testing.waiting import eventually

ROUNDS = 3
DEPLOYMENTS, REPLICAS = 10, 10
MOST_SECONDS_ADDED = 5


def measure(plane, placement, deployments):
    """Seconds to the commit, and until the node is gone and every pod is Ready again; and the requests sent."""
    with rig(plane) as (fleet, proxy, _, stack):
        fleet.nodes("old")
        apps = [f"app{number}" for number in range(deployments)]
        for app in apps:
            fleet.workload(app, REPLICAS, needs={"cpu": "30m"})
        fleet.nodes("new")
        stack.start()
        # The scheduler's allowance of requests has to fill up again after placing these pods.
        time.sleep(3)
        proxy.requests.clear()

        started = time.monotonic()
        stack.client.submit(id="c", candidates=["old"], replacements=["new-claim"], placement=placement)
        status = stack.finished("c")
        assert status.phase is Phase.SUCCEEDED, status.message
        for app in apps:
            eventually(lambda app=app: sum(is_true(pod, "Ready") for pod in fleet.pods(app)) == REPLICAS)
        seconds = time.monotonic() - started
        eventually(lambda: "finalizers" not in fleet.record("c")["metadata"])
        # How often a pass finds the cache behind, and reads a machine or its record live, depends on timing alone.
        sent = proxy.seen(r"^(?!GET \S*/(nodes|nodeclaims|disruptions)/)(?!.*(leases|watch=))")
        return (status.committed_at - status.submitted_at).total_seconds(), seconds, len(sent)


def main():
    medians = {}
    print(f"{'pods':<6}{'placement':<11}{'to the commit, s':>18}{'to the end, s':>15}{'requests':>10}")
    with sandbox.running() as plane:
        for deployments in (DEPLOYMENTS, 0):
            rounds = [{each: measure(plane, each, deployments) for each in (False, True)} for _ in range(ROUNDS)]
            for placement in (False, True):
                row = [statistics.median(column) for column in zip(*(each[placement] for each in rounds), strict=True)]
                medians[deployments, placement] = commit, end, requests = row
                label = "on" if placement else "off"
                print(f"{deployments * REPLICAS:<6}{label:<11}{commit:>18.2f}{end:>15.2f}{requests:>10}", flush=True)

    def added(deployments, column):
        return medians[deployments, True][column] - medians[deployments, False][column]

    print(f"added to the commit with 100 pods: {added(DEPLOYMENTS, 0):.1f} s (target: under {MOST_SECONDS_ADDED})")
    print(f"added to the end with 100 pods: {added(DEPLOYMENTS, 1):.1f} s (target: under {MOST_SECONDS_ADDED})")
    print(f"requests added for an empty node: {added(0, 2)} (target: 0)")


if __name__ == "__main__":
    main()
