"""Cluster API's kinds, in the cluster that manages ours. Each field is read where v1beta1 or v1beta2 has it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import ReadOnly, TypedDict

from orchestrator.controllers.disruption.providers.base import NotConfigured
from orchestrator.kube.client.api import KubeApi, label_query
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.objects.deletion import unchanged_since
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import controller_of, namespace_of
from orchestrator.kube.objects.shapes import Condition, JsonObject, LabelSelector, Patch, Resource, Unstructured
from orchestrator.kube.objects.trimming import Whole
from orchestrator.settings import Settings

GROUP = "cluster.x-k8s.io"
MACHINE_ANNOTATION = f"{GROUP}/machine"
NAMESPACE_ANNOTATION = f"{GROUP}/cluster-namespace"
CLUSTER_ANNOTATION = f"{GROUP}/cluster-name"
CONTROL_PLANE_LABEL = f"{GROUP}/control-plane"
PAUSED = f"{GROUP}/paused"
DELETE_FIRST = f"{GROUP}/delete-machine"
SKIP_REMEDIATION = f"{GROUP}/skip-remediation"
PRE_DRAIN_HOOK = f"pre-drain.delete.hook.machine.{GROUP}"
PRE_TERMINATE_HOOK = f"pre-terminate.delete.hook.machine.{GROUP}"


class MachineSpec(TypedDict):
    clusterName: str
    providerID: NotRequired[str]


class CapiMachine(Resource):
    spec: ReadOnly[MachineSpec]
    status: NotRequired[ReadOnly[JsonObject]]


class OwnerSpec(TypedDict):
    clusterName: str
    replicas: int
    selector: LabelSelector
    template: JsonObject
    paused: NotRequired[bool]


class Owner(Resource):
    """A MachineDeployment or a MachineSet."""

    spec: ReadOnly[OwnerSpec]
    status: NotRequired[ReadOnly[JsonObject]]


def field_of(obj: object, path: str) -> Any:
    """None if any part of the dotted path is missing."""
    for name in path.split("."):
        obj = obj.get(name) if isinstance(obj, dict) else None
    return obj


def condition_of(obj: CapiMachine | Owner, name: str) -> Condition:
    """Since 1.9, v1beta1 has the conditions of v1beta2 beside its own."""
    conditions = [*(field_of(obj, "status.v1beta2.conditions") or []), *(field_of(obj, "status.conditions") or [])]
    return next((each for each in conditions if each["type"] == name), Condition())


def kind_named(name: str, version: str, optional: bool = False) -> Kind[Any]:
    return Kind(f"{GROUP}/{version}", name, f"{name.lower()}s", optional=optional)


class Management:
    """The management cluster. `ensure_held` raises if another worker has taken the command over."""

    def __init__(self, api: KubeApi, version: str, ensure_held: Callable[[], None]) -> None:
        self.api, self.version, self._ensure_held = api, version, ensure_held
        self.machine: Kind[CapiMachine] = kind_named("Machine", version)
        self.machine_set: Kind[Owner] = kind_named("MachineSet", version)
        self.deployment: Kind[Owner] = kind_named("MachineDeployment", version)
        self.cluster: Kind[Unstructured] = kind_named("Cluster", version)
        # Cluster API has had them since 1.9.
        self.drain_rule: Kind[Unstructured] = kind_named("MachineDrainRule", version, optional=True)

    def get_machine(self, machine_id: str) -> CapiMachine | None:
        namespace, _, name = machine_id.partition("/")
        return self.api.get(self.machine, name, namespace)

    def cluster_of(self, obj: CapiMachine | Owner) -> Unstructured | None:
        return self.api.get(self.cluster, obj["spec"]["clusterName"], namespace_of(obj))

    def group_of(self, machine: CapiMachine) -> str | None:
        """The object whose replicas count. Those of a MachineSet that a MachineDeployment owns are overwritten."""
        namespace, owner = namespace_of(machine), controller_of(machine)
        if owner is None or owner["kind"] != self.machine_set.name:
            return None
        machine_set = self.api.get(self.machine_set, owner["name"], namespace)
        if machine_set and (above := controller_of(machine_set)) and above["kind"] == self.deployment.name:
            owner = above
        return f"{owner['kind']} {namespace}/{owner['name']}"

    def selected(self, kind: Kind[Whole], owner: Owner) -> list[Whole]:
        labels = owner["spec"]["selector"].get("matchLabels", {})
        return self.api.items(kind, namespace_of(owner), **label_query(",".join(map("=".join, labels.items()))))

    def write(self, kind: Kind[Whole], obj: Whole, patch: Patch | None) -> Whole:
        """Raises Conflict if the object has changed since it was read, as it has if a later worker has written it."""
        if not patch:
            return obj
        self._ensure_held()
        return self.api.merge(kind, obj, patch)

    def delete(self, machine: CapiMachine) -> None:
        """Raises Conflict like `write`, so that it cannot arrive once the Machine's hooks have been lifted."""
        self._ensure_held()
        self.api.delete(self.machine, machine, preconditions=unchanged_since(machine))


def connect(own: KubeApi, ensure_held: Callable[[], None] = lambda: None) -> Management:
    """Raises NotConfigured if the cluster has no Cluster API."""
    settings = Settings.load()
    kubeconfig, context = settings.cluster_api_kubeconfig, settings.cluster_api_context
    api = _other_cluster(kubeconfig, context) if kubeconfig or context else own
    return Management(api, _served_version(api), ensure_held)


@cache
def _other_cluster(kubeconfig: Path | None, context: str | None) -> KubeApi:
    return KubeApi(Credentials.discover(context, kubeconfig or ""))


@cache
def _served_version(api: KubeApi) -> str:
    for version in ("v1beta2", "v1beta1"):
        if api.discover(f"{GROUP}/{version}", "Machine"):
            return version
    raise NotConfigured(
        f"the cluster at {api.host} has no Machines; name the one that has in ORCHESTRATOR_CLUSTER_API_KUBECONFIG"
    )
