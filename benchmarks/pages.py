"""How long each page of the dashboard takes, with many nodes and commands.

The nodes are real objects, which a real watcher caches. The commands are copies of a real finished one.
"""

import os
import time
from datetime import timedelta
from statistics import median

from benchmarks.support import machines
from benchmarks.support.rig import installation, verdict
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.nodes import ZONE
from orchestrator.sdk import Store
from orchestrator.sdk.testing.waiting import eventually
from tests.support.accounts import Account
from tests.support.http import Http

NODES = int(os.environ.get("BENCH_NODES", 5000))
COMMANDS = int(os.environ.get("BENCH_COMMANDS", 10_000))
RUNS = 15
PAGES = (
    "",
    "fleet",
    "fleet?group=zone",
    "fleet?selector=rack%3Dr7&q=node-4",
    "fleet/node-7",
    "rollouts",
    "rollouts/all",
    "commands",
    "commands?q=node-77&phase=Succeeded",
    "commands/c-7",
)


def add_node(api, number):
    labels = {ZONE: f"zone-{number % 3}", "rack": f"r{number % 100}"}
    labels |= {f"example.com/label-{each}": f"value-{number % 7}" for each in range(20)}
    conditions = [{"type": name, "status": "False"} for name in ("MemoryPressure", "DiskPressure", "PIDPressure")]
    info = {"kubeletVersion": "v1.34.1", "kernelVersion": "6.12.40", "osImage": "Linux"}
    status = {"conditions": [*conditions, {"type": "Ready", "status": "True"}], "nodeInfo": info}
    api.create(NODE, NODE.new({"name": f"node-{number}", "labels": labels}, status=status))


def fill(api, stack):
    machines.add_node(api, "sample")
    stack.start(workers=1)
    template = stack.finished(stack.client.submit(candidates=["sample"], provider="none").id)
    in_parallel(lambda number: add_node(api, number), range(NODES))
    eventually(lambda: len(stack.client.nodes()) == NODES, timeout=600, interval=2)
    # Outside its window, so that it lists every node and touches none.
    spec = {"selector": "rack", "action": "drain", "window": {"schedule": "0 0 29 2 *", "duration": "1m"}}
    api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "all"}, spec=spec))
    eventually(lambda: api.get(NODE_ROLLOUT, "all").get("status", {}).get("hold"), timeout=600, interval=1)
    commands = CommandStore(Store(stack.work_queue))
    for number in range(COMMANDS):
        moment = template.submitted_at + timedelta(milliseconds=number)
        commands.submit(
            template.model_copy(
                update={"id": f"c-{number}", "candidates": [f"node-{number % NODES}"], "submitted_at": moment}
            )
        )


def milliseconds(http, path):
    began = time.monotonic()
    response = http.get(path)
    assert response.status == 200, response.data
    return (time.monotonic() - began) * 1000


def main():
    with machines.cluster() as plane, installation(plane) as (proxy, _, stack):
        fill(plane.api, stack)
        server = Http.serve(stack, KUBECONFIG=str(proxy.kubeconfig), ORCHESTRATOR_RATE_LIMIT="0")
        http = server.using(Account(plane, "read", "submit", "cancel").token)
        http.get("/v1/overview")
        proxy.requests.clear()
        floor = median(milliseconds(http, "/healthz") for _ in range(RUNS))
        print(f"/healthz: {floor:.1f} ms")
        limit = max(300, 10 * floor)
        for page in PAGES:
            first, *rest = (milliseconds(http, f"/ui/{page}") for _ in range(RUNS + 1))
            figure = f"median {median(rest):.0f} ms, worst {max(rest):.0f} ms, first after the start {first:.0f} ms"
            verdict(f"#/{page}", figure, median(rest) <= limit, f"{limit:.0f} ms")
        others = len(proxy.seen("")) - len(proxy.seen("POST .*/(token|subjectaccess)reviews"))
        verdict("requests to the API server, other than checks of the token", others, others == 0, "0")


if __name__ == "__main__":
    main()
