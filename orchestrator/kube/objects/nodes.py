"""What Kubernetes itself says of a Node."""

from orchestrator.kube.objects.shapes import HasNodeSpec, Node, Taint

ARCHITECTURE = "kubernetes.io/arch"
HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"


def taints_of(node: HasNodeSpec) -> list[Taint]:
    return node.get("spec", {}).get("taints") or []


def has_taint(node: HasNodeSpec, *keys: str) -> bool:
    return any(taint["key"] in keys for taint in taints_of(node))


def is_cordoned(node: HasNodeSpec) -> bool:
    return bool(node["spec"].get("unschedulable"))


def provider_id_of(node: HasNodeSpec) -> str | None:
    return node.get("spec", {}).get("providerID") or None


def boot_id_of(node: Node) -> str | None:
    return node.get("status", {}).get("nodeInfo", {}).get("bootID") or None
