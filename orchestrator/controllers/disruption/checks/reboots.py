"""Whether a node can be rebooted in the way that a command asks. Found out later, it would be drained for nothing."""

from orchestrator.api.disruption.status import NodeResult, Reason, Status
from orchestrator.controllers.disruption.checks import machines
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import with_provider_id
from orchestrator.controllers.disruption.pods import jobs, reboot_job
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import is_true
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster
from orchestrator.settings import Settings

_SEALED_SYSTEMS = ("Talos", "Bottlerocket")


def check(cluster: Cluster, command: Status, result: NodeResult, node: Node) -> None:
    """Stores the provider and machine in `result`, whose health checks must spare it. Raises TerminalError."""
    if not (boot_id := boot_id_of(node)):
        raise _cannot(result, "it reports no boot ID, by which we would know that it has")
    is_by_job = command.action == "reboot" and command.reboot_with != "provider"
    if is_by_job and not is_true(node, "Ready"):
        raise _cannot(result, "it is not Ready, so it would start no Job; use --reboot-with provider")
    if not result.node_claim:
        _check_provider(cluster, command, result, node)
    elif command.reboot_with == "provider":
        raise _cannot(result, "Karpenter reboots nothing; use --reboot-with job")
    if is_by_job:
        _check_host(result, node)
        _check_pod_is_allowed(cluster, result, boot_id)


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


def _check_host(result: NodeResult, node: Node) -> None:
    system = node["status"].get("nodeInfo", {}).get("osImage", "")
    if "windows" in system.lower():
        raise _cannot(result, "the Job cannot run on Windows; use --reboot-with provider, or your own tool")
    has_own_image = settings().reboot_image != Settings.model_fields["reboot_image"].default
    for name in _SEALED_SYSTEMS:
        if name.lower() in system.lower() and not has_own_image:
            way_out = "use --reboot-with provider or your own tool, or set ORCHESTRATOR_REBOOT_IMAGE to one made for it"
            raise _cannot(result, f"the Job cannot run the host's programs on {name}; {way_out}")


def _check_pod_is_allowed(cluster: Cluster, result: NodeResult, boot_id: str) -> None:
    template = reboot_job.pod_template(result.node or "", boot_id)
    trial = POD.new({**template["metadata"], "generateName": "reboot-"}, spec=template["spec"])
    if why := jobs.rejection(cluster, trial):
        raise _cannot(result, f"its privileged pod is rejected: {why}")


def _cannot(result: NodeResult, why: str) -> TerminalError:
    return TerminalError(Reason.REBOOT_FAILED, f"cannot reboot {result.name}: {why}")
