"""Whether drains that PodDisruptionBudgets block slow down one that nothing blocks."""

import statistics
import time

from benchmarks.support.rig import rig
from orchestrator import Phase
from orchestrator.sandbox import sandbox

DRAINS = 15


def measure(plane, blocked):
    """Seconds from submitting each free drain to its end. They are spread over more than one 10 s backoff."""
    with rig(plane) as (fleet, _, _, stack):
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
            stack.until(name, lambda status: "disruption budget" in status.message)

        seconds = []
        for name in free:
            started = time.monotonic()
            stack.client.submit(id=name, candidates=[name], action="drain", force=True)
            assert stack.finished(name).phase is Phase.SUCCEEDED
            seconds.append(time.monotonic() - started)
        return seconds


def main():
    print(f"{'blocked drains':<16}{'median s':>10}{'worst s':>9}")
    with sandbox.running() as plane:
        for blocked in (0, 50):
            seconds = measure(plane, blocked)
            print(f"{blocked:<16}{statistics.median(seconds):>10.2f}{max(seconds):>9.2f}", flush=True)


if __name__ == "__main__":
    main()
