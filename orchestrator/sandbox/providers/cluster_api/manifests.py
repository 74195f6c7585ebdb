"""The CRDs and objects of a self-managed cluster.

No admission webhook is registered, so each object spells out what Cluster API's would have filled in.
"""

from collections.abc import Mapping

from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import JsonObject, Named
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sandbox.providers.cluster_api.api import (
    CLUSTER,
    CLUSTER_LABEL,
    CLUSTER_NAME,
    CONTROL_PLANE,
    CONTROL_PLANE_LABEL,
    DEPLOYMENT_LABEL,
    DRAIN_RULE,
    HEALTH_CHECK,
    INFRA_CLUSTER,
    INFRA_MACHINE,
    INFRA_TEMPLATE,
    MACHINE,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    NAMESPACE,
    SET_LABEL,
)

CONTROL_PLANE_GROUP = "control-plane"


def core_crds() -> list[JsonObject]:
    """For the stand-in. They check nothing but a count of replicas."""
    phase = {"Phase": ".status.phase"}
    return [
        crds.definition(CLUSTER, crds.ANYTHING, crds.ANYTHING, {}),
        _scalable(MACHINE_DEPLOYMENT),
        _scalable(MACHINE_SET),
        crds.definition(MACHINE, crds.ANYTHING, crds.ANYTHING, {"Node": ".status.nodeRef.name", **phase}),
        crds.definition(DRAIN_RULE, crds.ANYTHING, crds.ANYTHING, {"Behavior": ".spec.drain.behavior"}),
        crds.definition(HEALTH_CHECK, crds.ANYTHING, crds.ANYTHING, {}),
    ]


def provider_crds() -> list[JsonObject]:
    kinds = (CONTROL_PLANE, INFRA_CLUSTER, INFRA_MACHINE, INFRA_TEMPLATE)
    definitions = [crds.definition(kind, crds.ANYTHING, crds.ANYTHING, {}) for kind in kinds]
    for each in definitions:
        # A reference names no version. This label says which one meets Cluster API's contract.
        each["metadata"]["labels"] = {"cluster.x-k8s.io/v1beta2": "v1beta2"}
    return definitions


def _scalable(kind: Kind) -> JsonObject:
    counted = {**crds.ANYTHING, "properties": {"replicas": {"type": "integer", "format": "int32"}}}
    crd = crds.definition(kind, counted, counted, {"Desired": ".spec.replicas", "Ready": ".status.readyReplicas"})
    paths = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    crd["spec"]["versions"][0]["subresources"]["scale"] = {**paths, "labelSelectorPath": ".status.selector"}
    return crd


def metadata(name: str, labels: Mapping[str, str] | None = None) -> JsonObject:
    return {"name": name, "namespace": NAMESPACE, "labels": {CLUSTER_LABEL: CLUSTER_NAME, **(labels or {})}}


def cluster() -> JsonObject:
    spec = {"infrastructureRef": _reference(INFRA_CLUSTER), "controlPlaneRef": _reference(CONTROL_PLANE)}
    return CLUSTER.new(metadata(CLUSTER_NAME), spec=spec)


def machine_deployment(name: str, size: int) -> JsonObject:
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    spec = _group_spec(name, size, DEPLOYMENT_LABEL) | {"rollout": {"strategy": strategy}}
    return MACHINE_DEPLOYMENT.new(metadata(name), spec=spec)


def machine_set(name: str, size: int) -> JsonObject:
    return MACHINE_SET.new(metadata(name), spec=_group_spec(name, size, SET_LABEL))


def health_check(group: str, seconds: int) -> JsonObject:
    unhealthy = [{"type": "Ready", "status": status, "timeoutSeconds": seconds} for status in ("False", "Unknown")]
    spec = {
        "clusterName": CLUSTER_NAME,
        "selector": {"matchLabels": {GROUP_LABEL: group}},
        "checks": {"nodeStartupTimeoutSeconds": 600, "unhealthyNodeConditions": unhealthy},
    }
    return HEALTH_CHECK.new(metadata(group), spec=spec)


def control_plane_machine(name: str, owner: Named) -> JsonObject:
    labels = {CONTROL_PLANE_LABEL: "", GROUP_LABEL: CONTROL_PLANE_GROUP}
    owned = CONTROL_PLANE.child_metadata(owner, name) | metadata(name, labels)
    return MACHINE.new(owned, spec=machine_spec(INFRA_MACHINE, name))


def machine_spec(infrastructure: Kind, name: str) -> JsonObject:
    return {
        "clusterName": CLUSTER_NAME,
        # Nothing reads the Secret. Naming one is what makes a bootstrap provider unnecessary.
        "bootstrap": {"dataSecretName": f"{CLUSTER_NAME}-bootstrap"},
        "infrastructureRef": _reference(infrastructure, name),
        "deletion": {"nodeDeletionTimeoutSeconds": 10},
    }


def _group_spec(name: str, size: int, name_label: str) -> JsonObject:
    labels = {CLUSTER_LABEL: CLUSTER_NAME, name_label: name}
    template = {
        "metadata": {"labels": labels | {GROUP_LABEL: name}},
        "spec": machine_spec(INFRA_TEMPLATE, CLUSTER_NAME),
    }
    return {"clusterName": CLUSTER_NAME, "replicas": size, "selector": {"matchLabels": labels}, "template": template}


def _reference(kind: Kind, name: str = CLUSTER_NAME) -> JsonObject:
    return {"apiGroup": kind.group, "kind": kind.name, "name": name}
