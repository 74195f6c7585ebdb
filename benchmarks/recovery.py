"""How long faults delay admitted commands, and how quickly a ready replacement is acted on.

Each round has a new Redis, a watcher and two workers. Its commands wait for replacements that are held back,
and the clock runs from releasing those until the last candidate's delete has reached the API server.
"""

import signal
import statistics
import time

from benchmarks.support.rig import ROUNDS, rig
from orchestrator import Phase
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.sandbox import sandbox
from orchestrator.sandbox.karpenter.launch import LAUNCH
from orchestrator.sdk.testing.waiting import eventually

LONGEST_DELAY_SECONDS = 30
OUTAGE_SECONDS = 5


def no_fault(stack, proxy, redis_server, release):
    release()


def worker_frozen_then_killed(stack, proxy, redis_server, release):
    victim = stack.workers[0]
    # The other sleeps until then, so that the victim is the one caught mid-pass, holding locks.
    stack.workers[1].send_signal(signal.SIGSTOP)
    freeze = proxy.on("GET .*/nodeclaims/", times=1, before=lambda _: victim.send_signal(signal.SIGSTOP))
    release()
    eventually(lambda: freeze.hits)
    stack.workers[1].send_signal(signal.SIGCONT)
    time.sleep(OUTAGE_SECONDS)
    victim.kill()


def watcher_killed(stack, proxy, redis_server, release):
    stack.watcher.kill()
    stack.spawn("watcher")
    release()


def redis_killed_and_restarted(stack, proxy, redis_server, release):
    redis_server.kill()
    release()
    time.sleep(OUTAGE_SECONDS)
    redis_server.start()


def redis_emptied(stack, proxy, redis_server, release):
    redis_server.redis.flushall()
    release()


def measure(plane, fault, count):
    with rig(plane) as (fleet, proxy, redis_server, stack):
        names = [f"n{index}" for index in range(count)]
        fleet.pool(launch="hold")
        fleet.nodes(*names)
        stack.start()
        held = [stack.waiting(name, candidates=[name], launch=True).nodes[1].name for name in names]
        time.sleep(8)  # by now every command is in a countdown of 8 s

        deletes = []
        proxy.on("DELETE .*/nodeclaims/", before=lambda _: deletes.append(time.monotonic()))
        started = time.monotonic()
        fault(stack, proxy, redis_server, lambda: [fleet.annotate(NODE_CLAIM, each, {LAUNCH: None}) for each in held])
        assert {stack.finished(name).phase for name in names} == {Phase.SUCCEEDED}
        assert fleet.claim_names() == sorted(held)
        return max(deletes) - started


def takeover(plane):
    """Seconds from killing the watcher until a standby has synced, and a new command has been admitted."""
    with rig(plane) as (fleet, _, _, stack):
        fleet.nodes("a")
        stack.start()
        standby = stack.spawn("watcher")
        time.sleep(3)
        stack.watcher.kill()
        started = time.monotonic()
        eventually(lambda: "synced" in stack.log(standby))
        stack.waiting("after", candidates=["a"], wait_for_nodes=["never"])
        return time.monotonic() - started


def main():
    faults = (no_fault, worker_frozen_then_killed, watcher_killed, redis_killed_and_restarted, redis_emptied)
    print(f"{'fault':<28}{'commands':>9}{'median s':>10}{'worst s':>9}")
    with sandbox.running() as plane:
        for fault, count in [(no_fault, 1), *((fault, 20) for fault in faults)]:
            seconds = [measure(plane, fault, count) for _ in range(ROUNDS)]
            label = fault.__name__.replace("_", " ")
            print(f"{label:<28}{count:>9}{statistics.median(seconds):>10.2f}{max(seconds):>9.2f}", flush=True)
            assert max(seconds) < LONGEST_DELAY_SECONDS, f"{label}: over {LONGEST_DELAY_SECONDS} s"
        seconds = [takeover(plane) for _ in range(ROUNDS)]
        print(f"{'a standby takes over':<37}{statistics.median(seconds):>10.2f}{max(seconds):>9.2f}")
        assert max(seconds) < LONGEST_DELAY_SECONDS


if __name__ == "__main__":
    main()
