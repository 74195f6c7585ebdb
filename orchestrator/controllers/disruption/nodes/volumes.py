"""The volumes that must be detached from a node before its machine is stopped."""

from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.kube.objects.kinds import VOLUME_ATTACHMENT
from orchestrator.kube.objects.meta import name_of, namespace_of
from orchestrator.kube.objects.pods import claim_names_of, ephemeral_claims_of, is_active


def still_attached(lookups: Lookups, machine: Machine) -> list[str]:
    """Without those of pods that stay to the end, which would never detach. A dead kubelet unmounts nothing."""
    node = machine.node
    if node is None or not machine.is_ready:
        return []
    attached = [
        each["spec"]["source"].get("persistentVolumeName") or name_of(each)
        for each in lookups.items(VOLUME_ATTACHMENT)
        if each["spec"]["nodeName"] == name_of(node)
    ]
    reported = [each["name"] for each in node["status"].get("volumesAttached", [])]
    if not attached and not reported:
        return []
    in_use = set()
    for pod in filter(is_active, pods_on(lookups.cluster, machine)):
        for name in (*claim_names_of(pod), *ephemeral_claims_of(pod)):
            if volume := lookups.volume(name, namespace_of(pod)):
                csi = volume["spec"].get("csi", {})
                in_use |= {name_of(volume), f"kubernetes.io/csi/{csi.get('driver')}^{csi.get('volumeHandle')}"}
    return [name for name in (*attached, *reported) if name not in in_use]
