"""Whether a cluster ten times as large costs the watcher more than ten times as much. The events are replayed.

Nodes and pods are listed, and then each changes once. They go as JSON text into the caches of the two controllers
that keep all of them, disruption and spread, on a real Redis. No API server is involved.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import orjson

from benchmarks.support.rig import ROUNDS, cpu_seconds, peak_megabytes, verdict
from orchestrator import controllers
from orchestrator.engine import wakeups
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.kube.client import decoding
from orchestrator.kube.client.api import PAGE_SIZE
from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.kinds import NODE, POD, REPLICA_SET
from orchestrator.runtime.cache_writer import CacheWriter
from orchestrator.sdk.testing.redis_server import RedisServer

NODES, PODS_PER_NODE = 5000, 10
# As many as the watcher puts into one batch at 1,000 events a second.
BATCH = 50
_NOON = "2026-01-01T12:00:00Z"
_BALLAST = [{"manager": "kubelet", "fieldsV1": {f"f:field-{number}": {".": {}} for number in range(120)}}]


def _metadata(name, version, **more):
    identity = {"name": name, "uid": f"{name:0>36}", "resourceVersion": version, "creationTimestamp": _NOON}
    return {**identity, "managedFields": _BALLAST, **more}


def _status(is_ready, **more):
    return {"conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": _NOON}], **more}


def node(number, version):
    labels = {"karpenter.sh/nodepool": f"pool-{number % 10}", **{f"label-{n}": "value" for n in range(15)}}
    metadata = _metadata(f"node-{number}", version, labels=labels)
    return NODE.new(metadata, spec={"providerID": f"replay:///{number}"}, status=_status(version == "1"))


def pod(number, version):
    owner = {"metadata": _metadata(f"app{number // 50}-5d4f", "1", namespace=f"team-{number // 500}")}
    name = f"{owner['metadata']['name']}-{number}"
    metadata = _metadata(name, version, labels={"app": f"app{number // 50}"}) | REPLICA_SET.child_metadata(owner, name)
    spec = {"nodeName": f"node-{number // PODS_PER_NODE}", "containers": [{"name": "main", "image": "none"}]}
    return POD.new(
        metadata, spec=spec, status=_status(version == "2", phase="Running" if version == "2" else "Pending")
    )


def arriving(make, count, version, at_once):
    for start in range(0, count, at_once):
        yield decoding.loads(orjson.dumps([make(n, version) for n in range(start, min(count, start + at_once))]))


def measure(nodes):
    """Runs in a new process. Making up the objects is counted too; TLS is not, and no key is woken."""
    with tempfile.TemporaryDirectory() as folder:
        server, itself = RedisServer(Path(folder)), SimpleNamespace(pid=os.getpid())
        both, streams = [itself, server.process], []
        for controller in controllers.load("disruption,spread"):
            epoch = Epoch(WorkQueue(server.redis, controller.queue))
            for watch in controller.watches:
                if source := {NODE: (node, nodes), POD: (pod, nodes * PODS_PER_NODE)}.get(watch.kind):
                    streams.append((CacheWriter(epoch, watch, partial(wakeups.publish, epoch.work_queue)), *source))
        before, idle = cpu_seconds(both), sum(map(peak_megabytes, both))
        for writer, make, count in streams:
            writer.replace({"items": items} for items in arriving(make, count, "1", PAGE_SIZE))
        listing, listed = cpu_seconds(both) - before, [cpu_seconds([each]) for each in both]
        for writer, make, count in streams:
            for batch in arriving(make, count, "2", BATCH):
                writer.apply([Change(each) for each in batch], "2")
        events = sum(count for _, _, count in streams)
        rates = [events / (cpu_seconds([each]) - then) for each, then in zip(both, listed, strict=True)]
        longest = max((each["duration"] for each in server.redis.slowlog_get(128)), default=0) / 1000
        figures = cpu_seconds(both) - before, *map(peak_megabytes, both), listing, *rates, longest, idle
        server.kill()
    return figures


def main():
    results = []
    for nodes in (NODES // 10, NODES):
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
            rounds = list(fresh.map(measure, [nodes] * ROUNDS))
        cpu, watcher, redis, listing, watcher_rate, redis_rate, longest, idle = map(median, zip(*rounds, strict=True))
        print(
            f"{nodes} nodes, {nodes * PODS_PER_NODE} pods: {cpu:.1f} s of CPU, {listing:.1f} of them to list; "
            f"peak MB: watcher {watcher:.0f}, Redis {redis:.0f}; events per CPU second: watcher {watcher_rate:.0f}, "
            f"Redis {redis_rate:.0f}; longest Redis call over 10 ms: {longest:.0f} ms"
        )
        results.append((cpu, watcher + redis - idle))
    for what, tenth, whole in zip(("CPU", "memory above idle"), *results, strict=True):
        verdict(f"{what} against a tenth of the cluster", f"{whole / tenth:.1f} times", whole <= 12 * tenth, "12")


if __name__ == "__main__":
    main()
