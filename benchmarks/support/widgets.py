"""Setting the peers' job, and timing it."""

import time
from contextlib import closing, contextmanager

from benchmarks.peers import on_sdk
from benchmarks.support.rig import Observer, bare_cluster, cpu_seconds, frozen
from orchestrator.engine import presence
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.sdk.testing.waiting import eventually

WARM_UP = 20
WIDGET, GADGET = on_sdk.WIDGETS.kind, on_sdk.GADGETS.kind


def cluster():
    return bare_cluster([*on_sdk.widgets.crds(), *on_sdk.gadgets.crds()])


def _start(stack, role, controllers):
    return stack.spawn(role, "--controllers", ",".join(f"{on_sdk.__name__}:{each}" for each in controllers.split(",")))


def start_watcher(stack, controllers="widgets"):
    return _start(stack, "watcher", controllers)


def start_workers(stack, count, controllers="widgets"):
    started = [_start(stack, "worker", controllers) for _ in range(count)]
    eventually(lambda: presence.live_workers(stack.redis, controllers.split(",")[0]) == count)
    return started


def create(api, kind, names):
    in_parallel(lambda name: api.create(kind, kind.new({"name": name}, spec={"size": 1})), list(names))


@contextmanager
def observing(api, kind=WIDGET):
    """Empties the cluster of that kind afterwards."""
    with closing(Observer(api, kind, lambda obj, _: obj.get("status", {}).get("seen"))) as observer:
        yield observer
    while api.items(kind):
        api.open("DELETE", kind.path(), timeout=120).read()


def await_quiet(processes):
    """Caching the last write is still work, and must be counted."""
    before = -1
    while (now := cpu_seconds(processes)) - before > 0.03:
        before = now
        time.sleep(0.3)


def clear_backlog(api, observer, processes, count, release=None):
    """Objects per second, and each process's milliseconds of CPU per object.

    The objects are made while the first process is frozen, so that making them is not what is measured.
    """
    if not release:
        create(api, WIDGET, (f"warm{number}" for number in range(WARM_UP)))
        eventually(lambda: len(observer.times) == WARM_UP)
    await_quiet(processes)
    warmed = len(observer.times)
    with frozen(processes[:1]):
        create(api, WIDGET, (f"w{number}" for number in range(count)))
        time.sleep(0.5)
        before, began = [cpu_seconds([each]) for each in processes], time.monotonic()
    if release:
        release()
    eventually(lambda: len(observer.times) == warmed + count, timeout=90)
    await_quiet(processes)
    spent = [(cpu_seconds([each]) - start) * 1000 / count for each, start in zip(processes, before, strict=True)]
    return count / (max(observer.times.values()) - began), spent
