"""Sets up and inspects the sandbox's machines, as a cluster's administrator would."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from orchestrator.controllers.disruption.checks.node_budgets import NODE_BUDGET
from orchestrator.controllers.disruption.gates.record import APPROVAL, GATE
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT, NO_SCALE_DOWN
from orchestrator.controllers.disruption.nodes.markers import DRAINED, PLACEHOLDER, REBOOTED_AT, STATUS_TAINT
from orchestrator.controllers.disruption.pods.marks import DRAIN_LABEL
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL, POOL_LABEL
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.controllers.disruption.storage.notifiers import NOTIFIER
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.queries import QUERY
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.admission import MUTATING, VALIDATING
from orchestrator.kube.objects.kinds import (
    DAEMON_SET,
    DEPLOYMENT,
    EVENT,
    JOB,
    LEASE,
    NODE,
    PDB,
    POD,
    REPLICA_SET,
    SECRET,
    STATEFUL_SET,
    VOLUME,
    VOLUME_ATTACHMENT,
    VOLUME_CLAIM,
)
from orchestrator.kube.objects.meta import (
    annotations_of,
    condition,
    is_deleting,
    is_true,
    labels_of,
    name_of,
    timestamp,
    uid_of,
)
from orchestrator.kube.objects.nodes import has_taint, taints_of
from orchestrator.sandbox import manifests
from orchestrator.sandbox.karpenter.launch import LAUNCH
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.mirror import watches_of

STOP_DELAY = PREFIX + "stop-delay"


def moved_back(status, **by):
    """With every time in it earlier."""
    if isinstance(status, list):
        return [moved_back(each, **by) for each in status]
    if not isinstance(status, dict):
        return status
    return {
        name: (datetime.fromisoformat(value) - timedelta(**by)).isoformat()
        if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\dT", value)
        else moved_back(value, **by)
        for name, value in status.items()
    }


class Fleet:
    def __init__(self, plane):
        self.plane, self.api = plane, plane.api
        self.plain_names = set()

    def _await(self, kind, full_name, reached):
        watches_of(self.plane).await_object(kind, full_name, reached)

    def lift_default_budgets(self):
        """Most tests take several nodes of a small cluster at once."""
        if self.api.get(NODE_BUDGET, "generous") is None:
            self.api.create(NODE_BUDGET, NODE_BUDGET.new({"name": "generous"}, spec={"nodes": "100%"}))

    def restore_default_budgets(self):
        self.api.request("DELETE", NODE_BUDGET.path("generous"))

    def pool(self, name="default", launch=None, consolidate_after="Never", requirements=(), budgets=None, **spec):
        """`launch` applies to the replacements built from the pool, and not to `nodes()`."""
        pool = manifests.node_pool(name, consolidate_after, {LAUNCH: launch} if launch else None)
        pool["spec"]["template"]["spec"]["requirements"] += requirements
        pool["spec"]["disruption"] |= {"budgets": budgets} if budgets else {}
        pool["spec"] |= spec
        self.api.create(NODE_POOL, pool)
        self._await(NODE_POOL, name, lambda pool: is_true(pool, "Ready"))

    def plain(self, *names, capacity=None, **labels):
        self.plain_names.update(names)
        for name in names:
            self.api.create(NODE, manifests.plain_node(name, labels) | {"status": {"capacity": capacity or {}}})
        for name in names:
            self._await(NODE, name, lambda node: is_true(node, "Ready") and not taints_of(node))

    def nodes(self, *names, pool="default", launch=None, labels=None, annotations=None, requests=None):
        """Makes the NodeClaim `<name>-claim` and waits until it has got as far as `launch` lets it."""
        if self.api.get(NODE_POOL, pool) is None:
            self.pool(pool)
        for name in names:
            claim = manifests.node_claim(self.api.get(NODE_POOL, pool), name)
            claim["metadata"]["labels"] |= labels or {}
            claim["metadata"]["annotations"] |= ({LAUNCH: launch} if launch else {}) | (annotations or {})
            claim["spec"] |= {"resources": {"requests": requests}} if requests else {}
            self.api.create(NODE_CLAIM, claim)
        for name in names:
            if launch == "stall":
                eventually(lambda name=name: condition(self.claim(name), "Launched"))
            else:
                self.await_stage(f"{name}-claim", "Registered" if launch == "hold" else "Initialized")

    def await_stage(self, claim, stage="Initialized"):
        self._await(NODE_CLAIM, claim, lambda found: is_true(found, stage))

    def initialize(self, claim):
        self.annotate(NODE_CLAIM, claim, {LAUNCH: None})
        self.await_stage(claim)

    def node(self, name):
        return self.api.get(NODE, name)

    def claim(self, node):
        return self.api.get(NODE_CLAIM, f"{node}-claim")

    def claim_names(self):
        return sorted(name_of(claim) for claim in self.api.items(NODE_CLAIM) if not is_deleting(claim))

    def is_alive(self, node):
        return all(obj and not is_deleting(obj) for obj in (self.node(node), self.claim(node)))

    def remove(self, node):
        self.api.delete(NODE_CLAIM, self.claim(node))
        eventually(lambda: not self.claim(node))

    def patch(self, kind, name, patch, namespace=None, subresource=None):
        path = kind.path(name, namespace, subresource)
        return self.api.request("PATCH", path, patch, content_type="application/merge-patch+json")

    def annotate(self, kind, name, annotations, namespace=None):
        self.patch(kind, name, {"metadata": {"annotations": annotations}}, namespace)

    def add_taint(self, node, key, value=None):
        taint = {"key": key, "effect": "NoSchedule"} | ({"value": value} if value else {})
        self.patch(NODE, node, {"spec": {"taints": [*taints_of(self.node(node)), taint]}})

    def taints(self, node):
        return {taint["key"]: taint.get("value") for taint in taints_of(self.node(node))}

    def set_ready(self, node, status):
        self.patch(NODE, node, {"status": {"conditions": [{"type": "Ready", "status": status}]}}, None, "status")

    def pod(self, name, node, annotations=None, requests=None, labels=None, wait=True, **spec):
        container = {"name": "main", "image": "simulated", "resources": {"requests": requests, "limits": requests}}
        metadata = {"name": name, "namespace": "default", "annotations": annotations, "labels": labels}
        self.api.create(POD, POD.new(metadata, spec={"nodeName": node, "containers": [container], **spec}))
        # Karpenter has seen the pod once the kubelet, which shares its cache, has started it.
        if wait:
            self._await(POD, f"default/{name}", lambda pod: pod["status"]["phase"] != "Pending")

    def workload(self, name, replicas=1, kind=DEPLOYMENT, annotations=None, pod=None, needs=None, wait=True, **spec):
        """Returns once its pods are Ready, on whichever nodes exist by now. `needs` are each pod's requests."""
        obj = manifests.deployment(name, replicas, annotations) | {"kind": kind.name}
        obj["spec"] |= spec
        obj["spec"]["template"]["spec"] |= pod or {}
        # Without one, each successor is watched for some seconds.
        obj["spec"]["template"]["spec"]["containers"][0].setdefault("readinessProbe", {"tcpSocket": {"port": 80}})
        if needs:
            obj["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": needs, "limits": needs}
        if kind is DAEMON_SET:
            del obj["spec"]["replicas"]
        self.api.create(kind, obj)
        field = "numberReady" if kind is DAEMON_SET else "readyReplicas"
        eventually(lambda: not wait or self.api.get(kind, name, "default")["status"].get(field) == replicas)

    def pods(self, app):
        return [pod for pod in self.api.items(POD, labelSelector=f"app={app}") if not is_deleting(pod)]

    def homes(self, app):
        """The nodes of its pods, with None for one that has none."""
        return sorted((pod["spec"].get("nodeName") for pod in self.pods(app)), key=str)

    def placeholders(self):
        return self.api.items(POD, labelSelector=PLACEHOLDER)

    def volume(self, name, key, *values):
        """A bound claim whose volume can be reached only from nodes with that label. Returns a pod's `volumes`."""
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}
        shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        source = {"capacity": {"storage": "1Gi"}, "local": {"path": "/simulated"}}
        affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        self.api.create(VOLUME, VOLUME.new({"name": name}, spec=shared | source | affinity))
        # A claim that comes sooner can miss its volume, and is then bound only at the controller's next round.
        eventually(lambda: self.api.get(VOLUME, name)["status"]["phase"] == "Available")
        spec = shared | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
        self.api.create(VOLUME_CLAIM, VOLUME_CLAIM.new({"name": name, "namespace": "default"}, spec=spec))
        eventually(lambda: self.api.get(VOLUME_CLAIM, name, "default")["status"]["phase"] == "Bound")
        return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]

    def pdb(self, name, app=None, **spec):
        spec["selector"] = {"matchLabels": {"app": app or name}}
        self.api.create(PDB, PDB.new({"name": name, "namespace": "default"}, spec=spec))
        self.await_pdb(name, lambda status: status.get("observedGeneration"))

    def await_pdb(self, name, reached):
        eventually(lambda: reached(self.api.get(PDB, name, "default")["status"]))

    def block_drain(self, node, wait=True):
        """On a node of Karpenter's we leave the pod alone, so that it holds the machine once its end is ordered."""
        labels = {DRAIN_LABEL: "skip"} if POOL_LABEL in labels_of(self.node(node)) else None
        self.pod(f"blocker-{node}", node, {STOP_DELAY: "1h"}, labels=labels, wait=wait)

    def unblock_drain(self, node):
        self.annotate(POD, f"blocker-{node}", {STOP_DELAY: None}, "default")

    def cordoned(self):
        return [name_of(node) for node in self.api.items(NODE) if node["spec"].get("unschedulable")]

    def marked(self):
        """The Nodes and NodeClaims that carry a guard, or anything of ours but the note that they are drained."""
        return sorted(
            name_of(obj)
            for kind in (NODE, NODE_CLAIM)
            for obj in self.api.items(kind)
            if '"orchestrator.dev/'
            in json.dumps([[*annotations_of(obj).keys() - {DRAINED, REBOOTED_AT}], taints_of(obj), [*labels_of(obj)]])
            or has_taint(obj, STATUS_TAINT)
            or {DO_NOT_DISRUPT, NO_SCALE_DOWN} & annotations_of(obj).keys()
        )

    def events(self, obj):
        """The reasons of our events about an object, in the order they were sent."""
        found = self.api.items(EVENT, "default", fieldSelector=f"involvedObject.uid={uid_of(obj)},source=orchestrator")
        return [event["reason"] for event in sorted(found, key=lambda each: int(each["metadata"]["resourceVersion"]))]

    def record(self, command_id):
        return self.api.get(DISRUPTION, command_id)

    def age(self, command_id, **by):
        """Makes one command older, and no other, by moving back every time in its record. Real workers see that too."""
        current = self.record(command_id)
        self.api.set_status(DISRUPTION, current, moved_back(current["status"], **by))

    def gate(self, name, at, **spec):
        self.api.create(GATE, GATE.new({"name": name}, spec={"at": at, **spec}))

    def job_gate(self, name, at, script, **spec):
        container = {"name": "main", "image": "simulated", "command": ["sh", "-c", script]}
        self.gate(name, at, job={"template": {"spec": {"containers": [container]}}}, **spec)

    def secret(self, name, **data):
        """In the orchestrator's namespace."""
        with suppress(NotFound):
            self.api.request("DELETE", SECRET.path(name, "kube-system"))
        self.api.create(SECRET, SECRET.new({"name": name, "namespace": "kube-system"}, stringData=data))

    def set_condition(self, node, name, status="True", **ago):
        others = [each for each in self.node(node)["status"]["conditions"] if each["type"] != name]
        new = {"type": name, "status": status, "lastTransitionTime": timestamp(datetime.now(UTC) - timedelta(**ago))}
        self.patch(NODE, node, {"status": {"conditions": [*others, new]}}, None, "status")

    def wipe(self):
        ours = (NODE_POLICY, NOTIFIER, FREEZE, NODE_ROLLOUT, DISRUPTION, NODE_BUDGET, GATE, APPROVAL, QUERY, JOB)
        workloads = (VALIDATING, MUTATING, DEPLOYMENT, REPLICA_SET, STATEFUL_SET, DAEMON_SET, PDB, POD, VOLUME_CLAIM)

        every = (*ours, *workloads, VOLUME, VOLUME_ATTACHMENT, NODE_CLAIM, NODE, NODE_POOL)

        def is_empty():
            _, stored = watches_of(self.plane).stored(every)
            left = [kind for kind in every if stored[kind]]
            for kind in left:
                for obj in self.api.items(kind):
                    with suppress(NotFound):
                        self.api.request("DELETE", kind.path_of(obj), {"gracePeriodSeconds": 0})
                        if obj["metadata"].get("finalizers"):
                            self.patch(
                                kind, name_of(obj), {"metadata": {"finalizers": None}}, obj["metadata"].get("namespace")
                            )
            return not left

        eventually(is_empty)
        for lease in self.api.items(LEASE, "kube-system"):
            if name_of(lease).startswith("orchestrator-"):
                self.api.request("DELETE", LEASE.path_of(lease))
