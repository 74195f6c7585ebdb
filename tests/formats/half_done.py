"""Has a release begin every kind of work, and stops it half way.

The sandbox's annotations and faults from a proxy hold each piece where it is. `finishing.py` lets it go on.
"""

import json

from celery import Celery

from orchestrator import processes
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.admission import MUTATING, VALIDATING
from orchestrator.kube.objects.meta import condition, is_true, name_of
from orchestrator.sandbox import manifests
from orchestrator.sdk.testing.waiting import eventually
from tests.formats.checkout import CONTROLLERS
from tests.formats.finishing import GATE, LAUNCH, SIMULATED, UNDECIDED
from tests.formats.snapshot import KINDS
from tests.support.fleet import Fleet
from tests.support.manifests import flows, frameworks, spreads, workflows
from tests.support.space import SERVICE_ACCOUNT

# Keeps the pods of jobs off the nodes that come and go.
_RESERVED = [{"key": "reserved", "effect": "NoSchedule"}]
_CONTAINERS = [{"name": "main", "image": "simulated"}]
# So that the number of launches does not depend on how many other choices a release would try.
_ONE_CHOICE = [
    manifests.one_of("node.kubernetes.io/instance-type", "medium"),
    manifests.one_of("topology.kubernetes.io/zone", "zone-a"),
    manifests.one_of("karpenter.sh/capacity-type", "on-demand"),
]
_POOLS = {
    "quick": (None, ["replaced", "deleting", "queued", "requested", "watched"]),
    "moving": (None, ["moving"]),
    "held": ("hold", ["unanswered", "rolling-back", "active-1", "active-2"]),
    "serving": ("hold", ["waiting"]),
    "failing": ("fail", ["failed"]),
    "scarce": (None, ["applied-1", "applied-2"]),
}
# Names with a dot, and past the length at which the names made from them are cut.
_PAUSED = "paused.until-the-next-maintenance-window"
_APPLIED = "applied.with-kubectl-while-no-worker-was-running-at-all"
_START_DELAY = SIMULATED + "start-delay"
# What a node that the policy looks after is given when it is to be replaced.
OUTDATED = "example.com/outdated"
# As the release's own client is given it, which may have stored more.
REQUESTED_ROLLOUT = {"name": "requested", "selector": "group=requested", "command": {"timeout": "1h"}}


class HalfDone:
    def __init__(self, release, plane, proxy, redis_server):
        self._release, self._proxy, self._redis_server = release, proxy, redis_server
        self._api, self._fleet = plane.api, Fleet(plane)
        self.commands = []

    def begin(self):
        """The release's `serve` must be running. Returns once its other processes have come and gone."""
        self._add_machines()
        watcher, *others = (self._release.spawn(role) for role in ("watcher", "worker", "webhook"))
        self._release.http.awaited("/readyz")
        self._end_commands()
        self._begin_commands()
        self._begin_moving()
        self._begin_waiting_for_people()
        self._begin_rollouts()
        self._add_standing_rules()
        self._begin_jobs()
        self._begin_spreading()
        processes.stop(others, grace=60)
        for kind in (MUTATING, VALIDATING):
            self._api.request("DELETE", kind.path())
        self._queue_work()
        eventually(lambda: all(map(self._redis_server.redis.llen, CONTROLLERS)))
        processes.stop([watcher], grace=60)
        self._proxy.heal()

    def _add_machines(self):
        fleet = self._fleet
        # Keeps the stored pods small.
        fleet.patch(SERVICE_ACCOUNT, "default", {"automountServiceAccountToken": False}, "default")
        for name, (launch, nodes) in _POOLS.items():
            pool = manifests.node_pool(name, annotations={LAUNCH: launch} if launch else None)
            pool["spec"]["template"]["spec"]["taints"] = _RESERVED
            if launch == "fail":
                pool["spec"]["template"]["spec"]["requirements"] = _ONE_CHOICE
            self._api.create(KINDS["NodePool"], pool)
            eventually(lambda name=name: is_true(self._get("NodePool", name), "Ready"))
            for node in nodes:
                fleet.nodes(node, pool=name, labels={"group": node.partition("-")[0]})
        fleet.annotate(KINDS["NodePool"], "scarce", {SIMULATED + "sold-out": "medium"})
        fleet.plain("host", zone="b")
        for node in ("drained", "draining", "surging", "sent", "bare", "rebooting", "approved", UNDECIDED):
            fleet.plain(node, group=node)
            fleet.add_taint(node, "reserved")
        fleet.pod("drained", "drained")
        fleet.block_drain("draining")
        fleet.block_drain("deleting")
        fleet.workload("web", pod={"nodeSelector": {"karpenter.sh/nodepool": "serving"}, "tolerations": _RESERVED})
        self._slow_workload("solo", 1, {"group": "surging"})
        fleet.patch(KINDS["Node"], "host", {"metadata": {"labels": {"group": "surging"}}})
        fleet.workload("lone", pod={"nodeSelector": {"group": "bare"}, "tolerations": _RESERVED})
        fleet.plain("spare", group="bare")
        fleet.add_taint("spare", "reserved")

    def _slow_workload(self, name, replicas, nodes):
        """Its first pods are Ready, and their successors take an hour."""
        pod = {"nodeSelector": nodes, "tolerations": _RESERVED}
        self._fleet.workload(name, replicas, annotations={_START_DELAY: "1h"}, pod=pod, wait=False)
        eventually(lambda: len(self._fleet.pods(name)) == replicas)
        for each in self._fleet.pods(name):
            self._fleet.annotate(KINDS["Pod"], name_of(each), {_START_DELAY: None}, "default")
        eventually(lambda: self._get("Deployment", name)["status"].get("readyReplicas") == replicas)

    def _end_commands(self):
        self._submit("finished", "drained", action="drain", force=True)
        self._submit("replaced", launch=True)
        self._submit("failed", launch=True)
        self._submit("refused", "no-such-node")
        self._launch("cancelled", "rolling-back")
        self._release.cli("cancel", "cancelled")
        for each in self.commands:
            eventually(lambda each=each: self._status(each).get("finishedAt"))
        eventually(lambda: not self._fleet.marked())

    def _begin_commands(self):
        self._launch("waiting")
        self._submit("draining", action="drain", force=True)
        self._submit("deleting")
        self._submit("surging", surge=True, timeout="1h")
        for each in ("blocker-draining", "blocker-deleting"):
            eventually(lambda each=each: "deletionTimestamp" in self._get("Pod", each)["metadata"])
        eventually(lambda: self._status("draining")["nodes"][0].get("evicted"))
        eventually(lambda: self._status("surging").get("surged") and len(self._fleet.pods("solo")) == 2)

        self._launch("rolling-back")
        self._proxy.on(r"PATCH /api/v1/nodes/rolling-back\b", status=500)
        self._release.cli("cancel", "rolling-back")
        eventually(lambda: self._status("rolling-back").get("lastError"))

        # Its NodeClaim is made, and the release never learns of that.
        create = self._proxy.on("POST .*/nodeclaims", times=1, lose_answer=True)
        look = self._proxy.on("GET .*/nodeclaims/unanswered-0-", status=500, applies=lambda: create.hits)
        self._submit("unanswered", launch=True, timeout="1h")
        eventually(lambda: look.hits)

    def _begin_moving(self):
        """Past the commit point: one of two pods has left a node, and another node is down for its reboot."""
        self._slow_workload("pair", 2, {"karpenter.sh/nodepool": "moving"})
        self._fleet.pdb("pair", maxUnavailable=1)
        self._fleet.await_pdb("pair", lambda status: status["disruptionsAllowed"])
        self._submit("moving", launch=True, timeout="1h")
        self._fleet.annotate(KINDS["Node"], "rebooting", {SIMULATED + "reboot": "hang"})
        self._submit("rebooting", action="reboot", timeout="1h")

        eventually(lambda: self._status("moving").get("committedAt"))
        assert self._status("moving")["proof"]
        eventually(lambda: len({*self._fleet.homes("pair")} - {None}) == 2)
        eventually(lambda: self._status("rebooting")["nodes"][0]["message"] == "is down")

    def _begin_waiting_for_people(self):
        self._create("Gate", {"name": GATE}, {"at": "beforeCommit", "timeout": "1h", "approval": {}})
        for each in ("approved", UNDECIDED):
            self._submit(each, gates=[GATE], timeout="1h")
            eventually(lambda each=each: self._status(each).get("remedy"))

    def _add_standing_rules(self):
        self._create(
            "NodePolicy", {"name": "standing"}, {"selector": "group=watched", "when": {"annotation": OUTDATED}}
        )
        # Without its Secret it has nowhere to send anything.
        self._create("Notifier", {"name": "chat"}, {"apprise": {"name": "absent", "key": "urls"}, "events": ["stuck"]})
        eventually(lambda: self._get("NodePolicy", "standing").get("status"))
        eventually(lambda: self._get("Notifier", "chat").get("status"))

    def _begin_rollouts(self):
        spec = REQUESTED_ROLLOUT | {"paused": True}
        self._release.python("-c", f"import orchestrator; orchestrator.Client().rollouts.start({spec})")
        self._create("NodeRollout", {"name": _PAUSED}, {"selector": "group=queued", "paused": True})
        self._create("NodeRollout", {"name": "active"}, {"selector": "group=active"})
        nodes = eventually(lambda: self._get("NodeRollout", "active").get("status", {}).get("nodes"))
        command = eventually(lambda: self._get("NodeRollout", "active")["status"]["nodes"][0].get("command"))
        eventually(lambda: "is not Initialized" in self._status(command).get("message", ""))
        for node in ("queued", "requested", nodes[1]["name"]):
            eventually(lambda node=node: "orchestrator.dev/queued" in self._fleet.taints(node))

    def _begin_jobs(self):
        self._apply(frameworks.framework(frameworks.role(min_succeeded=1)))
        for step in "ab":
            self._apply(flows.template(step))
        self._apply(flows.flow({"a": [], "b": ["a"]}))
        one, last = workflows.task("one", branch="exitCode == 0"), workflows.task("two")
        self._apply(workflows.workflow(workflows.serial("one", "two"), one, workflows.task("branch"), last))

        def running():
            pods = self._api.items(KINDS["Pod"], fieldSelector="spec.nodeName=host,status.phase=Running")
            states = [each.get("status", {}).get("state") for each in self._api.items(KINDS["Framework"])]
            return len(pods) == 3 and states == ["AttemptRunning"] * 2

        eventually(running)
        # A node whose pod is still to be made, under a name that comes from the node's UID.
        refusal = self._proxy.on("POST /api/v1/namespaces/default/pods$", status=500)
        self._apply(workflows.workflow(workflows.task("podless"), name="podless"))
        eventually(lambda: refusal.hits)

    def _begin_spreading(self):
        """One pod has been placed. Another has a reservation, and was then refused by the API server."""
        job = self._spread_job("ws", "batch")
        eventually(lambda: self._get("WorkloadSpread", "ws").get("status"))
        self._pod_of(job, "placed", schedulerName="nobody")
        eventually(lambda: self._get("WorkloadSpread", "ws")["status"]["subsetStatuses"][0]["replicas"] == 1)
        try:
            self._pod_of(job, "reserved", restartPolicy="Sometimes")
        except KubeError as error:
            assert error.status == 422
        assert self._redis_server.redis.hexists("orchestrator:v1:spread:places:default/ws", "create:reserved")

    def _queue_work(self):
        """By each way in, and with endings that between them count every metric that has labels."""
        self._submit("doomed", "failed", launch=True)
        fields = {"id": "pending", "candidates": [self._status("replaced")["nodes"][1]["name"]], "launch": True}
        self._release.python("-c", f"import orchestrator; orchestrator.Client().submit({fields})")
        self._release.cli("drain", "bare", "--id=bare")
        self._release.cli("approve", "approved", GATE)
        with Celery(broker=self._redis_server.url, set_as_current=False) as app:
            app.send_task("orchestrator.submit", [{"id": "sent", "candidates": ["sent"]}], queue="disruption")
        spec = {"candidates": ["applied-1", "applied-2"], "launch": True, "fallbackInstanceTypes": ["large"]}
        self._create("Disruption", {"name": _APPLIED}, spec)
        self.commands += ["pending", "bare", "sent", _APPLIED]

        self._apply(frameworks.framework(frameworks.role(retries=1, sim={"exit-code": 1}), name="retried"))
        self._apply(frameworks.framework(frameworks.role(dnsPolicy="Unheard"), name="invalid"))
        self._apply(flows.flow({"b": []}, name="queued"))
        self._apply(workflows.workflow(workflows.task("queued"), name="queued"))
        job = self._spread_job("adaptive", "crowded", scheduleStrategy=spreads.adaptive(1))
        mark = {"apps.kruise.io/matched-workloadspread": json.dumps({"name": "adaptive", "subset": "a"})}
        self._pod_of(job, "stuck", mark, nodeSelector={"zone": "a"})
        self._pod_of(job, "unmarked", nodeName="host")
        eventually(lambda: condition(self._get("Pod", "stuck"), "PodScheduled"))

    def _spread_job(self, spread, name, **fields):
        """A Job that no controller runs, so that its pods are the ones made here."""
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": {"restartPolicy": "Never", "containers": _CONTAINERS}}
        spec = {"managedBy": "example.com/nobody", "manualSelector": True, "selector": {"matchLabels": labels}}
        job = self._create("Job", {"name": name, "namespace": "default"}, spec | {"template": template})
        self._apply(spreads.spread(2, None, name=spread, target=name, kind="Job", api_version="batch/v1", **fields))
        return job

    def _pod_of(self, job, name, annotations=None, **spec):
        metadata = KINDS["Job"].child_metadata(job, name) | {"annotations": annotations}
        self._create(
            "Pod", metadata | {"labels": {"app": job["metadata"]["name"]}}, {"containers": _CONTAINERS, **spec}
        )

    def _submit(self, command_id, node=None, **fields):
        response = self._release.http.post(
            "/v1/commands", {"id": command_id, "candidates": [node or command_id], **fields}
        )
        assert "phase" in response.json(), response.data
        self.commands.append(command_id)

    def _launch(self, command_id, node=None):
        self._submit(command_id, node, launch=True, timeout="1h")
        eventually(lambda: "is not Initialized" in self._status(command_id)["message"])

    def _status(self, command_id):
        return self._release.http.get(f"/v1/commands/{command_id}").json()

    def _get(self, kind, name):
        return self._api.get(KINDS[kind], name, None if kind.startswith(("Node", "Notifier")) else "default")

    def _create(self, kind, metadata, spec):
        return self._api.create(KINDS[kind], KINDS[kind].new(metadata, spec=spec))

    def _apply(self, obj):
        self._create(obj["kind"], obj["metadata"] | {"namespace": "default"}, obj["spec"])
