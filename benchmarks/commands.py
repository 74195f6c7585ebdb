"""Whether ten times as many open commands cost more than ten times as much.

Each command waits for a named Node. Once all are waiting those join at once, and the candidates are deleted.
"""

import os
import time

from benchmarks.support import machines
from benchmarks.support.rig import cpu_seconds, installation, peak_megabytes, verdict
from orchestrator.controllers.disruption.storage.store import open_count
from orchestrator.engine import store
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.sdk.testing.waiting import eventually
from tests.support.fleet import Fleet

MOST = int(os.environ.get("BENCH_COMMANDS", 10_000))


def measure(count):
    names = [f"n{number}" for number in range(count)]
    with machines.cluster() as plane, installation(plane) as (_, redis_server, stack):
        api, client = plane.api, stack.client
        Fleet(plane).lift_default_budgets()
        stack.start()
        processes = [stack.watcher, *stack.workers, redis_server.process]
        idle = sum(map(peak_megabytes, processes))
        in_parallel(lambda name: machines.add_node(api, name), names)
        before, began = [cpu_seconds([each]) for each in processes], time.monotonic()
        for name in names:
            client.submit(id=name, candidates=[name], provider="none", wait_for_nodes=[f"new-{name}"])
        for name in names:
            machines.await_waiting(stack, name)
        admitted, joined = time.monotonic(), {}

        def join(name):
            machines.add_node(api, f"new-{name}")
            joined[name] = store.now(stack.redis)

        in_parallel(join, names)
        eventually(lambda: not open_count(stack.redis), timeout=3600, interval=1)
        ended = time.monotonic()
        spent = [cpu_seconds([each]) - then for each, then in zip(processes, before, strict=True)]
        megabytes = [peak_megabytes(each) for each in processes]
        statuses = [client.get(name) for name in names]

    late = [each for each in statuses if joined[each.id] > each.admitted_at + each.timeout]
    failed = [each for each in statuses if each.phase != "Succeeded" and each not in late]
    overdue = sum(bool(each.committed_at and each.committed_at > each.admitted_at + each.timeout) for each in statuses)
    print(
        f"{count} commands: all waiting after {admitted - began:.0f} s, ended after {ended - began:.0f} s; "
        f"CPU seconds of watcher, workers and Redis: {', '.join(f'{each:.1f}' for each in spent)}; "
        f"their peak MB: {', '.join(f'{each:.0f}' for each in megabytes)}; "
        f"{overdue} committed past their deadline, {len(late)} Nodes joined too late"
    )
    assert not failed, f"{len(failed)} failed although their Node joined in time: {failed[0].message}"
    return sum(spent), sum(megabytes) - idle


def main():
    for what, tenth, whole in zip(("CPU", "memory above idle"), measure(MOST // 10), measure(MOST), strict=True):
        verdict(f"{what} against a tenth of the commands", f"{whole / tenth:.1f} times", whole <= 12 * tenth, "12")


if __name__ == "__main__":
    main()
