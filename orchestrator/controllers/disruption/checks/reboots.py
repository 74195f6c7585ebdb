"""Whether a node can be rebooted in the way that a command asks. Found out later, it would be drained for nothing."""

from orchestrator.api.disruption.status import NodeResult, Reason, Status
from orchestrator.controllers.disruption.checks import machines
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import with_provider_id
from orchestrator.controllers.disruption.pods import reboot_job
from orchestrator.kube.objects.meta import is_true, labels_of
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster

_SEALED_SYSTEMS = ("Talos", "Bottlerocket")


def check(cluster: Cluster, command: Status, result: NodeResult, node: Node) -> None:
    """Stores the provider and machine in `result`, whose health checks must spare it. Raises TerminalError."""
    is_by_job = command.action == "reboot" and command.reboot_with != "provider"
    if is_by_job and (why := host_refusal(node)):
        raise _cannot(result, why)
    if not boot_id_of(node):
        raise _cannot(result, "it reports no boot ID, by which we would know that it has")
    if is_by_job and not is_true(node, "Ready"):
        raise _cannot(result, "it is not Ready, so it would start no Job; use --reboot-with provider")
    if not result.node_claim:
        _check_provider(cluster, command, result, node)
    elif command.reboot_with == "provider":
        raise _cannot(result, "Karpenter reboots nothing; use --reboot-with job")
    if is_by_job and (why := reboot_job.rejection(cluster, result.node or "", is_critical=False)):
        raise _cannot(result, f"its privileged pod is rejected: {why}")


def _check_provider(cluster: Cluster, command: Status, result: NodeResult, node: Node) -> None:
    provider, description = machines.find(cluster.api, node, command)
    if description.blockers:
        raise _cannot(result, description.blockers[0].message)
    if command.reboot_with == "provider" and not description.can_reboot:
        raise _cannot(result, f"its provider, {provider.name}, reboots nothing; use --reboot-with job")
    if not description.machine_id:
        return
    if result.provider_id:
        # Another Node could claim the same provider ID, and so have us reboot a machine that is not drained.
        with_provider_id(cluster, NODES, result.provider_id)
    result.provider, result.machine_id, result.group = provider.name, description.machine_id, description.group


def host_refusal(node: Node) -> str | None:
    """Why no Job could reboot it, whatever state it is in."""
    system = node["status"].get("nodeInfo", {}).get("osImage", "").lower()
    ways_out = "use --reboot-with provider, `orchestrator replace`, or `orchestrator drain` and your own tool"
    if "windows" in system or labels_of(node).get("kubernetes.io/os") == "windows":
        return f"the Job cannot run on Windows; {ways_out}"
    for name in _SEALED_SYSTEMS:
        if name.lower() in system and _is_busybox(settings().reboot_image):
            own_image = "or set ORCHESTRATOR_REBOOT_IMAGE to an image made for it"
            return f"the Job cannot run the host's programs on {name}; {ways_out}, {own_image}"
    return None


def _is_busybox(image: str) -> bool:
    """The default image, from whichever registry and in whichever version."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0] == "busybox"


def _cannot(result: NodeResult, why: str) -> TerminalError:
    return TerminalError(Reason.REBOOT_FAILED, f"cannot reboot {result.name}: {why}")
