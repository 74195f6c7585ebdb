"""Cluster API's names and kinds, as the sandbox uses them.

The provider has its own. The sandbox is there to judge it, so the two must not share a mistake.
"""

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import controller_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

NAMESPACE = "default"
CLUSTER_NAME = "sandbox"

CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name"
CONTROL_PLANE_LABEL = "cluster.x-k8s.io/control-plane"
DEPLOYMENT_LABEL = "cluster.x-k8s.io/deployment-name"
SET_LABEL = "cluster.x-k8s.io/set-name"
DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
DRAIN_LABEL = "cluster.x-k8s.io/drain"
NO_NEW_MACHINES = "cluster.x-k8s.io/disable-machine-create"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
SKIP_PREFLIGHT = "machineset.cluster.x-k8s.io/skip-preflight-checks"
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"
# On a MachineDeployment, with its name in its Cluster's topology.
TOPOLOGY_NAME_LABEL = "topology.cluster.x-k8s.io/deployment-name"
TOPOLOGY_OWNED_LABEL = "topology.cluster.x-k8s.io/owned"
PAUSED = "cluster.x-k8s.io/paused"
# On a Node, with the name of its Machine.
MACHINE_ANNOTATION = "cluster.x-k8s.io/machine"
PRE_DRAIN_HOOK = "pre-drain.delete.hook.machine.cluster.x-k8s.io"
PRE_TERMINATE_HOOK = "pre-terminate.delete.hook.machine.cluster.x-k8s.io"
SKIP_DRAIN = "machine.cluster.x-k8s.io/exclude-node-draining"
SKIP_VOLUMES = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"
MACHINE_FINALIZER = "machine.cluster.x-k8s.io"


def _kind(group: str, name: str) -> Kind[Unstructured]:
    return Kind(f"{group}/v1beta2", name, name.lower() + "s", optional=True)


CLUSTER = _kind("cluster.x-k8s.io", "Cluster")
MACHINE_DEPLOYMENT = _kind("cluster.x-k8s.io", "MachineDeployment")
MACHINE_SET = _kind("cluster.x-k8s.io", "MachineSet")
MACHINE = _kind("cluster.x-k8s.io", "Machine")
DRAIN_RULE = _kind("cluster.x-k8s.io", "MachineDrainRule")
HEALTH_CHECK = _kind("cluster.x-k8s.io", "MachineHealthCheck")

# Our own kinds, in the roles that Cluster API leaves to its providers.
CONTROL_PLANE = _kind("controlplane.cluster.x-k8s.io", "SandboxControlPlane")
INFRA_CLUSTER = _kind("infrastructure.cluster.x-k8s.io", "SandboxCluster")
INFRA_MACHINE = _kind("infrastructure.cluster.x-k8s.io", "SandboxMachine")
INFRA_TEMPLATE = _kind("infrastructure.cluster.x-k8s.io", "SandboxMachineTemplate")


def status_of(obj: Unstructured) -> JsonObject:
    return obj.get("status") or {}


def owner_uid(obj: Unstructured) -> str | None:
    owner = controller_of(obj)
    return owner["uid"] if owner else None


def node_name_of(machine: Unstructured) -> str | None:
    name: str | None = status_of(machine).get("nodeRef", {}).get("name")
    return name
