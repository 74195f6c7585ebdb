"""Whether worker processes add up, when it is the API server's latency and not this machine's CPU that limits one."""

import time
from statistics import median

from benchmarks import figures
from benchmarks.support import widgets
from benchmarks.support.rig import ROUNDS, installation, verdict

LATENCY_SECONDS = 0.4
OBJECTS_PER_WORKER = 200


def measure(plane, workers):
    with widgets.observing(plane.api) as observer, installation(plane, proxied=True) as (proxy, _, stack):
        proxy.on("/widgets/", before=lambda _: time.sleep(LATENCY_SECONDS))
        processes = [widgets.start_watcher(stack), *widgets.start_workers(stack, workers)]
        return widgets.clear_backlog(plane.api, observer, processes, workers * OBJECTS_PER_WORKER)[0]


def main():
    with widgets.cluster() as plane:
        rounds = [{workers: measure(plane, workers) for workers in (1, 2, 4)} for _ in range(ROUNDS)]
    rates = {workers: median(each[workers] for each in rounds) for workers in rounds[0]}
    print("objects/s by workers:", ", ".join(f"{workers}: {rate:.1f}" for workers, rate in rates.items()))
    verdict("four workers against one", f"{rates[4] / rates[1]:.2f} times", rates[4] / rates[1] >= 3.5, "3.5")
    figures.save("scaling", rates)


if __name__ == "__main__":
    main()
