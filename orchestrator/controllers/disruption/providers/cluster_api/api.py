"""Cluster API's kinds, in the cluster that manages ours. Only fields that v1beta1 and v1beta2 share are read."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NotRequired

from typing_extensions import ReadOnly, TypedDict

from orchestrator.controllers.disruption.providers.base import NotConfigured
from orchestrator.kube.client.api import KubeApi, label_query
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import (
    annotations_of,
    controller_of,
    full_name_of,
    is_controlled_by,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.shapes import LabelSelector, Resource, Unstructured
from orchestrator.runtime.trimming import Whole
from orchestrator.settings import Settings

GROUP = "cluster.x-k8s.io"
MACHINE_ANNOTATION = f"{GROUP}/machine"
NAMESPACE_ANNOTATION = f"{GROUP}/cluster-namespace"
CLUSTER_ANNOTATION = f"{GROUP}/cluster-name"
CONTROL_PLANE_LABEL = f"{GROUP}/control-plane"
TOPOLOGY_LABEL = f"topology.{GROUP}/owned"
PAUSED = f"{GROUP}/paused"
DELETE_FIRST = f"{GROUP}/delete-machine"
PRE_DRAIN_HOOK = f"pre-drain.delete.hook.machine.{GROUP}"
PRE_TERMINATE_HOOK = f"pre-terminate.delete.hook.machine.{GROUP}"


class MachineSpec(TypedDict):
    clusterName: str
    providerID: NotRequired[str]


class MachineStatus(TypedDict, total=False):
    phase: str
    nodeRef: Mapping[str, str]
    failureMessage: str


class CapiMachine(Resource):
    spec: ReadOnly[MachineSpec]
    status: NotRequired[ReadOnly[MachineStatus]]


class OwnerSpec(TypedDict):
    clusterName: str
    replicas: int
    selector: LabelSelector
    paused: NotRequired[bool]


class OwnerStatus(TypedDict, total=False):
    observedGeneration: int


class Owner(Resource):
    """A MachineDeployment or a MachineSet."""

    spec: ReadOnly[OwnerSpec]
    status: NotRequired[ReadOnly[OwnerStatus]]


class Management:
    """The management cluster."""

    def __init__(self, api: KubeApi, version: str) -> None:
        self.api = api
        self.machine: Kind[CapiMachine] = Kind(f"{GROUP}/{version}", "Machine", "machines")
        self.machine_set: Kind[Owner] = Kind(f"{GROUP}/{version}", "MachineSet", "machinesets")
        self.deployment: Kind[Owner] = Kind(f"{GROUP}/{version}", "MachineDeployment", "machinedeployments")
        self.cluster: Kind[Unstructured] = Kind(f"{GROUP}/{version}", "Cluster", "clusters")
        # Cluster API has had them since 1.9.
        self.drain_rule: Kind[Unstructured] = Kind(
            f"{GROUP}/{version}", "MachineDrainRule", "machinedrainrules", optional=True
        )

    def get_machine(self, machine_id: str) -> CapiMachine | None:
        namespace, _, name = machine_id.partition("/")
        return self.api.get(self.machine, name, namespace)

    def get_owner(self, group: str) -> tuple[Kind[Owner], Owner] | None:
        """`group` is as `group_of` gives it."""
        kind_name, _, full = group.partition(" ")
        kind = self.deployment if kind_name == self.deployment.name else self.machine_set
        namespace, _, name = full.partition("/")
        owner = self.api.get(kind, name, namespace)
        return (kind, owner) if owner else None

    def group_of(self, machine: CapiMachine) -> str | None:
        """The object whose replicas count. Those of a MachineSet that a MachineDeployment owns are overwritten."""
        namespace, owner = namespace_of(machine), controller_of(machine)
        if owner is None or owner["kind"] != self.machine_set.name:
            return None
        machine_set = self.api.get(self.machine_set, owner["name"], namespace)
        if machine_set and (above := controller_of(machine_set)) and above["kind"] == self.deployment.name:
            owner = above
        return f"{owner['kind']} {namespace}/{owner['name']}"

    def sets_of(self, kind: Kind[Owner], owner: Owner) -> list[Owner]:
        if kind is self.machine_set:
            return [owner]
        return [each for each in self._selected(self.machine_set, owner) if is_controlled_by(each, uid_of(owner))]

    def machines_of(self, kind: Kind[Owner], owner: Owner) -> list[CapiMachine]:
        sets = [uid_of(each) for each in self.sets_of(kind, owner)]
        return [
            each for each in self._selected(self.machine, owner) if any(is_controlled_by(each, uid) for uid in sets)
        ]

    def what_is_paused(self, *objects: CapiMachine | Owner) -> str | None:
        """Cluster API acts on none of them while any is."""
        for obj in objects:
            if PAUSED in annotations_of(obj) or dict(obj["spec"]).get("paused"):
                return full_name_of(obj)
        cluster = self.api.get(self.cluster, objects[0]["spec"]["clusterName"], namespace_of(objects[0]))
        if cluster and (PAUSED in annotations_of(cluster) or (cluster.get("spec") or {}).get("paused")):
            return f"Cluster {full_name_of(cluster)}"
        return None

    def _selected(self, kind: Kind[Whole], owner: Owner) -> list[Whole]:
        labels = owner["spec"]["selector"].get("matchLabels", {})
        return self.api.items(kind, namespace_of(owner), **label_query(",".join(map("=".join, labels.items()))))


def connect(own: KubeApi) -> Management:
    """Raises NotConfigured if the cluster has no Cluster API."""
    settings = Settings.load()
    kubeconfig, context = settings.cluster_api_kubeconfig, settings.cluster_api_context
    return _discovered(_other_cluster(kubeconfig, context) if kubeconfig or context else own)


@cache
def _other_cluster(kubeconfig: Path | None, context: str | None) -> KubeApi:
    return KubeApi(Credentials.discover(context, kubeconfig or ""))


@cache
def _discovered(api: KubeApi) -> Management:
    for version in ("v1beta2", "v1beta1"):
        if api.discover(f"{GROUP}/{version}", "Machine"):
            return Management(api, version)
    raise NotConfigured(
        f"the cluster at {api.host} has no Machines; name the one that has in ORCHESTRATOR_CLUSTER_API_KUBECONFIG"
    )
