"""Stops an installation in the middle of every kind of work, and saves all that it has stored.

`python -m tests.formats.capture tests/formats/NAME.json` adds a fixture. One that was released is never changed.
"""

import json
import socket
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from orchestrator import controllers, processes
from orchestrator.api.disruption.status import Requester
from orchestrator.client.commands import acting_for
from orchestrator.controllers.jobflow.kinds import JOB_TEMPLATE
from orchestrator.controllers.spread.places import Places
from orchestrator.controllers.spread.pods import MARK, NO_VERSION, Mark
from orchestrator.engine import broker
from orchestrator.kube.objects.kinds import JOB
from orchestrator.runtime.installation import cluster_id
from tests.faults import scenarios
from tests.faults.checker import name, phase
from tests.faults.witness import KINDS
from tests.support.fleet import STOP_DELAY
from tests.support.manifests import flows, frameworks, spreads, workflows
from tests.support.redis_server import RedisServer
from tests.support.stack import Stack
from tests.support.waiting import eventually

INSTALLATION = {"ORCHESTRATOR_INSTALLATION": "fixture"}
STORED = {
    "Job": JOB,
    **{kind: each for kind, each in KINDS.items() if kind != "PodChaos"},
    "JobTemplate": JOB_TEMPLATE,
}
READERS = {
    "string": lambda redis, key: redis.get(key),
    "hash": lambda redis, key: redis.hgetall(key),
    "list": lambda redis, key: redis.lrange(key, 0, -1),
    "set": lambda redis, key: sorted(redis.smembers(key)),
    "zset": lambda redis, key: dict(redis.zrange(key, 0, -1, withscores=True)),
    "stream": lambda redis, key: dict(redis.xrange(key)),
}


def begin_spreading(site, redis):
    """One pod has been placed, and another has a reservation."""
    labels, containers = {"app": "web"}, [{"name": "main", "image": "simulated"}]
    template = {"metadata": {"labels": labels}, "spec": {"restartPolicy": "Never", "containers": containers}}
    spec = {"managedBy": "example.com/nobody", "manualSelector": True, "selector": {"matchLabels": labels}}
    job = site.create(JOB, JOB.new({"name": "web"}, spec={**spec, "template": template}))
    site.create("WorkloadSpread", spreads.spread(2, None, kind="Job", api_version="batch/v1"))
    metadata = JOB.child_metadata(job, "placed") | {"annotations": {MARK: Mark("ws", "a", "placed").text()}}
    site.create("Pod", KINDS["Pod"].new(metadata, spec={"containers": containers, "schedulerName": "nobody"}))
    eventually(lambda: '"replicas": 1' in json.dumps(site.witness.get("WorkloadSpread", "ws")))
    Places(redis, "default", "ws").reserve("reserved", NO_VERSION, [("a", 2), ("b", None)])


def begin_work(site, stack):
    client = acting_for(stack.client, Requester("patcher", "python"))
    site.add_machine("waiting", "held")
    site.add_machine("pending", "quick")
    site.add_machine("sent", "quick")
    site.add_machine("queued", "rolling")
    site.add_machine("active", "held", rollout="active")
    site.add_plain("drained")
    site.add_plain("draining", {STOP_DELAY: "1h"})
    eventually(lambda: all(map(site.is_up, ("waiting", "pending", "sent", "queued", "active", "drained", "draining"))))
    stack.serve(",".join(controllers.NAMES), workers=1, **INSTALLATION)
    client.wait(client.submit(id="finished", candidates=["drained"], action="drain", force=True).id, 60)
    client.submit(id="waiting", candidates=["waiting"], launch=True, timeout="1h")
    site.create(
        "NodeRollout", KINDS["NodeRollout"].new({"name": "paused"}, spec={"nodePool": "rolling", "paused": True})
    )
    site.create("NodeRollout", KINDS["NodeRollout"].new({"name": "active"}, spec={"selector": "rollout=active"}))
    client.submit(id="draining", candidates=["draining"], action="drain", force=True)
    site.create("Framework", frameworks.framework(frameworks.role(min_succeeded=1)))
    for step in "ab":
        site.create(JOB_TEMPLATE, flows.template(step))
    site.create("JobFlow", flows.flow({"a": [], "b": ["a"]}))
    site.create(
        "Workflow", workflows.workflow(workflows.serial("one", "two"), workflows.task("one"), workflows.task("two"))
    )
    eventually(lambda: [phase(each) for each in site.witness.all("Pod")] == ["Running"] * 4)
    eventually(lambda: sum("is not Initialized" in each.message for each in client.list()) == 2)
    eventually(lambda: client.get("draining").nodes[0].evicted)
    eventually(lambda: all(each["status"]["state"] == "AttemptRunning" for each in site.witness.all("Framework")))
    begin_spreading(site, stack.redis)
    processes.stop([stack.watcher, *stack.workers])
    client.submit(id="pending", candidates=["pending"], launch=True)
    app = broker.celery_app(stack.env["ORCHESTRATOR_REDIS_URL"])
    app.send_task("orchestrator.submit", [{"id": "sent", "candidates": ["sent"]}], queue="disruption")


def capture(folder):
    with scenarios.cluster() as plane:
        redis_server = RedisServer(folder / "redis")
        stack, redis = Stack(plane.kubeconfig, redis_server, folder), redis_server.redis
        site = scenarios.Site(plane.api, stack.client, hosts=1)
        begin_work(site, stack)
        created = {each.obj["metadata"]["uid"]: each.number for each in reversed(site.witness.history())}
        objects = [kind.new({}) | each for kind in STORED.values() for each in plane.api.items(kind)]
        objects = [each for each in objects if each["kind"] != "ConfigMap" or name(each).endswith("-attempt")]
        for each in objects:
            each["metadata"].pop("managedFields", None)
        keys = [key for key in sorted(redis.keys()) if not key.startswith("_kombu")]
        return {
            "capturedAt": datetime.now(UTC).isoformat(),
            "cluster": cluster_id(plane.api),
            "objects": sorted(objects, key=lambda each: created.get(each["metadata"]["uid"], 0)),
            "redis": [[key, redis.type(key), READERS[redis.type(key)](redis, key)] for key in keys],
        }


def lines(fixture):
    """One object or key on each."""
    fields = [
        f'"{field}": '
        + ("[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if isinstance(value, list) else json.dumps(value))
        for field, value in fixture.items()
    ]
    return "{\n" + ",\n".join(fields).replace(f'@{socket.gethostname()}\\"', '@host\\"') + "\n}\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(sys.argv[1]).write_text(lines(capture(Path(scratch))))
