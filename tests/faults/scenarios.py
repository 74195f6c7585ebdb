"""One small piece of work for each controller, which must end the same way whatever goes wrong meanwhile.

Every object's name begins with the run's, so that many can share a cluster.
"""

from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from orchestrator import Unavailable, UnknownCommand, controllers
from orchestrator.controllers.disruption.checks.node_budgets import NODE_BUDGET
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.providers.karpenter.api import POOL_LABEL
from orchestrator.controllers.jobflow.kinds import JOB_TEMPLATE
from orchestrator.kube.install import crds, priority_classes
from orchestrator.kube.objects.kinds import DEPLOYMENT, PDB, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import created_at
from orchestrator.sandbox import manifests, sandbox
from orchestrator.sandbox.karpenter.launch import LAUNCH
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.faults.checker import GATES, subset
from tests.faults.reading import annotation, holds, home, is_going, label, name, phase
from tests.faults.witness import KINDS, Witness
from tests.faults.workloads import RELEASED
from tests.support.manifests import flows, frameworks, spreads, workflows

SOAK_BUDGET = 14
# Keeps workloads off the nodes that come and go.
_RESERVED = [{"key": "reserved", "effect": "NoSchedule"}]


@contextmanager
def cluster():
    ours = [crd for each in controllers.load_all() for crd in each.crds()]
    chaos = crds.definition(replace(KINDS["PodChaos"], inline_status=True), crds.ANYTHING, crds.ANYTHING, {})
    with sandbox.running(other_crds=[*ours, chaos]) as plane:
        priority_classes.install(plane.api, [one for each in controllers.load_all() for one in each.priority_classes()])
        yield plane


class Site:
    """A cluster with a few lasting nodes and pools, and a witness to all that then happens."""

    def __init__(self, api, client, budget="100%", hosts=8):
        self.api, self.client, self.witness = api, client, Witness(api)
        for pool, launch in {
            "quick": None,
            "rolling": None,
            "repaired": None,
            "held": "hold",
            "failing": "fail",
        }.items():
            manifest = manifests.node_pool(pool, annotations={LAUNCH: launch} if launch else None, budget=budget)
            manifest["spec"]["template"]["spec"]["taints"] = _RESERVED
            self.create("NodePool", manifest)
        api.create(NODE_BUDGET, NODE_BUDGET.new({"name": "generous"}, spec={"nodes": "100%"}))
        for gate, point in GATES.items():
            container = {"name": "main", "image": "simulated", "command": ["echo", "well"]}
            spec = {"at": point, "job": {"template": {"spec": {"containers": [container]}}}}
            api.create(GATE, GATE.new({"name": gate}, spec=spec))
        for number in range(hosts):
            self.create("Node", manifests.plain_node(f"host-{number}", {"zone": "ab"[number % 2]}))
        eventually(
            lambda: (
                sum(holds(each, "Ready") for kind in ("NodePool", "Node") for each in self.witness.all(kind))
                == 5 + hosts
            )
        )

    def create(self, kind, obj):
        kind = KINDS.get(kind, kind)
        is_namespaced = not kind.name.startswith(("Node", "Disruption"))
        return self.api.create(
            kind, {**obj, "metadata": {**obj["metadata"], **({"namespace": "default"} if is_namespaced else {})}}
        )

    def add_machine(self, node, pool, **labels):
        claim = manifests.node_claim(self.witness.get("NodePool", pool), node)
        claim["metadata"]["labels"] |= labels
        self.create("NodeClaim", claim)

    def add_plain(self, node, annotations=None):
        self.create("Node", manifests.plain_node(node, {"plain": "true"}) | {"spec": {"taints": _RESERVED}})
        containers = [{"name": "main", "image": "simulated"}]
        metadata = {"name": node, "annotations": annotations}
        self.create("Pod", KINDS["Pod"].new(metadata, spec={"nodeName": node, "containers": containers}))

    def is_up(self, node):
        claim = self.witness.get("NodeClaim", f"{node}-claim")
        return holds(claim, "Initialized") if claim else phase(self.witness.get("Pod", node)) == "Running"

    def outcome(self, command_id):
        with suppress(UnknownCommand, Unavailable):
            status = self.client.get(command_id)
            return (status.phase, status.reason) if status.phase.is_final else None


class Scenario:
    # The controller and the start of the keys whose writes are counted.
    scope = ""

    def __init__(self, site, run):
        self.site, self.name = site, run

    def prepare(self):
        pass

    def is_prepared(self):
        return True

    def _status(self, kind):
        return (self.site.witness.get(kind, self.name) or {}).get("status", {})


class Replace(Scenario):
    scope, pool, fields, expected = "disruption:", "quick", {"launch": True}, ("Succeeded", "Completed")

    def prepare(self):
        self.site.add_machine(self.name, self.pool, run=self.name)

    def is_prepared(self):
        return self.site.is_up(self.name)

    def start(self):
        self.site.client.submit(id=self.name, candidates=[self.name], **self.fields)

    def outcome(self):
        return self.site.outcome(self.name)


class Rollback(Replace):
    pool, fields, expected = "held", {"launch": True, "timeout": "8s"}, ("Failed", "Timeout")


class Drain(Replace):
    fields = {"force": True, "provider": "none"}

    def prepare(self):
        self.site.add_plain(self.name)


class Gated(Replace):
    fields = {"launch": True, "gates": list(GATES)}


class Reboot(Drain):
    fields = {"force": True, "action": "reboot"}


class Repair(Replace):
    """A policy's own writes. The rollout and the command that follow are those of other scenarios."""

    scope, expected = "disruption:policy/", ("Idle", 1, [None])

    def start(self):
        spec = {"selector": f"run={self.name}", "when": {"annotation": "example.com/broken"}}
        self.site.create("NodePolicy", KINDS["NodePolicy"].new({"name": self.name}, spec=spec))
        patch = {"metadata": {"annotations": {"example.com/broken": "true"}}}
        self.site.api.request(
            "PATCH", KINDS["Node"].path(self.name), patch, content_type="application/merge-patch+json"
        )

    def outcome(self):
        status = self._status("NodePolicy")
        if (runs := status.get("runs")) and all("finishedAt" in run for run in runs) and not status["matching"]:
            return status["phase"], status["started"], [run.get("failure") for run in runs]
        return None


class Move(Replace):
    """Two pods that only its own pool can hold."""

    pool_fields, kind, replicas, crashes_on_new_nodes = {}, DEPLOYMENT, 2, False

    def prepare(self):
        pool = manifests.node_pool(
            self.name, annotations={PREFIX + "crashes": "*"} if self.crashes_on_new_nodes else {}
        )
        pool["spec"] |= self.pool_fields
        pool["spec"]["template"]["spec"]["taints"] = _RESERVED
        self.site.create("NodePool", pool)
        eventually(lambda: holds(self.site.witness.get("NodePool", self.name), "Ready"))
        if "replicas" not in self.pool_fields:
            self.site.add_machine(self.name, self.name)
        self.site.create(self.kind, self.workload())

    def workload(self):
        workload = manifests.deployment(self.name, self.replicas) | {"kind": self.kind.name}
        pod = workload["spec"]["template"]["spec"]
        pod |= {"nodeSelector": {POOL_LABEL: self.name}, "tolerations": _RESERVED}
        pod["containers"][0]["readinessProbe"] = {"exec": {"command": ["true"]}}
        return workload

    def is_prepared(self):
        claims = [each for each in self.site.witness.all("NodeClaim") if label(each, POOL_LABEL) == self.name]
        return len(self._homes()) == self.replicas and all(holds(each, "Initialized") for each in claims)

    def start(self):
        self.site.client.submit(id=self.name, candidates=self._homes()[:1], **self.fields)

    def outcome(self):
        """Only once all its pods are Ready."""
        return super().outcome() if len(self._homes()) == self.replicas else None

    def _pods(self):
        return [each for each in self.site.witness.all("Pod") if label(each, "app") == self.name and not is_going(each)]

    def _homes(self):
        return [home(each) for each in self._pods() if holds(each, "Ready")]


class NoPlace(Move):
    expected = "Failed", "NoPlace"

    def start(self):
        taints = [*_RESERVED, {"key": "others", "effect": "NoSchedule"}]
        path, patch = KINDS["NodePool"].path(self.name), {"spec": {"template": {"spec": {"taints": taints}}}}
        self.site.api.request("PATCH", path, patch, content_type="application/merge-patch+json")
        super().start()


class Static(Move):
    pool_fields = {"replicas": 1}


class Surge(Move):
    """A lone pod, which only a surge can move without an outage."""

    replicas = 1


class Return(Move):
    """A move that is given up. It is over once the workload is as it was, on its old node."""

    # It bounds the launch as well, and so must outlast a stall and a takeover.
    fields = {"launch": True, "timeout": "45s"}

    def outcome(self):
        ending = self.site.outcome(self.name)
        is_back = self._homes() == [self.name] * self.replicas and len(self._pods()) == self.replicas
        return ending if is_back or ending != self.expected else None


class UndoneSurge(Return):
    crashes_on_new_nodes, expected = True, ("Failed", "SuccessorNotReady")


class MemberGoesBack(UndoneSurge):
    kind = STATEFUL_SET


class NeverYields(Return):
    kind, replicas, expected = STATEFUL_SET, 1, ("Failed", "Blocked")

    def prepare(self):
        super().prepare()
        spec = {"selector": {"matchLabels": {"app": self.name}}, "maxUnavailable": 0}
        self.site.create(PDB, PDB.new({"name": self.name}, spec=spec))

    def is_prepared(self):
        budget = self.site.witness.get("PodDisruptionBudget", self.name) or {}
        return super().is_prepared() and budget.get("status", {}).get("currentHealthy")


class CancelledMove(Return):
    """It is cancelled while it waits for a successor that takes an hour to start."""

    replicas, fields, expected, is_cancelled = 1, {"launch": True}, ("Cancelled", "Cancelled"), False

    def prepare(self):
        super().prepare()
        (first,) = eventually(self._pods)
        patch = {"metadata": {"annotations": {PREFIX + "start-delay": None}}}
        self.site.api.request("PATCH", POD.path_of(first), patch, content_type="application/merge-patch+json")

    def workload(self):
        workload = super().workload()
        workload["spec"]["template"]["metadata"]["annotations"] = {PREFIX + "start-delay": "1h"}
        return workload

    def outcome(self):
        if not self.is_cancelled and any(annotation(each, RELEASED) for each in self._pods()):
            with suppress(Unavailable):
                self.site.client.cancel(self.name, timeout=0)
                self.is_cancelled = True
        return super().outcome()


class Rollout(Replace):
    scope = "disruption:rollout/"

    def start(self):
        self.site.create(
            "NodeRollout", KINDS["NodeRollout"].new({"name": self.name}, spec={"selector": f"run={self.name}"})
        )

    def outcome(self):
        status = self._status("NodeRollout")
        return (status["phase"], status["reason"]) if "finishedAt" in status else None


class Framework(Scenario):
    scope, expected = "framework:", ("Succeeded", 0, [0, 0])

    def start(self):
        role = frameworks.role(tasks=2, min_succeeded=2, sim={"exit-code": 0, "duration": "500ms"})
        self.site.create("Framework", frameworks.framework(role, name=self.name))

    def outcome(self):
        if (status := self._status("Framework")).get("state") == "Completed":
            attempt = status["attemptStatus"]
            tries = [task["attemptStatus"]["id"] for task in attempt["taskRoleStatuses"][0]["taskStatuses"]]
            return attempt["completionStatus"]["phrase"], attempt["id"], tries
        return None


class JobFlow(Scenario):
    scope, expected = "jobflow:", ("Succeed", 2)

    def start(self):
        first, second = f"{self.name}a", f"{self.name}b"
        for step in (first, second):
            self.site.create(JOB_TEMPLATE, flows.template(step, flows.task(sim={"exit-code": 0})))
        self.site.create("JobFlow", flows.flow({first: [], second: [first]}, self.name))

    def outcome(self):
        status = self._status("JobFlow")
        ending = status.get("state", {}).get("phase")
        return (ending, len(status.get("completedJobs", []))) if ending in ("Succeed", "Failed") else None


class Workflow(Scenario):
    scope, expected = "workflow:", ["PodChaos", "Serial", "Task", "Task"]

    def start(self):
        entry, probe, fault, last = (f"{self.name}-{each}" for each in ("entry", "probe", "fault", "last"))
        templates = [
            workflows.serial(probe, last, name=entry),
            workflows.task(probe, "echo well", **{fault: 'exitCode == 0 && stdout == "well"'}),
            workflows.chaos(fault, deadline="6s"),
            workflows.task(last, "true"),
        ]
        self.site.create("Workflow", workflows.workflow(*templates, name=self.name))

    def outcome(self):
        if holds(self.site.witness.get("Workflow", self.name), "Accomplished"):
            return sorted(
                each["spec"]["type"]
                for each in self.site.witness.all("WorkflowNode")
                if name(each).startswith(self.name)
            )
        return None


class Spread(Scenario):
    """It adopts two pods and gives them costs."""

    scope, expected, replicas = "spread:", "counted", 2

    def prepare(self):
        self._deploy()

    def is_prepared(self):
        # A pod of the spread's own second is reported as having missed it, which would add writes to some runs only.
        before = datetime.now(UTC).replace(microsecond=0)
        return [phase(each) for each in self._pods() if created_at(each) < before] == ["Running"] * self.replicas

    def start(self):
        self.site.create("WorkloadSpread", spreads.spread(2, None, name=self.name, target=self.name))

    def outcome(self):
        pods, statuses = self._pods(), self._status("WorkloadSpread").get("subsetStatuses", [])
        marked = [sum(subset(pod) == (self.name, part) for pod in pods) for part in "ab"]
        has_costs = all(annotation(pod, "controller.kubernetes.io/pod-deletion-cost") for pod in pods)
        is_counted = [each["replicas"] for each in statuses] == marked and sum(marked) == self.replicas
        return "counted" if is_counted and has_costs else None

    def _deploy(self):
        deployment = manifests.deployment(self.name, self.replicas)
        deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = {}
        self.site.create(DEPLOYMENT, deployment)

    def _pods(self):
        return [pod for pod in self.site.witness.all("Pod") if name(pod).startswith(f"{self.name}-")]


class Placement(Spread):
    """Its pods come through the webhook, or are adopted if that fails."""

    replicas = 4

    def prepare(self):
        pass

    def is_prepared(self):
        return True

    def start(self):
        super().start()
        self._deploy()


class Admission(Placement):
    """The faults strike the webhook. A pod of the capped subset is deleted too."""

    scope, has_deleted = "webhook:", False

    def outcome(self):
        statuses = self._status("WorkloadSpread").get("subsetStatuses", [])
        if super().outcome() is None or any(each.keys() & {"creatingPods", "deletingPods"} for each in statuses):
            return None
        if self.has_deleted:
            return None if self.has_deleted in map(name, self._pods()) else self.expected
        pod = min(self._pods(), key=subset)
        self.site.api.delete(POD, pod)
        self.has_deleted = name(pod)
        return None


MOVES = (Surge, UndoneSurge, MemberGoesBack, NeverYields, CancelledMove)
EVERY = (Replace, Rollback, Drain, Move, NoPlace, Static, Gated, Reboot, Rollout, Repair)
EVERY += (Framework, JobFlow, Workflow, Spread)
