"""What drains that PodDisruptionBudgets block ask of the API server, and whether they slow down one that is free."""

import statistics
import time

from benchmarks.support.rig import rig, verdict
from orchestrator import Phase
from orchestrator.sandbox import sandbox

DRAINS = 15
WINDOW_SECONDS = 60


def count_requests(proxy, blocked):
    # The last passes may still be under way.
    time.sleep(2)
    proxy.requests.clear()
    time.sleep(WINDOW_SECONDS)
    leases = proxy.seen(".*/leases/")
    assert leases, "the proxy does not see the installation's requests"
    each = (len(proxy.seen("")) - len(leases) - len(proxy.seen(".*watch="))) / blocked * 60 / WINDOW_SECONDS
    verdict("requests a minute from each blocked drain", f"{each:g}", each == 0, "0")


def measure(plane, blocked):
    """Seconds from submitting each free drain to its end. They are spread over more than one 10 s backoff."""
    with rig(plane) as (fleet, proxy, _, stack):
        stuck, free = [f"stuck-{n}" for n in range(50)], [f"free-{n}" for n in range(DRAINS)]
        fleet.plain(*stuck, *free)
        for name in (*stuck, *free):
            fleet.pod(f"on-{name}", name, labels={"app": name.split("-")[0]}, wait=False)
        fleet.pdb("stuck", minAvailable=50)
        fleet.await_pdb("stuck", lambda status: status["currentHealthy"] == 50)
        stack.start()
        for name in stuck[:blocked]:
            stack.client.submit(id=name, candidates=[name], action="drain", force=True)
        for name in stuck[:blocked]:
            stack.until(name, lambda status: status.drain and status.drain.held_at)
        if blocked:
            count_requests(proxy, blocked)

        seconds = []
        for name in free:
            started = time.monotonic()
            stack.client.submit(id=name, candidates=[name], action="drain", force=True)
            assert stack.finished(name).phase is Phase.SUCCEEDED
            seconds.append(time.monotonic() - started)
        return seconds


def main():
    with sandbox.running() as plane:
        for blocked in (0, 50):
            seconds = measure(plane, blocked)
            print(f"beside {blocked} blocked: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
