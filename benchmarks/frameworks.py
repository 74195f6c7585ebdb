"""What a small framework costs, and whether a large one is created concurrently and holds up others."""

import statistics
import threading
import time

from benchmarks.support.rig import rig
from orchestrator.controllers.framework.controller import definition
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import POD
from orchestrator.sandbox import sandbox
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.frameworks import framework, role
from tests.support.space import Space

ROUNDS = 9
LARGE = 500
# So that the API server's latency, and not this machine's two ends of it, is what concurrency has to hide.
LATENCY_SECONDS = 0.1


def writes_of_one_task(space, proxy, name):
    before = len(proxy.writes())
    made = space.create(FRAMEWORK, framework(role(sim={"duration": "1s"}), name=name))
    eventually(lambda: space.reasons(made) == ["Succeeded"])
    return len(proxy.writes()) - before


def seconds_to_first_pod(space, name):
    started = time.monotonic()
    space.create(FRAMEWORK, framework(role(schedulerName="none"), name=name))
    eventually(lambda: space.get(POD, f"{name}-a-0"))
    return time.monotonic() - started


def main():
    with sandbox.running(other_crds=[definition()]) as plane, rig(plane) as (fleet, proxy, _, stack):
        fleet.plain("n")
        space, lock, in_flight, peak = Space(fleet), threading.Lock(), [0], [0]
        stack.serve("framework")
        writes = [writes_of_one_task(space, proxy, f"one{n}") for n in range(ROUNDS)]

        def before_create(_):
            with lock:
                in_flight[0] += 1
                peak[0] = max(peak[0], in_flight[0])
            time.sleep(LATENCY_SECONDS)

        def after_create(_):
            with lock:
                in_flight[0] -= 1

        creates = proxy.on("^POST .*/pods", before=before_create, after=after_create)
        alone = [seconds_to_first_pod(space, f"alone{n}") for n in range(ROUNDS)]
        started, beside = time.monotonic(), []
        space.create(FRAMEWORK, framework(role(tasks=LARGE, schedulerName="none"), name="large"))
        while creates.hits < ROUNDS + len(beside) + LARGE:
            beside.append(seconds_to_first_pod(space, f"beside{len(beside)}"))
        eventually(lambda: not in_flight[0])
        took = time.monotonic() - started
        space.wipe()

    print(f"writes for a one-task framework: median {statistics.median(writes):g}, worst {max(writes)}")
    print(f"{LARGE} pods, each create delayed {LATENCY_SECONDS} s: {took:.1f} s, up to {peak[0]} at once")
    for label, seconds in (("alone", alone), ("meanwhile", beside)):
        print(f"another framework's pod, {label}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f}")


if __name__ == "__main__":
    main()
