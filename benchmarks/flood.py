"""How much a flood of one controller's keys delays another controller."""

import time
from itertools import count, islice, product
from statistics import median

from benchmarks.support import widgets
from benchmarks.support.rig import ROUNDS, installation, spread, verdict
from benchmarks.support.widgets import GADGET, WIDGET
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.sdk.testing.passes import metric
from orchestrator.sdk.testing.waiting import eventually

KEYS = 5000
SAMPLES = 20
LATENCY_SECONDS = 0.1


def measure(plane, is_shared, latency):
    """Median milliseconds from sending a Gadget to seeing its status: idle, and while Widgets are backed up."""
    api, numbers = plane.api, count()
    with widgets.observing(api, GADGET) as observer, installation(plane, proxied=bool(latency)) as (proxy, _, stack):
        proxy.on("/(widgets|gadgets)/", before=lambda _: time.sleep(latency))
        for pool in ["widgets,gadgets"] if is_shared else ["widgets", "gadgets"]:
            widgets.start_workers(stack, 2 if is_shared else 1, pool)
        widgets.start_watcher(stack, "gadgets")

        def sample(is_flooded=False):
            time.sleep(0.1)
            assert not is_flooded or stack.redis.llen(WIDGET.plural), "the flood has paused, or is over"
            name, began = f"g{next(numbers)}", time.monotonic()
            widgets.create(api, GADGET, [name])
            return (eventually(lambda: observer.times.get(name), interval=0.02) - began) * 1000

        sample()
        idle = median(sample() for _ in range(SAMPLES))
        # Its first listing wakes every Widget that has no status yet.
        widgets.start_watcher(stack, "widgets")
        eventually(lambda: metric(stack.redis, "orchestrator_passes", controller="widgets") > 100)
        eventually(lambda: stack.redis.llen(WIDGET.plural) > KEYS / 10)
        flooded = median(sample(is_flooded=True) for _ in range(SAMPLES))
        return idle, flooded


def main():
    with widgets.cluster() as plane:
        names = (f"w{number}" for number in count())

        def top_up():
            done = [each for each in plane.api.items(WIDGET) if "status" in each]
            in_parallel(lambda each: plane.api.delete(WIDGET, each), done)
            widgets.create(plane.api, WIDGET, islice(names, len(done) or KEYS))

        for latency, is_shared in product((0, LATENCY_SECONDS), (True, False)):
            rounds = []
            for _ in range(ROUNDS):
                top_up()
                rounds.append(measure(plane, is_shared, latency))
            idles, floodeds = zip(*rounds, strict=True)
            idle, flooded = median(idles), median(floodeds)
            label = f"{'shared workers' if is_shared else 'a pool each'}, {latency * 1000:.0f} ms added to requests"
            verdict(
                label,
                f"{spread(idles)} ms idle, {spread(floodeds)} flooded, {flooded / idle:.1f} times",
                flooded <= 3 * idle,
                "3",
            )


if __name__ == "__main__":
    main()
