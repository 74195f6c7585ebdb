"""The Job that reboots the node that it runs on, and how to tell that it never will."""

from orchestrator.api.disruption.status import NodeResult
from orchestrator.api.foreign_text import clean
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.pods import jobs
from orchestrator.controllers.disruption.pods.workloads import container_statuses
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.kinds import JOB, POD
from orchestrator.kube.objects.meta import annotations_of, condition_says, is_true, name_of, uid_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.shapes import JsonObject, Named, Patch, Pod, Termination
from orchestrator.kube.objects.workload_shapes import Job
from orchestrator.sdk import Cluster

# A pod that starts again after the reboot finds another boot ID.
# A shutdown can cut off the answer to the request that began it. So the script gives that time to kill it, and asks
# the host, before it exits with a code that says that there will be no reboot.
SCRIPT = """\
boot=$(cat /proc/sys/kernel/random/boot_id) || exit
[ "$boot" = "$BOOT_ID" ] || exit 0
nsenter -t 1 -m -- systemctl reboot || nsenter -t 1 -m -- reboot && exit 0
code=$?
sleep 3 2>/dev/null
[ "$(nsenter -t 1 -m -- systemctl is-system-running 2>/dev/null)" = stopping ] || exit $code
"""
# On a Job that is suspended for good. Its value says why.
_GIVEN_UP = "orchestrator.dev/given-up"
# Above this, a code tells of a signal, or that the runtime has lost the container.
_HIGHEST_OWN_CODE = 128
# What a kubelet says of the pods that it ends or turns away because its machine is shutting down.
_SHUTDOWN_REASONS = ("Terminated", "NodeShutdown", "Shutdown")


def name_for(record: Named, candidate: NodeResult) -> str:
    return f"{settings().namespace}/reboot-{digest(f'{uid_of(record)}/{candidate.node_uid}', 16)}"


def _pod_template(node: str, boot_id: str, is_critical: bool) -> JsonObject:
    container = {
        "name": "reboot",
        "image": settings().reboot_image,
        "command": ["sh", "-c", SCRIPT],
        "env": [{"name": "BOOT_ID", "value": boot_id.replace("$", "$$")}],
        "securityContext": {"privileged": True, "runAsUser": 0},
        # A kubelet's logs are often out of the API server's reach on a node that needs a reboot.
        "terminationMessagePolicy": "FallbackToLogsOnError",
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
    if is_critical:
        # So is a full disk, and a kubelet under such pressure admits no other pod.
        spec["priorityClassName"] = "system-node-critical"
    return jobs.pinned({"metadata": {"labels": {"sidecar.istio.io/inject": "false"}}, "spec": spec}, node)


def rejection(cluster: Cluster, node: str, is_critical: bool) -> str | None:
    """Why the API server would not take its pod. A cluster may keep the critical priorities for some namespaces."""
    template = _pod_template(node, "trial", is_critical)
    return jobs.rejection(cluster, POD.new({**template["metadata"], "generateName": "reboot-"}, spec=template["spec"]))


def manifest(record: Named, candidate: NodeResult, is_critical: bool) -> JsonObject:
    template = _pod_template(candidate.node or "", candidate.boot_id or "", is_critical)
    spec = {"backoffLimit": 0, "suspend": True, "template": template}
    return jobs.manifest(name_for(record, candidate), "reboot", name_of(record), DISRUPTION, record, spec)


def let_run(cluster: Cluster, job: Job, may_run: bool) -> None:
    def change(now: Job) -> Patch | None:
        is_settled = given_up(now) or jobs.has_ended(now) or now["spec"].get("suspend") == (not may_run)
        return None if is_settled else {"spec": {"suspend": not may_run}}

    cluster.edit(JOB, job, change)


def give_up(cluster: Cluster, job: Job, why: str) -> None:
    patch = {"metadata": {"annotations": {_GIVEN_UP: why}}, "spec": {"suspend": True}}
    cluster.edit(JOB, job, lambda now: None if given_up(now) else patch)


def given_up(job: Job) -> str | None:
    return clean(annotations_of(job).get(_GIVEN_UP, ""), limit=600) or None


def failure(cluster: Cluster, job: Job) -> str | None:
    """Why it has not begun a reboot and never will, as a phrase that follows its name. None if it may have."""
    if not is_true(job, "Failed") and not given_up(job):
        return None
    causes = [_cause(pod) for pod in jobs.pods_of(cluster, job)]
    if why := given_up(job):
        # Until a kubelet has let go of the pod, it may yet start it.
        is_stopped = is_true(job, "Suspended") or is_true(job, "Failed")
        return why if is_stopped and all(causes) else None
    return causes[0] if causes and all(causes) else None


def doubt(cluster: Cluster, job: Job) -> str:
    """How a Job has failed that may have begun a reboot first, as a phrase that follows its name."""
    for ended in filter(None, map(_termination, jobs.pods_of(cluster, job))):
        return f"was stopped with {_described(ended)}, as it may be by the reboot"
    return f"has failed, perhaps after it began the reboot: {condition_says(job, 'Failed')}"


def _cause(pod: Pod) -> str | None:
    status = pod["status"]
    if status.get("phase") != "Failed" or status.get("reason") in _SHUTDOWN_REASONS:
        return None
    if ended := _termination(pod):
        return f"failed with {_described(ended)}" if 0 < ended["exitCode"] <= _HIGHEST_OWN_CODE else None
    if status.get("reason") and not container_statuses(pod):
        return clean(f"was refused by the kubelet ({status['reason']}): {status.get('message', '')}")
    return None


def _termination(pod: Pod) -> Termination | None:
    """Of our own container, and not of one that a webhook has added."""
    ours = (each for each in container_statuses(pod) if each["name"] == "reboot")
    return next((each.get("state", {}).get("terminated") for each in ours), None)


def _described(ended: Termination) -> str:
    # Both ways of rebooting often fail with the same line.
    lines = dict.fromkeys(filter(None, ended.get("message", "").splitlines()))
    words = clean("; ".join(lines) or ended.get("reason", ""), limit=400)
    return f"exit code {ended['exitCode']}" + (f" ({words})" if words else "")
