"""What cannot come back once a pod is evicted, or its machine ended. Pure decisions."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from orchestrator.api.disruption.options import Options
from orchestrator.controllers.disruption.nodes.autoscalers import SAFE_TO_EVICT, SAFE_VOLUMES
from orchestrator.controllers.disruption.pods import workloads
from orchestrator.kube.objects.kinds import JOB
from orchestrator.kube.objects.meta import (
    annotations_of,
    controller_of,
    full_name_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.pods import containers_of, is_active
from orchestrator.kube.objects.shapes import JsonObject, Pod
from orchestrator.kube.objects.workload_shapes import Job

INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
# What a container exits with when it is told to stop, or killed for not stopping.
_EXIT_CODES = (143, 137)
_DISRUPTED = ("DisruptionTarget", "True")
# Any machine has these, and makes their contents itself.
_SYSTEM_PATHS = (
    *("/boot", "/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/tmp", "/usr"),
    *("/var/lib/containerd", "/var/lib/docker", "/var/lib/kubelet", "/var/log", "/var/run"),
)


class Loss(NamedTuple):
    # For the record.
    what: str
    # Why it blocks, and what to do about that.
    objection: str
    # Its flag has been given. One that takes an override has a `check` instead.
    is_accepted: bool = False
    check: str | None = None


def of_pods(
    pods: Sequence[Pod], options: Options, jobs: Mapping[str, Job], orphans: Collection[str], deletes: bool = False
) -> dict[str, list[Loss]]:
    """By UID. `jobs` is by full name, and `orphans` has the UIDs of pods whose DaemonSet is gone.

    `deletes` says that their machines are to be ended.
    """
    found: dict[str, list[Loss]] = {}
    evicted: Counter[str] = Counter()
    for pod in filter(is_active, pods):
        found[uid_of(pod)] = list(_of_pod(pod, options, uid_of(pod) in orphans))
        if deletes:
            found[uid_of(pod)] += _of_host(pod)
        if (name := job_name_of(pod)) and name in jobs:
            evicted[name] += 1
            if why := _failure(jobs[name], pod, evicted[name]):
                objection = f"{where(pod)} would fail Job {name} if it were evicted, since {why}; wait for the Job"
                found[uid_of(pod)].append(Loss(f"Job {name}", objection, check="job"))
    return found


def job_name_of(pod: Pod) -> str | None:
    owner = controller_of(pod)
    return f"{namespace_of(pod)}/{owner['name']}" if owner and JOB.is_kind_of(owner) else None


def where(pod: Pod) -> str:
    return f"pod {full_name_of(pod)} on {pod['spec']['nodeName']}"


def _of_pod(pod: Pod, options: Options, is_orphan: bool) -> Iterator[Loss]:
    name = full_name_of(pod)
    if is_orphan or workloads.workload_of(pod) is None:
        why = "belongs to a DaemonSet that no longer exists" if is_orphan else "has no controller to recreate it"
        yield Loss(f"pod {name}", f"{where(pod)} {why}; use --force to evict it", options.force)
    if volumes := scratch_volumes(pod):
        objection = f"{where(pod)} has an emptyDir volume; use --delete-emptydir-data to lose its contents"
        is_accepted = options.delete_emptydir_data or set(volumes) <= _declared_safe(pod, volumes)
        yield Loss(f"emptyDir {' and '.join(volumes)} of pod {name}", objection, is_accepted)


def scratch_volumes(pod: Pod) -> list[str]:
    """One in memory would not outlive a reboot either, so nobody keeps data there."""
    volumes = pod["spec"].get("volumes", [])
    return [each["name"] for each in volumes if "emptyDir" in each and not each["emptyDir"].get("medium")]


def host_volumes(pod: Pod) -> list[str]:
    """The `hostPath` volumes in which it may keep data. The others only reach into the machine's own system."""
    paths = {each["name"]: each["hostPath"] for each in pod["spec"].get("volumes", []) if "hostPath" in each}
    if not paths:
        return []
    mounts = [mount for each in containers_of(pod["spec"]) for mount in each.get("volumeMounts", [])]
    written = {each["name"] for each in mounts if not each.get("readOnly")}
    only_read = {each["name"] for each in mounts} - written
    return [name for name, source in paths.items() if name not in only_read and _may_hold_data(source)]


def _may_hold_data(source: JsonObject) -> bool:
    path = PurePosixPath(source["path"])
    is_system = path == path.parent or any(map(path.is_relative_to, _SYSTEM_PATHS))
    return not is_system and source.get("type") not in ("Socket", "CharDevice")


def _of_host(pod: Pod) -> Iterator[Loss]:
    if volumes := host_volumes(pod):
        what = f"hostPath {' and '.join(volumes)} of pod {full_name_of(pod)}"
        objection = f"the data in {what} would be lost with {pod['spec']['nodeName']}; move it"
        yield Loss(what, objection, set(volumes) <= _declared_safe(pod, volumes), check="local-data")


def _declared_safe(pod: Pod, volumes: Sequence[str]) -> set[str]:
    annotations = annotations_of(pod)
    if annotations.get(SAFE_TO_EVICT) == "true":
        return set(volumes)
    return {name.strip() for name in annotations.get(SAFE_VOLUMES, "").split(",")}


def _failure(job: Job, pod: Pod, evicted: int) -> str | None:
    """Why the Job fails with this pod, which is the last of so many to be evicted."""
    spec, status = job["spec"], job.get("status", {})
    rules = spec.get("podFailurePolicy", {}).get("rules", [])
    # What the first rule that matches an evicted pod does, for each way in which that may exit.
    actions = {next((each["action"] for each in rules if _is_matched(each, code)), "Count") for code in _EXIT_CODES}
    if actions & {"FailJob", "FailIndex"}:
        return "its podFailurePolicy says so"
    if "Count" not in actions:
        return None
    most = spec.get("backoffLimitPerIndex")
    if most is not None and int(annotations_of(pod).get(INDEX_FAILURES, 0)) >= most:
        return f"its backoffLimitPerIndex of {most} leaves no retry"
    failed = status.get("failed", 0) + len(status.get("uncountedTerminatedPods", {}).get("failed", []))
    if failed + evicted > spec["backoffLimit"]:
        return f"its backoffLimit of {spec['backoffLimit']} leaves no retry"
    return None


def _is_matched(rule: JsonObject, code: int) -> bool:
    if codes := rule.get("onExitCodes"):
        return bool((code in codes["values"]) == (codes["operator"] == "In"))
    return any((each["type"], each.get("status", "True")) == _DISRUPTED for each in rule.get("onPodConditions") or [])
