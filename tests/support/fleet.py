"""Sets up and inspects the sandbox's machines, as a cluster's administrator would."""

import json
from contextlib import suppress
from datetime import datetime, timedelta

from orchestrator.controllers.disruption import record
from orchestrator.controllers.disruption.record import DISRUPTION
from orchestrator.kube import crds
from orchestrator.kube.errors import NotFound
from orchestrator.kube.karpenter import DO_NOT_DISRUPT, NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects import (
    DEPLOYMENT,
    EVENT,
    LEASE,
    NODE,
    POD,
    Kind,
    annotations_of,
    condition,
    is_deleting,
    is_true,
    name_of,
    taints_of,
    uid_of,
)
from orchestrator.sandbox import manifests
from orchestrator.sandbox.karpenter_launch import LAUNCH
from tests.support.waiting import eventually

REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets")


class Fleet:
    def __init__(self, plane):
        self.api = plane.api
        crds.install(self.api, record.definition())

    def pool(self, name="default", launch=None, consolidate_after="Never", requirements=()):
        """`launch` applies to the replacements built from the pool, and not to `nodes()`."""
        pool = manifests.node_pool(name, consolidate_after, {LAUNCH: launch} if launch else None)
        pool["spec"]["template"]["spec"]["requirements"] += requirements
        self.api.create(NODE_POOL, pool)
        eventually(lambda: is_true(self.api.get(NODE_POOL, name), "Ready"))

    def nodes(self, *names, pool="default", launch=None, labels=None, annotations=None):
        """Makes the NodeClaim `<name>-claim` and waits until it has got as far as `launch` lets it."""
        if self.api.get(NODE_POOL, pool) is None:
            self.pool(pool)
        for name in names:
            claim = manifests.node_claim(self.api.get(NODE_POOL, pool), name)
            claim["metadata"]["labels"] |= labels or {}
            claim["metadata"]["annotations"] |= ({LAUNCH: launch} if launch else {}) | (annotations or {})
            self.api.create(NODE_CLAIM, claim)
        for name in names:
            if launch == "stall":
                eventually(lambda name=name: condition(self.claim(name), "Launched"))
            else:
                self.await_stage(f"{name}-claim", "Registered" if launch == "hold" else "Initialized")

    def await_stage(self, claim, stage="Initialized"):
        eventually(lambda: is_true(self.api.get(NODE_CLAIM, claim) or {}, stage))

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

    def pod(self, name, node, annotations=None, requests=None):
        container = {"name": "main", "image": "simulated", "resources": {"requests": requests, "limits": requests}}
        metadata = {"name": name, "namespace": "default", "annotations": annotations}
        self.api.create(POD, POD.new(metadata, spec={"nodeName": node, "containers": [container]}))

    def block_drain(self, node, wait=True):
        self.pod(f"blocker-{node}", node, {DO_NOT_DISRUPT: "true"})
        # Karpenter has seen the pod once the kubelet, which shares its cache, has started it.
        eventually(lambda: not wait or is_true(self.api.get(POD, f"blocker-{node}", "default"), "Ready"))

    def unblock_drain(self, node):
        self.annotate(POD, f"blocker-{node}", {DO_NOT_DISRUPT: None}, "default")

    def marked(self):
        """The Nodes and NodeClaims that carry anything of ours, or a guard."""
        return sorted(
            name_of(obj)
            for kind in (NODE, NODE_CLAIM)
            for obj in self.api.items(kind)
            if '"orchestrator.dev/' in json.dumps([annotations_of(obj), taints_of(obj)])
            or DO_NOT_DISRUPT in annotations_of(obj)
        )

    def events(self, obj):
        """The reasons of our events about an object, in the order they were sent."""
        found = self.api.items(EVENT, "default", fieldSelector=f"involvedObject.uid={uid_of(obj)},source=orchestrator")
        return [event["reason"] for event in sorted(found, key=lambda each: int(each["metadata"]["resourceVersion"]))]

    def record(self, command_id):
        return self.api.get(DISRUPTION, command_id)

    def age(self, command_id, **by):
        """Makes a command older, by moving back every time in its record."""

        def earlier(fields):
            for name, value in fields.items():
                if name.endswith("At"):
                    fields[name] = (datetime.fromisoformat(value) - timedelta(**by)).isoformat()

        current = self.record(command_id)
        for fields in (current["status"], *current["status"]["nodes"]):
            earlier(fields)
        self.api.set_status(DISRUPTION, current, current["status"])

    def wipe(self):
        def is_empty():
            left = False
            for kind in (DISRUPTION, DEPLOYMENT, REPLICA_SET, POD, NODE_CLAIM, NODE, NODE_POOL):
                for obj in self.api.items(kind):
                    left = True
                    with suppress(NotFound):
                        self.api.request("DELETE", kind.path_of(obj), {"gracePeriodSeconds": 0})
                        if obj["metadata"].get("finalizers"):
                            self.patch(kind, name_of(obj), {"metadata": {"finalizers": None}})
            return not left

        eventually(is_empty)
        with suppress(NotFound):
            self.api.request("DELETE", LEASE.path("orchestrator-disruption", "kube-system"))
