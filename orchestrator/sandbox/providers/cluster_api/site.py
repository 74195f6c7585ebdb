"""A self-managed cluster whose groups of machines are MachineDeployments."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.install.crds import install
from orchestrator.kube.objects.kinds import NODE, POD, VOLUME_ATTACHMENT, Kind
from orchestrator.kube.objects.meta import annotations_of, is_true
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.shapes import JsonObject, Named, Node, Patch, Resource, Unstructured
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.providers.base import GROUP_LABEL, LaunchMode
from orchestrator.sandbox.providers.cluster_api import deployments, health, infrastructure, manager, manifests
from orchestrator.sandbox.providers.cluster_api.api import (
    CLUSTER,
    CLUSTER_NAME,
    CONTROL_PLANE,
    DRAIN_RULE,
    HEALTH_CHECK,
    INFRA_CLUSTER,
    INFRA_MACHINE,
    INFRA_TEMPLATE,
    MACHINE,
    MACHINE_ANNOTATION,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    NAMESPACE,
    PAUSED,
    TOPOLOGY_NAME_LABEL,
    TOPOLOGY_OWNED_LABEL,
    node_name_of,
    status_of,
)
from orchestrator.sandbox.providers.cluster_api.cloud import Cloud, has_made
from orchestrator.sandbox.providers.cluster_api.machines import Lifecycle
from orchestrator.sandbox.providers.cluster_api.sets import Sets
from orchestrator.sandbox.simulation import Rule, Simulation

_STAND_IN_KINDS = (
    NODE,
    POD,
    VOLUME_ATTACHMENT,
    CLUSTER,
    CONTROL_PLANE,
    HEALTH_CHECK,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    MACHINE,
)


@contextmanager
def running(plane: ControlPlane, program: Path | None = None, crds: Path | None = None) -> Iterator["ClusterApiSite"]:
    """Its groups and their Nodes are gone afterwards. The CRDs and the Cluster stay, and a later call reuses them.

    `program` is Cluster API's core manager, to run in place of the stand-in. `crds` is the folder of its own CRDs.
    """
    program = manager.checked(program, crds) if program else None
    install(plane.api, [*(manager.read_crds(crds) if crds else manifests.core_crds()), *manifests.provider_crds()])
    _add_cluster(plane)
    cloud = Cloud(plane.api)
    simulation = Simulation(plane.api, (INFRA_MACHINE, NODE) if program else _STAND_IN_KINDS)
    with ExitStack() as stack:
        stack.callback(simulation.stop)
        if program:
            simulation.start(infrastructure.rules(plane.api, cloud))
            stack.enter_context(manager.running(plane, program))
        else:
            simulation.start(_stand_in_rules(simulation, cloud))
        site = ClusterApiSite(plane, cloud)
        yield site
        site.wipe()


def _stand_in_rules(simulation: Simulation, cloud: Cloud) -> list[Rule[Unstructured]]:
    return [
        Rule(MACHINE_DEPLOYMENT, partial(deployments.reconcile, simulation)),
        Rule(MACHINE_SET, Sets(simulation).reconcile),
        Rule(MACHINE, Lifecycle(simulation, cloud).reconcile),
        Rule(HEALTH_CHECK, partial(health.reconcile, simulation)),
    ]


def _add_cluster(plane: ControlPlane) -> None:
    if plane.api.get(CLUSTER, CLUSTER_NAME, NAMESPACE):
        return
    metadata = manifests.metadata(CLUSTER_NAME)
    plane.api.create(INFRA_TEMPLATE, INFRA_TEMPLATE.new(metadata, spec={"template": {"spec": {}}}))
    network = plane.api.create(INFRA_CLUSTER, INFRA_CLUSTER.new(metadata, spec={}))
    plane.api.set_status(INFRA_CLUSTER, network, {"initialization": {"provisioned": True}})
    control_plane = plane.api.create(CONTROL_PLANE, CONTROL_PLANE.new(metadata, spec={}))
    # In a cluster with no control plane Machine, only this makes Cluster API drain and delete Nodes.
    status = {"externalManagedControlPlane": True, "initialization": {"controlPlaneInitialized": True}}
    plane.api.set_status(CONTROL_PLANE, control_plane, status)
    plane.api.create(CLUSTER, manifests.cluster())


class ClusterApiSite:
    def __init__(self, plane: ControlPlane, cloud: Cloud) -> None:
        self._plane = plane
        self._api = plane.api
        self._cloud = cloud
        self._kinds: dict[str, Kind[Unstructured]] = {}

    @property
    def env(self) -> Mapping[str, str]:
        return {}

    def add_group(self, name: str, size: int, maximum: int = 100, boot_seconds: float = 0) -> list[str]:
        """`maximum` has no effect, since a MachineDeployment has no limit that Cluster API enforces."""
        nodes = self._add(MACHINE_DEPLOYMENT, manifests.machine_deployment(name, size))
        self._cloud.groups[name].boot_seconds = boot_seconds
        return nodes

    def add_machine_set(self, name: str, size: int) -> list[str]:
        """A group that is a MachineSet with no MachineDeployment."""
        return self._add(MACHINE_SET, manifests.machine_set(name, size))

    def add_control_plane_node(self) -> str:
        """Returns the name of its Node, which is tainted as kubeadm would. Nothing replaces its Machine."""
        group = manifests.CONTROL_PLANE_GROUP
        name = f"{CLUSTER_NAME}-{group}-{len(self._cloud.add_group(group).instances) + 1}"
        owner = self._read(CONTROL_PLANE, CLUSTER_NAME)
        if self._plane.is_running(manager.PROCESS):
            self._api.create(INFRA_MACHINE, INFRA_MACHINE.new(manifests.metadata(name, {GROUP_LABEL: group}), spec={}))
        self._api.create(MACHINE, manifests.control_plane_machine(name, owner))
        return self._plane.wait_until(lambda: self._ready_node(self._read(MACHINE, name)), f"the Node of {name}")

    def add_health_check(self, group: str, seconds: int) -> None:
        """A Machine of the group is remediated once its Node has not been Ready for that long."""
        self._api.create(HEALTH_CHECK, manifests.health_check(group, seconds))

    def set_control_plane_version(self, wanted: str | None, running: str | None) -> None:
        """MachineSets run their preflight checks only if one is wanted."""
        self._patch(CONTROL_PLANE.path(CLUSTER_NAME, NAMESPACE, "status"), {"status": {"version": running}})
        self._patch(CONTROL_PLANE.path(CLUSTER_NAME, NAMESPACE), {"spec": {"version": wanted}})

    def set_topology(self, group: str, replicas: int | None) -> None:
        """As if a ClusterClass had made the MachineDeployment. Only the stand-in then keeps it at those replicas."""
        labels = {TOPOLOGY_OWNED_LABEL: "", TOPOLOGY_NAME_LABEL: group}
        self._patch(MACHINE_DEPLOYMENT.path(group, NAMESPACE), {"metadata": {"labels": labels}})
        entry = {"class": "worker", "name": group} | ({} if replicas is None else {"replicas": replicas})
        topology = {
            "classRef": {"name": CLUSTER_NAME},
            "version": "v1.34.0",
            "workers": {"machineDeployments": [entry]},
        }
        self._patch(CLUSTER.path(CLUSTER_NAME, NAMESPACE), {"spec": {"topology": topology}})

    def fail_launches(self, group: str, message: str) -> None:
        """Its new machines never start, and their provider says why."""
        self._cloud.groups[group].failure = message

    def set_launch_mode(self, group: str, mode: LaunchMode) -> None:
        self._cloud.groups[group].mode = mode

    def scale(self, group: str, size: int) -> None:
        self._patch(self._kinds[group].path(group, NAMESPACE, "scale"), {"spec": {"replicas": size}})

    def size(self, group: str) -> int:
        return int(self._read(self._kinds[group], group)["spec"]["replicas"])

    def machines(self, group: str) -> list[str]:
        return self._cloud.running(group)

    def launched(self, group: str) -> int:
        return len(self._cloud.groups[group].instances)

    def end(self, provider_id: str) -> None:
        """The machine dies and its Machine is deleted, as by a remediation. The group refills once no hook holds it."""

        def find() -> Unstructured | None:
            machines = self._api.items(MACHINE, NAMESPACE)
            return next((each for each in machines if each["spec"].get("providerID") == provider_id), None)

        machine = self._plane.wait_until(find, f"the Machine of {provider_id}")
        self._cloud.lose(provider_id)
        with suppress(NotFound):
            self._api.delete(MACHINE, machine)

    def wipe(self) -> None:
        """Heeds no hook, and puts the Cluster and its control plane back as they were."""
        self._cloud.clear()
        self._kinds.clear()
        self._plane.wait_until(lambda: not self._remove_all(), "the end of Cluster API's machines")
        resumed = {"metadata": {"annotations": {PAUSED: None}}, "spec": {"paused": None, "topology": None}}
        self._patch(CLUSTER.path(CLUSTER_NAME, NAMESPACE), resumed)
        self.set_control_plane_version(None, None)

    def _add(self, kind: Kind[Unstructured], manifest: JsonObject) -> list[str]:
        name, size = manifest["metadata"]["name"], manifest["spec"]["replicas"]
        self._api.create(kind, manifest)
        self._kinds[name] = kind
        self._cloud.add_group(name)

        def nodes() -> list[str | None]:
            machines = self._api.items(MACHINE, NAMESPACE, labelSelector=f"{GROUP_LABEL}={name}")
            return [self._ready_node(each) for each in machines]

        def is_ready() -> bool:
            return status_of(self._read(kind, name)).get("readyReplicas") == size and all(nodes())

        self._plane.wait_until(is_ready, f"the Nodes of {kind.name} {name}")
        return sorted(filter(None, nodes()), key=lambda node: (len(node), node))

    def _ready_node(self, machine: Unstructured) -> str | None:
        name = node_name_of(machine)
        node = self._api.get(NODE, name) if name else None
        return name if node and _is_usable(node) else None

    def _remove_all(self) -> bool:
        """Returns whether there was anything to remove. Owners go first, so that they make no more."""
        found = False
        for kind in (DRAIN_RULE, HEALTH_CHECK, MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE, INFRA_MACHINE, NODE):
            objects: list[Resource] = list(self._our_nodes() if kind is NODE else self._api.items(kind, NAMESPACE))
            for obj in objects:
                found = True
                self._remove(kind, obj)
        return found

    def _our_nodes(self) -> list[Node]:
        return list(filter(has_made, self._api.items(NODE)))

    def _remove(self, kind: Kind, obj: Named) -> None:
        with suppress(NotFound):
            self._api.delete(kind, obj)
            self._patch(kind.path_of(obj), {"metadata": {"finalizers": None}})

    def _read(self, kind: Kind[Unstructured], name: str) -> Unstructured:
        if obj := self._api.get(kind, name, NAMESPACE):
            return obj
        raise NotFound(f"there is no {kind.name} {name}", 404)

    def _patch(self, path: str, patch: Patch) -> None:
        self._api.request("PATCH", path, patch, content_type="application/merge-patch+json")


def _is_usable(node: Node) -> bool:
    """The controller manager lifts the taint of a new Node a moment after it is Ready."""
    is_tainted = any(each["key"] == "node.kubernetes.io/not-ready" for each in taints_of(node))
    return is_true(node, "Ready") and not is_tainted and MACHINE_ANNOTATION in annotations_of(node)
