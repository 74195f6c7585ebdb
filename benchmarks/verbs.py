"""How long each verb of the command line, each HTTP route and each page takes, beside `kubectl get pods -A`.

Each node has five pods and a finished command. A rollout of all nodes has ended, and another waits for its window.
The verbs run through Redis and with only a kubeconfig. Left out are those that run or install a process, and those
of the other controllers.
"""

import json
import os
import resource
import shlex
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import count
from statistics import median

from benchmarks.support import large_cluster, machines
from benchmarks.support.large_cluster import CLOSED, PAST
from benchmarks.support.rig import ROUNDS, installation, peak_megabytes, verdict
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.storage.store import listed_ids
from orchestrator.sdk.testing.waiting import eventually
from tests.support import kubectl
from tests.support.accounts import Account
from tests.support.http import Http
from tests.support.stack import BIN

SIZES = [int(each) for each in os.environ.get("BENCH_NODES", "100 1000 5000").replace(",", " ").split()]
JUDGED_SIZE, TARGET = 1000, 2
PEER = "kubectl get pods -A"
SPARE = "spare"
WHOLE_POOL = {"nodePool": "default", "maxParallel": 50}
# A command waits at this gate, and so launches and moves nothing.
GATED = {"gates": ["hold"]}
READING_VERBS = (
    "nodes",
    "nodes -o json",
    "nodes --only blocked",
    "list",
    "list --search team-3/web",
    f"list --rollout {PAST} -o json",
    f"get {PAST}-node-7",
    "status",
    "rollout list",
    f"rollout status {PAST} -o json",
    f"report {PAST}",
    f"report {PAST} -o json",
    f"report {PAST} -o csv",
    "replace node-7 --dry-run",
    "drain node-7 --dry-run",
    "reboot node-7 --dry-run",
    "rollout start --nodepool default --max-parallel 50 --dry-run",
    "rollout start --nodepool default --max-parallel 50 --dry-run -o json",
    "doctor",
)
READING_PATHS = (
    "/healthz",
    "/readyz",
    "/metrics",
    "/openapi.json",
    "/v1/overview",
    "/v1/status",
    "/v1/freeze",
    "/v1/events?seconds=0",
    "/v1/commands?limit=500",
    "/v1/commands?q=team-3/web",
    f"/v1/commands/{PAST}-node-7",
    "/v1/nodes?limit=500",
    "/v1/nodes/node-7",
    "/v1/rollouts",
    f"/v1/rollouts/{PAST}",
    f"/v1/rollouts/{PAST}/retrial",
    "/",
    "/ui/",
    "/ui/fleet",
    "/ui/fleet?group=zone",
    "/ui/fleet?selector=rack%3Dr7&q=node-7",
    "/ui/fleet/node-7",
    "/ui/selection",
    "/ui/rollouts",
    f"/ui/rollouts/{PAST}",
    "/ui/commands",
    "/ui/commands?q=team-3/web&phase=Succeeded",
    f"/ui/commands/{PAST}-node-7",
)


class Site:
    """Runs verbs and requests, and keeps their times. `{id}` in one stands for the name that `new_name` gave last."""

    def __init__(self, plane, stack, http):
        self.plane, self.stack, self.http, self.client = plane, stack, http, stack.client
        self.seconds, self.cpu_seconds = defaultdict(list), defaultdict(list)
        self._numbers, self.name = count(), ""

    def new_name(self):
        self.name = f"bench-{next(self._numbers)}"
        return self.name

    def verb(self, way, line, stdin=None):
        env = os.environ | self.stack.env | {"ORCHESTRATOR_HOME": str(self.plane.folder / "home")}
        if way == "kubeconfig":
            del env["ORCHESTRATOR_REDIS_URL"]
        arguments = shlex.split(line.format(id=self.name))
        with self._timing(f"{line.partition(' --window')[0]} ({way})"):
            done = subprocess.run([BIN / "orchestrator", *arguments], env=env, input=stdin or b"", capture_output=True)
        # This bare cluster has faults that `doctor` finds, and a dry run may find a blocker.
        allowed = 1 if line == "doctor" else 3 if "--dry-run" in line and done.stdout else 0
        assert done.returncode in (0, allowed), (line, done.stderr)

    def route(self, line, body=None):
        method, path = line.format(id=self.name).split()
        with self._timing(line):
            response = self.http.request(method, path, body)
        assert response.status < 300, (line, response.data)

    def peer(self):
        with self._timing(PEER):
            kubectl.kubectl(self.plane, *PEER.split()[1:])

    def rest(self):
        """So that the work which one verb has caused is not charged to the next."""
        eventually(lambda: (load := self.stack.work_queue.load()).running + load.overdue == 0, 900, interval=0.2)

    def await_command(self, reached):
        self.stack.until(self.name, reached, timeout=300)

    def await_end(self):
        self.await_command(lambda status: status.phase.is_final)

    def end_rollouts(self):
        for each in self.client.rollouts.list():
            if not each.phase.is_final:
                if not each.spec.cancelled:
                    self.client.rollouts.cancel(each.name)
                self.client.rollouts.wait(each.name, 900)

    @contextmanager
    def _timing(self, title):
        self.rest()
        began, used = time.monotonic(), _cpu_seconds()
        yield
        self.seconds[title].append(time.monotonic() - began)
        self.cpu_seconds[title].append(_cpu_seconds() - used)


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_verbs(site, way):
    def verb(line, stdin=None):
        site.verb(way, line, stdin)

    site.new_name()
    window = f"--window '{CLOSED['schedule']}' --window-duration {CLOSED['duration']}"
    verb(f"rollout start --nodepool default --name {{id}} {window}")
    eventually(lambda: site.client.rollouts.get(site.name).hold, 300, interval=1)
    for line in (*READING_VERBS, "rollout status", "rollout pause", "rollout resume", "rollout edit --max-parallel 2"):
        verb(line)
    verb("rollout cancel")
    site.end_rollouts()
    verb(f"rollout retry {PAST}")
    site.end_rollouts()

    for begin, end in (("replace", "cancel {id}"), ("drain", "reject {id} hold"), ("reboot", "cancel {id}")):
        site.new_name()
        verb(f"{begin} node-7 --id {{id}} --gate hold")
        site.await_command(lambda status: status.remedy)
        verb(end)
        site.await_end()
    verb("submit -f -", json.dumps({"id": site.new_name(), "candidates": [SPARE], "action": "drain", **GATED}).encode())
    site.await_command(lambda status: status.remedy)
    verb("approve {id} hold")
    site.await_end()
    for line in ("wait {id}", f"release {SPARE}", "freeze", "unfreeze"):
        verb(line)


def time_routes(site):
    route = site.route
    route("POST /v1/rollouts", {**WHOLE_POOL, "name": site.new_name(), "window": CLOSED})
    eventually(lambda: site.client.rollouts.get(site.name).hold, 300, interval=1)
    for path in (*READING_PATHS, "/ui/rollouts/{id}"):
        route(f"GET {path}")
    for path in ("/v1/rollouts?dryRun=true", "/v1/rollouts?dryRun=true&plan=false", "/ui/plan"):
        route(f"POST {path}", WHOLE_POOL)
    route("PATCH /v1/rollouts/{id}", {"maxParallel": 2})
    for change in ("pause", "resume", "cancel"):
        route(f"POST /v1/rollouts/{{id}}/{change}")
    site.end_rollouts()

    command = {"candidates": ["node-7"], "launch": True, **GATED}
    route("POST /v1/commands?dryRun=true", command)
    route("POST /v1/commands", {**command, "id": site.new_name()})
    route("POST /v1/commands/{id}/cancel")
    site.await_end()
    site.client.submit(command, id=site.new_name())
    site.await_command(lambda status: status.remedy)
    route("POST /v1/approvals", {"subject": site.name, "gate": "hold", "approved": False})
    site.await_end()
    route("PUT /v1/freeze")
    route("DELETE /v1/freeze")


@contextmanager
def site_of(size):
    with machines.cluster() as plane, installation(plane) as (_, _, stack):
        api = plane.api
        large_cluster.fill(api, size)
        large_cluster.add_node(api, machines.add_pool(api, SPARE, "100%"), SPARE)
        hold = {"at": "beforeLaunch", "approval": {"allowRequester": True}}
        api.create(GATE, GATE.new({"name": "hold"}, spec=hold))
        stack.env["ORCHESTRATOR_CONTROLLERS"] = "disruption"
        stack.cli("install").check_returncode()
        stack.spawn("watcher")
        stack.workers = [stack.spawn("worker") for _ in range(2)]
        eventually(lambda: len(listed_ids(stack.redis)) == size, 900, interval=1)
        server = Http.serve(stack, ORCHESTRATOR_RATE_LIMIT="0")
        # Rollouts and approvals take a kubeconfig.
        os.environ["KUBECONFIG"] = str(plane.kubeconfig)
        yield Site(plane, stack, server.using(Account(plane, "read", "submit", "cancel", "approve", "freeze").token))


def show(site, size):
    times = {title: median(each) for title, each in site.seconds.items()}
    ranked = sorted(times, key=times.get, reverse=True)
    print(f"\n{size} nodes, {ROUNDS} rounds\nMEDIAN S  WORST S  TO KUBECTL  OWN CPU S")
    for title in ranked:
        own = f"{cpu:.2f}" if (cpu := median(site.cpu_seconds[title])) else "-"
        figures = f"{times[title]:8.3f}  {max(site.seconds[title]):7.3f}  {times[title] / times[PEER]:10.2f}  {own:>9}"
        print(f"{figures}  {title.format(id='ID')}", flush=True)
    print(f"a worker's peak memory: {max(map(peak_megabytes, site.stack.workers)):.0f} MB", flush=True)
    if size == JUDGED_SIZE:
        slowest = next(title for title in ranked if title != PEER)
        ratio = times[slowest] / times[PEER]
        verdict(
            f"the slowest, `{slowest.format(id='ID')}`, against `{PEER}`", f"{ratio:.1f} times", ratio <= TARGET, TARGET
        )


def measure(site):
    for _ in range(ROUNDS):
        for way in ("Redis", "kubeconfig"):
            site.peer()
            time_verbs(site, way)
        site.peer()
        time_routes(site)


def main():
    for size in SIZES:
        with site_of(size) as site:
            measure(site)
            show(site, size)


if __name__ == "__main__":
    main()
