"""The Job that reboots the node that it runs on."""

from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.pods import jobs
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.shapes import JsonObject, Named

# A pod that starts again after the reboot finds another boot ID.
SCRIPT = """\
[ "$(cat /proc/sys/kernel/random/boot_id)" = "$BOOT_ID" ] || exit 0
nsenter -t 1 -m -- systemctl reboot || nsenter -t 1 -m -- reboot
"""


def name_for(record: Named, candidate: NodeResult) -> str:
    return f"{settings().namespace}/reboot-{digest(f'{uid_of(record)}/{candidate.node_uid}', 16)}"


def pod_template(node: str, boot_id: str) -> JsonObject:
    container = {
        "name": "reboot",
        "image": settings().reboot_image,
        "command": ["sh", "-c", SCRIPT],
        "env": [{"name": "BOOT_ID", "value": boot_id.replace("$", "$$")}],
        "securityContext": {"privileged": True, "runAsUser": 0},
    }
    spec = {
        "restartPolicy": "Never",
        "hostPID": True,
        # A broken network plugin is a usual reason to reboot.
        "hostNetwork": True,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
    }
    return jobs.pinned({"metadata": {"labels": {"sidecar.istio.io/inject": "false"}}, "spec": spec}, node)


def manifest(record: Named, candidate: NodeResult) -> JsonObject:
    spec = {"backoffLimit": 0, "suspend": True, "template": pod_template(candidate.node or "", candidate.boot_id or "")}
    return jobs.manifest(name_for(record, candidate), "reboot", name_of(record), DISRUPTION, record, spec)
