"""The objects that a sandbox starts with."""

import re
from copy import deepcopy

from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE
from orchestrator.kube.objects.meta import annotations_of, name_of, pick
from orchestrator.kube.objects.nodes import HOSTNAME, INSTANCE_TYPE
from orchestrator.kube.objects.shapes import JsonObject, Requirement
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, NODE_POOL, POOL_HASH, POOL_HASH_VERSION, POOL_LABEL, NodePool
from orchestrator.sandbox.karpenter.instance_types import allowed_values
from orchestrator.sandbox.kubelet import MACHINE_LABEL
from orchestrator.sandbox.simulation import PREFIX

_PROVIDERS_KEY = re.compile(r"(kubernetes\.io|karpenter\.sh|karpenter\.kwok\.sh)/")


def karpenter_crds() -> list[JsonObject]:
    """They accept Karpenter's manifests, and validate nothing."""
    anything = crds.ANYTHING
    ready = {"Ready": '.status.conditions[?(@.type=="Ready")].status'}
    return [
        crds.cluster_scoped(NODE_POOL, anything, anything, ready),
        crds.cluster_scoped(NODE_CLAIM, anything, anything, {"Node": ".status.nodeName", **ready}),
    ]


def one_of(key: str, *values: str) -> Requirement:
    return {"key": key, "operator": "In", "values": list(values)}


def node_pool(
    name: str, consolidate_after: str = "Never", annotations: dict[str, str] | None = None, budget: str = "100%"
) -> JsonObject:
    template = {
        "metadata": {"annotations": annotations or {}},
        "spec": {
            "nodeClassRef": {"group": PREFIX.rstrip("/"), "kind": "SandboxNodeClass", "name": "default"},
            "requirements": [one_of(INSTANCE_TYPE, "medium", "large")],
        },
    }
    return NODE_POOL.new(
        {"name": name},
        spec={
            "template": template,
            "disruption": {"consolidateAfter": consolidate_after, "budgets": [{"nodes": budget}]},
        },
    )


def node_claim(pool: NodePool, node_name: str) -> JsonObject:
    """A claim named `<node_name>-claim`, as Karpenter would make it from the pool."""
    template = pool["spec"]["template"]
    metadata = {
        "name": f"{node_name}-claim",
        "labels": {POOL_LABEL: name_of(pool), **template["metadata"].get("labels", {})},
        "annotations": {**annotations_of(pool), PREFIX + "node-name": node_name},
    }
    return NODE_CLAIM.new(metadata, spec=template["spec"])


def claim_from_template(pool: NodePool) -> JsonObject:
    """With all that Karpenter gives a claim of its own, down to the owner and the generated name."""
    template = deepcopy(pool["spec"]["template"])
    inherited, node_class = template.get("metadata", {}), template["spec"]["nodeClassRef"]
    labels = {
        POOL_LABEL: name_of(pool),
        # Karpenter does not drain a Node without this one.
        f"{node_class['group']}/{node_class['kind'].lower()}": node_class["name"],
    }
    requirements = template["spec"]["requirements"]
    # No provider knows these keys, so Karpenter picks a value itself.
    custom = {each["key"] for each in requirements if not _PROVIDERS_KEY.search(each["key"])}
    chosen = {key: values[0] for key in custom if (values := allowed_values(requirements, key))}
    hashes = pick(annotations_of(pool), POOL_HASH, POOL_HASH_VERSION)
    metadata = {
        "generateName": f"{name_of(pool)}-",
        "labels": chosen | inherited.get("labels", {}) | labels,
        "annotations": inherited.get("annotations", {}) | hashes,
        "ownerReferences": [{**NODE_POOL.reference(pool), "blockOwnerDeletion": True}],
    }
    return NODE_CLAIM.new(metadata, spec=template["spec"])


def plain_node(name: str, labels: dict[str, str]) -> JsonObject:
    """A machine that Karpenter knows nothing of."""
    return NODE.new({"name": name, "labels": {MACHINE_LABEL: "true", HOSTNAME: name, **labels}})


def deployment(name: str, replicas: int, annotations: dict[str, str] | None = None) -> JsonObject:
    labels = {"app": name}
    spread = {
        "maxSkew": 1,
        "topologyKey": HOSTNAME,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    }
    pod = {
        "topologySpreadConstraints": [spread],
        "containers": [{"name": name, "image": "simulated", "resources": {"requests": {"cpu": "250m"}}}],
    }
    template = {"metadata": {"labels": labels, "annotations": annotations or {}}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return DEPLOYMENT.new({"name": name, "namespace": "default"}, spec=spec)
