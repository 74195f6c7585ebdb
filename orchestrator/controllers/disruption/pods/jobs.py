"""The Jobs that gates and reboots run. Each belongs to a command's or a rollout's record, and wakes it.

Other Jobs wake nothing. They are cached until they end, for the fleet's listing to tell which an eviction would fail.
"""

from typing import cast

from typing_extensions import ReadOnly

from orchestrator.api.foreign_text import clean, clean_log
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.nodes.markers import PINNED
from orchestrator.controllers.disruption.pods import pod_secrets
from orchestrator.controllers.disruption.pods.needs import node_affinity, node_name_is
from orchestrator.controllers.disruption.pods.workloads import container_statuses, why_waiting
from orchestrator.kube import own_namespace
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.deletion import BACKGROUND
from orchestrator.kube.objects.indexes import each_to
from orchestrator.kube.objects.kinds import EVENT, JOB, POD, Kind
from orchestrator.kube.objects.meta import (
    cached_annotations,
    condition,
    created_at,
    is_true,
    labels_of,
    namespace_of,
    pick,
    uid_of,
)
from orchestrator.kube.objects.pods import is_active, scheduler_says
from orchestrator.kube.objects.shapes import Conditions, JsonObject, Labelled, LabelledMeta, Named, Pod
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata
from orchestrator.kube.objects.workload_shapes import Job
from orchestrator.sdk import Cluster, Watch

# Its value says what the Job is for.
LABEL = "orchestrator.dev/job"
_WAKES = "orchestrator.dev/for"
_LOG_LINES = 20
_LOG_LENGTH = 2000
_OBSTACLE_LENGTH = 600


class _CachedJob(Labelled):
    status: ReadOnly[Conditions]
    # As much of it as says whether it could bear an eviction.
    retries: Job


def _trim(job: Job) -> _CachedJob:
    metadata, status = trimmed_metadata(job, LabelledMeta, (), [_WAKES] if _is_ours(job) else ()), job.get("status", {})
    retries = {
        "spec": pick(job["spec"], "backoffLimit", "backoffLimitPerIndex", "podFailurePolicy"),
        "status": {
            "failed": status.get("failed", 0),
            "uncountedTerminatedPods": pick(status.get("uncountedTerminatedPods", {}), "failed"),
        },
    }
    return {"metadata": metadata, "status": subset(status, Conditions), "retries": cast(Job, retries)}


def _is_ours(job: Job) -> bool:
    return LABEL in labels_of(job)


def has_ended(job: Job) -> bool:
    return is_true(job, "Complete") or is_true(job, "Failed")


WATCH = Watch(
    Cached(JOB, _trim),
    each_to(lambda job: filter(None, [cached_annotations(job).get(_WAKES)])),
    keep=lambda job: _is_ours(job) or not has_ended(job),
)


def manifest(full_name: str, purpose: str, key: str, owner_kind: Kind, owner: Named, spec: JsonObject) -> JsonObject:
    namespace, _, name = full_name.partition("/")
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": {LABEL: purpose},
        "annotations": {_WAKES: key},
        "ownerReferences": [owner_kind.reference(owner)],
    }
    return JOB.new(metadata, spec=spec)


def pinned(template: JsonObject, node: str) -> JsonObject:
    """A pod template that runs on this node alone, however closed that is, and that is no workload of it."""
    metadata, spec = template.get("metadata") or {}, template["spec"]
    # Not `nodeName`: the scheduler waits for a device plugin that is still starting, and a kubelet does not.
    affinity = {"nodeAffinity": node_affinity([{"matchFields": [node_name_is("In", node)]}])}
    return {
        "metadata": {**metadata, "labels": {**(metadata.get("labels") or {}), PINNED: "true"}},
        "spec": {**spec, "nodeName": None, "affinity": affinity, "tolerations": [{"operator": "Exists"}]},
    }


def read(cluster: Cluster, full_name: str) -> Job | None:
    namespace, _, name = full_name.partition("/")
    return cluster.live(JOB, name, namespace)


def set_suspended(cluster: Cluster, job: Job, suspend: bool) -> None:
    cluster.edit(
        JOB, job, lambda now: None if now["spec"].get("suspend") == suspend else {"spec": {"suspend": suspend}}
    )


def remove(cluster: Cluster, full_name: str) -> None:
    if job := read(cluster, full_name):
        cluster.delete(JOB, job, **BACKGROUND)


def rejection(cluster: Cluster, pod: JsonObject) -> str | None:
    """Why the API server would not take this pod in our namespace. Nothing is created."""
    try:
        cluster.api.request("POST", POD.path(namespace=settings().namespace), pod, {"dryRun": "All"})
    except Conflict:
        pass
    except KubeError as error:
        if error.status not in (400, 403, 422) or own_namespace.absence(cluster.api, settings().namespace):
            raise
        return error.quoted
    return None


def obstacle(cluster: Cluster, job: Job) -> str | None:
    """Why an unfinished Job has no pod that runs, as a phrase that follows its name. None if it may only be slow."""
    found = _obstacle(cluster, job)
    return found and clean(found, limit=_OBSTACLE_LENGTH)


def _obstacle(cluster: Cluster, job: Job) -> str | None:
    pod = _newest_pod(cluster, job)
    if pod is None or not is_active(pod):
        refusal = _refusal(cluster, job)
        return refusal and f"cannot create its pod: {refusal}"
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return f"has no node for its pod: {scheduler_says(scheduled.get('message', ''))}"
    # Not what a container has said, which may hold a Secret.
    return next((f"has a container in {why}" for why in map(why_waiting, container_statuses(pod)) if why), None)


def _refusal(cluster: Cluster, job: Job) -> str | None:
    """Of a quota, Pod Security or other admission. Only an Event tells of it, and the Job's status does not."""
    selector = f"involvedObject.uid={uid_of(job)},reason=FailedCreate"
    try:
        events = cluster.api.items(EVENT, namespace_of(job), fieldSelector=selector)
    except KubeError as error:
        if error.status != 403:
            raise
        return f"it has none yet, and the Events that would say why cannot be read: {error.quoted}"
    newest = max(events, key=created_at, default=None)
    return newest.get("message", "").removeprefix("Error creating: ") if newest else None


def pods_of(cluster: Cluster, job: Job) -> list[Pod]:
    selector = f"batch.kubernetes.io/controller-uid={uid_of(job)}"
    return cluster.api.items(POD, namespace_of(job), labelSelector=selector)


def _newest_pod(cluster: Cluster, job: Job) -> Pod | None:
    return max(pods_of(cluster, job), key=created_at, default=None)


def last_lines(cluster: Cluster, job: Job) -> str | None:
    """Of its newest pod: from a container that failed, or else from the first."""
    pod = _newest_pod(cluster, job)
    if pod is None:
        return None
    statuses = container_statuses(pod)
    faulty = [each["name"] for each in statuses if each.get("state", {}).get("terminated", {}).get("exitCode")]
    container = faulty[0] if faulty else pod["spec"]["containers"][0]["name"]
    try:
        secrets = pod_secrets.values_given_to(cluster.api, pod)
    except KubeError as error:
        return f"(the log is left out, since it may show a Secret that cannot be read: {error.quoted})"
    try:
        return clean_log(cluster.api.log(pod, container, 2**20, _LOG_LINES), secrets, _LOG_LENGTH) or None
    except KubeError as error:
        return f"(the log cannot be read: {error.quoted})"
