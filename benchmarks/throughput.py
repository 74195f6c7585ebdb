"""Objects per second and CPU per object, beside Kopf and beside a bare loop of PATCH requests."""

import signal
from statistics import median

from benchmarks import figures
from benchmarks.support import widgets
from benchmarks.support.rig import ROUNDS, installation, peak_megabytes, spread, start_module, verdict
from orchestrator.sdk.testing.waiting import eventually

OBJECTS = 1000


def ours(stack, redis_server):
    """The processes that `orchestrator up` would run for it."""
    return [widgets.start_watcher(stack), *widgets.start_workers(stack, 2), redis_server.process], None


def kopf(stack, _):
    return [start_module(stack, "benchmarks.peers.on_kopf")], None


def floor(stack, _):
    process = start_module(stack, "benchmarks.peers.floor", str(OBJECTS))
    eventually(lambda: "ready" in stack.log())
    return [process], lambda: process.send_signal(signal.SIGUSR1)


def measure(plane, peer):
    with widgets.observing(plane.api) as observer, installation(plane) as (_, redis_server, stack):
        processes, release = peer(stack, redis_server)
        rate, spent = widgets.clear_backlog(plane.api, observer, processes, OBJECTS, release)
        return rate, sum(spent), *spent, *map(peak_megabytes, processes)


def main():
    with widgets.cluster() as plane:
        rounds = [{peer: measure(plane, peer) for peer in (ours, kopf, floor)} for _ in range(ROUNDS)]
    medians = {peer: list(map(median, zip(*(each[peer] for each in rounds), strict=True))) for peer in rounds[0]}
    for peer in medians:
        rates, cpus, *_ = zip(*(each[peer] for each in rounds), strict=True)
        print(f"{peer.__name__:<6}{spread(rates, 0)} objects/s, {spread(cpus, 2)} ms of CPU per object")
    rate, cpu, watcher, first, second, redis, *megabytes = medians[ours]
    print(f"our CPU: watcher {watcher:.2f} ms, workers {first + second:.2f}, Redis {redis:.2f}")
    print(f"peak MB: watcher {megabytes[0]:.0f}, a worker {megabytes[1]:.0f}, Kopf {medians[kopf][-1]:.0f}")
    of_kopf, of_floor, cpu_of_kopf = rate / medians[kopf][0], rate / medians[floor][0], cpu / medians[kopf][1]
    verdict("throughput against Kopf", f"{of_kopf:.2f} times", of_kopf >= 2.5, "2.5")
    verdict("throughput against the floor", f"{of_floor:.0%}", of_floor >= 0.5, "50%")
    verdict("CPU against Kopf", f"{cpu_of_kopf:.0%}", cpu_of_kopf <= 0.5, "50%")
    verdict("a worker's memory", f"{megabytes[1]:.0f} MB", megabytes[1] < 150, "under 150")
    figures.save("throughput", {peer.__name__: each[:2] for peer, each in medians.items()})


if __name__ == "__main__":
    main()
