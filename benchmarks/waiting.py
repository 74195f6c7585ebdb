"""With many commands waiting: how soon a ready replacement is acted on, and what the waiting costs."""

import time
from collections import Counter
from contextlib import closing
from random import Random
from statistics import median

from benchmarks.support import machines
from benchmarks.support.rig import ROUNDS, Observer, cpu_seconds, installation, peak_megabytes, start_module, verdict
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.kinds import NODE
from orchestrator.sdk.testing.waiting import eventually

MANY, FEW = 1000, 10
# Each case has one NodePool of this many nodes. Under its budget, only a tenth of them can have a command.
NODES = 1100
SAMPLES = 15
# By then every command's backoff has reached its cap, which is a thirtieth of a second for each that waits.
SETTLING_SECONDS = 40
WINDOW_SECONDS = 40


class Crowd:
    """Commands that have launched a replacement each, and wait for it."""

    def __init__(self, api, stack, budget):
        self.api, self.stack, self.names = api, stack, [f"n{number}" for number in range(NODES)]
        pool = machines.add_pool(api, "default", budget)
        in_parallel(lambda name: machines.add_machine(api, pool, name), self.names)
        self.waiting, self._random = [], Random(1)

    def add(self, count):
        names, self.names = self.names[:count], self.names[count:]
        for name in names:
            self.stack.client.submit(id=name, candidates=[name], launch=True, timeout="1h")
        for name in names:
            machines.await_waiting(self.stack, name)
        self.waiting += names

    def time_one(self, observer, phase):
        """Milliseconds from sending a replacement's Initialized to seeing its candidate deleted."""
        name = self.waiting.pop(self._random.randrange(len(self.waiting)))
        claim = self.stack.client.get(name).nodes[1].name
        machines.register(self.api, self.api.get(NODE_CLAIM, claim), f"new-{name}")
        self.stack.until(name, lambda status: status.nodes[1].node)
        time.sleep(0.2 + phase)
        began = time.monotonic()
        machines.report(self.api, claim, f"new-{name}", "Initialized")
        took = eventually(lambda: observer.times.get(f"{name}-claim")) - began
        self.api.request("DELETE", NODE.path(name))
        assert self.stack.finished(name).phase == "Succeeded"
        self.add(1)
        return took * 1000

    def latencies(self):
        with closing(Observer(self.api, NODE_CLAIM, lambda _, is_deleted: is_deleted)) as observer:
            # Spread evenly over a poll's cycle.
            phases = [(number + 0.5) / SAMPLES for number in range(SAMPLES)]
            return [median(self.time_one(observer, phase) for phase in phases) for _ in range(ROUNDS)]


def stored_bytes(redis):
    """By the kind of key. Redis's own total would also count the buffers of its clients."""
    sizes = Counter()
    for key in redis.scan_iter(count=1000):
        part = key.removeprefix("orchestrator:v1:").removeprefix("disruption:").partition(":")[0]
        sizes[part] += redis.memory_usage(key, samples=0) or 0
    return sizes


def polling(budget):
    with machines.cluster() as plane, installation(plane) as (_, _, stack):
        crowd = Crowd(plane.api, stack, budget)
        for role in ("watcher", "worker", "worker"):
            start_module(stack, "benchmarks.peers.polling", role)
        crowd.add(FEW)
        return crowd.latencies()


def woken_under_a_budget(budget):
    with machines.cluster() as plane, installation(plane) as (_, _, stack):
        crowd = Crowd(plane.api, stack, budget)
        stack.start()
        crowd.add(NODES // 11)
        return crowd.latencies()


def woken(budget):
    with machines.cluster() as plane, installation(plane) as (_, redis_server, stack):
        crowd = Crowd(plane.api, stack, budget)
        stack.start()
        processes = [stack.watcher, *stack.workers, redis_server.process]
        empty = stored_bytes(stack.redis)
        crowd.add(MANY)
        time.sleep(SETTLING_SECONDS)

        def counters():
            return machines.requests_served(plane.api), machines.passes(stack.redis), cpu_seconds(processes)

        before = counters()
        assert before[0] > MANY, "the API server's metrics do not show the requests that were made"
        time.sleep(WINDOW_SECONDS)
        requests, passes, cpu = (now - then for now, then in zip(counters(), before, strict=True))
        grown = {part: size / MANY / 1000 for part, size in (stored_bytes(stack.redis) - empty).most_common()}
        kilobytes = sum(grown.values())
        print(f"{MANY} waiting for {WINDOW_SECONDS} s: {passes} passes, {cpu / WINDOW_SECONDS:.0%} of a core")
        verdict("API requests meanwhile", requests, requests == 0, "0")
        verdict("Redis per waiting command", f"{kilobytes:.1f} KB", kilobytes <= 4, "4")
        print("   ", ", ".join(f"{part} {size:.2f}" for part, size in grown.items() if size >= 0.05))
        latencies = crowd.latencies()
        megabytes = max(map(peak_megabytes, stack.workers))
        verdict("a worker's peak memory", f"{megabytes:.0f} MB", megabytes <= 150, "150")
        return latencies


def main():
    def shown(rounds):
        return f"{median(rounds):.0f} ms ({', '.join(f'{each:.0f}' for each in rounds)})"

    for budget, measure, target in (("10%", woken_under_a_budget, 8), ("100%", woken, 4)):
        slow, quick = polling(budget), measure(budget)
        print(f"Initialized to delete, budget {budget}: polled {shown(slow)}, woken {shown(quick)}")
        ratio = median(slow) / median(quick)
        verdict("woken against polled", f"{ratio:.1f} times as fast", ratio >= target, target)


if __name__ == "__main__":
    main()
