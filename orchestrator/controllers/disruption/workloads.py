"""The owners of the pods that a command displaces: how they stood before, and whether their pods are back."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from orchestrator.api.status import Status, Workload
from orchestrator.controllers.disruption.placement.needs import DEFAULT_SCHEDULER, will_be_recreated
from orchestrator.controllers.disruption.placement.placer import PATIENCE, scheduler_says
from orchestrator.controllers.disruption.survey import Subject, Survey
from orchestrator.kube import pods
from orchestrator.kube.objects import Object, controller_of, full_name_of, is_true, labels_of, namespace_of

# The status lists them, and must fit in one object.
MOST_WORKLOADS = 2000


@dataclass(frozen=True)
class Shortfall:
    """A workload that has fewer pods on nodes than before its pods were evicted."""

    workload: Workload
    message: str
    # Successors that the scheduler has no node for.
    refused: Sequence[Object] = ()


def key_of(workload: Workload) -> str:
    return f"{workload.namespace}/{workload.kind}/{workload.name}"


def of(survey: Survey, subjects: Sequence[Subject]) -> list[Workload]:
    displaced = {pods.owner_key(pod): pod for each in subjects for pod in each.affected if will_be_recreated(pod)}
    found = [_workload(pod) for _, pod in sorted(displaced.items())[:MOST_WORKLOADS]]
    for each in found:
        each.ready = _ready(survey, each)
    return found


def count_ready(survey: Survey, status: Status) -> None:
    for each in status.workloads or []:
        each.ready_now = _ready(survey, each)


def expect_back(survey: Survey, status: Status, leaving: Iterable[Object]) -> None:
    """Notes how many pods the owners of these have on nodes, just before they are evicted."""
    owners = set(map(pods.owner_key, leaving))
    for each in status.workloads or []:
        if key_of(each) in owners and each.scheduled is None:
            each.scheduled = _scheduled(survey, each)


def shortfalls(survey: Survey, status: Status, stopping: Collection[str], now: datetime) -> list[Shortfall]:
    """Also forgets what is no longer awaited. `stopping` has the keys of owners with pods that have yet to stop."""
    found = []
    for each in status.workloads or []:
        if each.scheduled is not None and (shortfall := _shortfall(survey, each, key_of(each) in stopping, now)):
            found.append(shortfall)
        else:
            each.scheduled = each.short_at = None
    return found


def _shortfall(survey: Survey, workload: Workload, is_stopping: bool, now: datetime) -> Shortfall | None:
    if _scheduled(survey, workload) >= (workload.scheduled or 0):
        return None
    if is_stopping:
        workload.short_at = None
        return Shortfall(workload, f"waiting for a pod of {workload.title} to stop")
    workload.short_at = workload.short_at or now
    pending = [pod for pod in _active(survey, workload) if not pod["spec"].get("nodeName")]
    if refused := [pod for pod in pending if pods.refusal_of(pod) is not None]:
        words = scheduler_says(pods.refusal_of(refused[0]) or "")
        return Shortfall(workload, f"pod {full_name_of(refused[0])} has no place: {words}", refused)
    # An owner may make no successor, or have it held back, and neither is for want of a place.
    if now < workload.short_at + PATIENCE or any(map(_is_before_the_scheduler, pending)):
        return Shortfall(workload, f"waiting for a new pod of {workload.title} to be scheduled")
    return None


def _is_before_the_scheduler(pod: Object) -> bool:
    return pod["spec"].get("schedulerName") == DEFAULT_SCHEDULER and not pod["spec"].get("schedulingGates")


def _workload(pod: Object) -> Workload:
    owner, suffix = controller_of(pod) or {}, f"-{labels_of(pod).get('pod-template-hash')}"
    is_deployed = owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix)
    deployment = owner["name"].removesuffix(suffix) if is_deployed else None
    return Workload(kind=owner["kind"], namespace=namespace_of(pod), name=owner["name"], deployment=deployment, ready=0)


def _active(survey: Survey, workload: Workload) -> list[Object]:
    return list(filter(pods.is_active, survey.pods_by_owner(workload.namespace).get(key_of(workload), [])))


def _ready(survey: Survey, workload: Workload) -> int:
    return sum(is_true(pod, "Ready") for pod in _active(survey, workload))


def _scheduled(survey: Survey, workload: Workload) -> int:
    return sum(bool(pod["spec"].get("nodeName")) for pod in _active(survey, workload))
