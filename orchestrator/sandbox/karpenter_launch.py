"""The half of the Karpenter stand-in that makes machines: NodePools become Ready and NodeClaims become Nodes."""

import hashlib
import json

from orchestrator.kube import karpenter
from orchestrator.kube.karpenter import CAPACITY_TYPE, INSTANCE_TYPE, NODE_CLAIM, NODE_POOL, ZONE
from orchestrator.kube.objects import (
    NODE,
    Object,
    annotations_of,
    condition,
    is_deleting,
    is_true,
    labels_of,
    taints_of,
    uid_of,
)
from orchestrator.kube.selectors import satisfies
from orchestrator.sandbox.instance_types import CAPACITY
from orchestrator.sandbox.kubelet import MACHINE_LABEL
from orchestrator.sandbox.simulation import PREFIX, Simulation, new_condition, seconds, with_conditions

FINALIZER = "karpenter.sh/termination"
# `fail`: no capacity, so the claim is deleted. `stall`: never launched. `hold`: registered, never initialized.
LAUNCH = PREFIX + "launch"
_STAGES = ("Launched", "Registered", "Initialized")
_PROVIDER_LABELS = {
    ZONE: "zone-a",
    CAPACITY_TYPE: "on-demand",
    "kubernetes.io/arch": "amd64",
    "kubernetes.io/os": "linux",
}


class Launcher:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._api = simulation.api

    def tend_pool(self, pool: Object) -> None:
        template = pool["spec"]["template"]
        # As in Karpenter, requirements are judged by the labels they allow, and not by the hash.
        static = {**template, "spec": {**template["spec"], "requirements": []}}
        digest = hashlib.sha256(json.dumps(static, sort_keys=True).encode()).hexdigest()[:16]
        hashes = {karpenter.POOL_HASH: digest, karpenter.POOL_HASH_VERSION: "v3"}
        if not hashes.items() <= annotations_of(pool).items():
            self._api.merge(NODE_POOL, pool, {"metadata": {"annotations": hashes}})
        elif not condition(pool, "Ready"):
            self._api.merge(NODE_POOL, pool, {"status": {"conditions": [new_condition("Ready", "True")]}}, "status")

    def tend_claim(self, claim: Object) -> None:
        mode = annotations_of(claim).get(LAUNCH)
        if is_deleting(claim):
            return
        if FINALIZER not in claim["metadata"].get("finalizers", []):
            finalizers = [*claim["metadata"].get("finalizers", []), FINALIZER]
            self._api.merge(NODE_CLAIM, claim, {"metadata": {"finalizers": finalizers}})
        elif not is_true(claim, "Launched"):
            self._launch(claim, mode)
        elif not is_true(claim, "Registered"):
            if self._simulation.has_lasted(claim, "booting", seconds(claim, "boot-delay")):
                self._register(claim)
        elif not is_true(claim, "Initialized"):
            if mode != "hold":
                self._initialize(claim)
        else:
            self._judge_drift(claim)

    def _launch(self, claim: Object, mode: str | None) -> None:
        listed = {each["key"]: each["values"][0] for each in claim["spec"]["requirements"] if each["operator"] == "In"}
        if mode == "stall" or INSTANCE_TYPE not in listed:
            why = "the launch is stalled" if mode == "stall" else f"no `In` requirement on {INSTANCE_TYPE}"
            waiting = [new_condition(stage, "Unknown", "AwaitingReconciliation") for stage in _STAGES[1:]]
            self._set(claim, new_condition("Launched", "Unknown", "LaunchFailed", why), *waiting)
        elif mode == "fail" or listed[INSTANCE_TYPE] in self._sold_out(claim):
            self._api.delete(NODE_CLAIM, claim)
        else:
            # Custom labels are not derived from requirements, and the claim's own labels win.
            resolved = {key: listed.get(key) or _PROVIDER_LABELS[key] for key in (INSTANCE_TYPE, *_PROVIDER_LABELS)}
            claim = self._api.merge(NODE_CLAIM, claim, {"metadata": {"labels": resolved | labels_of(claim)}})
            machine = {
                "providerID": f"sandbox://{uid_of(claim)}",
                "capacity": CAPACITY,
                "allocatable": CAPACITY,
            }
            self._set(claim, new_condition("Launched", "True"), **machine)

    def _sold_out(self, claim: Object) -> list[str]:
        pool = self._simulation.objects(NODE_POOL).get(labels_of(claim).get(karpenter.POOL_LABEL, ""))
        return annotations_of(pool).get(PREFIX + "sold-out", "").split(",") if pool else []

    def _register(self, claim: Object) -> None:
        name = annotations_of(claim).get(PREFIX + "node-name", f"node-{uid_of(claim)[:8]}")
        if self._api.get(NODE, name) is None:
            metadata = {
                "name": name,
                "labels": {**labels_of(claim), MACHINE_LABEL: "true", "kubernetes.io/hostname": name},
                # Copied now, and never again.
                "annotations": annotations_of(claim),
                "finalizers": [FINALIZER],
                "ownerReferences": [{**NODE_CLAIM.reference(claim), "blockOwnerDeletion": True}],
            }
            spec = {"providerID": claim["status"]["providerID"], "taints": claim["spec"].get("taints", [])}
            self._api.create(NODE, NODE.new(metadata, spec=spec))
        self._set(claim, new_condition("Registered", "True"), nodeName=name)

    def _initialize(self, claim: Object) -> None:
        node = self._simulation.objects(NODE).get(claim["status"]["nodeName"])
        if (
            node
            and is_true(node, "Ready")
            and all(each["key"] != "node.kubernetes.io/not-ready" for each in taints_of(node))
        ):
            self._api.merge(NODE, node, {"metadata": {"labels": {"karpenter.sh/initialized": "true"}}})
            self._set(claim, new_condition("Initialized", "True"), new_condition("Ready", "True"))

    def _judge_drift(self, claim: Object) -> None:
        pool = self._simulation.objects(NODE_POOL).get(labels_of(claim).get(karpenter.POOL_LABEL, ""))
        if pool is None:
            return
        requirements = pool["spec"]["template"]["spec"]["requirements"]
        ours, theirs = (annotations_of(obj).get(karpenter.POOL_HASH) for obj in (claim, pool))
        if ours and theirs and ours != theirs:
            self._set(claim, new_condition("Drifted", "True", "NodePoolDrifted"))
        elif not all(satisfies(labels_of(claim).get(each["key"]), [each]) for each in requirements):
            self._set(claim, new_condition("Drifted", "True", "RequirementsDrifted"))
        else:
            self._set(claim, new_condition("Drifted", "False"))

    def _set(self, claim: Object, *conditions: Object, **fields: object) -> None:
        status = {"conditions": with_conditions(claim, *conditions), **fields}
        if any(claim.get("status", {}).get(name) != value for name, value in status.items()):
            self._api.merge(NODE_CLAIM, claim, {"status": status}, "status")
