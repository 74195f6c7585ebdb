"""What Kubernetes itself says of a Node."""

from orchestrator.kube.objects.shapes import Object

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"


def taints_of(node: Object) -> list[Object]:
    return node.get("spec", {}).get("taints") or []


def boot_id_of(node: Object) -> str | None:
    return node.get("status", {}).get("nodeInfo", {}).get("bootID") or None
