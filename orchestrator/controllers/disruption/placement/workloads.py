"""The owners of the pods that a command displaces: how they stood before, and whether their pods are back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from orchestrator.api.disruption.status import NodeState, Status, Workload
from orchestrator.controllers.disruption.lookups import Lookups
from orchestrator.controllers.disruption.placement.needs import DEFAULT_SCHEDULER, will_be_recreated
from orchestrator.controllers.disruption.placement.placer import PATIENCE, scheduler_says
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET, Kind
from orchestrator.kube.objects.meta import (
    controller_of,
    full_name_of,
    is_deleting,
    is_true,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Job
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.trimming import Whole

# The status lists them, and must fit in one object.
MOST_WORKLOADS = 2000


@dataclass(frozen=True)
class Shortfall:
    """A workload that has fewer pods on nodes than it had, and still wants."""

    workload: Workload
    message: str
    # Successors that the scheduler has no node for.
    refused: Sequence[Pod] = ()
    # Its old pod will not stop, and its successor not come, before the node has gone.
    awaits_deletion: bool = False


def key_of(workload: Workload) -> str:
    return f"{workload.namespace}/{workload.kind}/{workload.name}"


def of(lookups: Lookups, leaving: Iterable[Pod], follows: bool) -> list[Workload]:
    """If the command `follows` them, it will wait for their pods to be back."""
    displaced = defaultdict(list)
    for pod in filter(will_be_recreated, leaving):
        displaced[pods.owner_key(pod)].append(pod)
    found = []
    for key in sorted(displaced)[:MOST_WORKLOADS]:
        found.append(workload := _workload(displaced[key][0]))
        workload.ready = _ready(lookups, workload)
        if follows and _kind_of(workload) is STATEFUL_SET:
            workload.members = sorted(map(name_of, displaced[key]))
        elif follows:
            workload.expected = _not_refused(lookups, workload)
    return found


def count_ready(lookups: Lookups, status: Status) -> None:
    gone = _deleted_nodes(status)
    for each in status.workloads or []:
        if f"{each.namespace}/{each.deployment}" in (status.surged or []):
            # Its pod now belongs to another ReplicaSet.
            deployment = lookups.get(DEPLOYMENT, each.deployment or "", each.namespace)
            each.ready_now = deployment["status"].get("readyReplicas", 0) if deployment else 0
        else:
            each.ready_now = _ready(lookups, each, gone)


def is_ready_again(cluster: Cluster, workload: Workload) -> bool:
    """A Job's pods may finish, and what other owners want is not known."""
    kind = next((each for each in (REPLICA_SET, STATEFUL_SET) if each.name == workload.kind), None)
    owner = kind and cluster.live(kind, workload.name, workload.namespace)
    return not owner or owner["status"].get("readyReplicas", 0) >= min(workload.ready, owner["spec"]["replicas"])


def recount(lookups: Lookups, status: Status, leaving: Iterable[Pod]) -> None:
    """The owners of these pods may have grown since the commit, and new pods must not pass for successors."""
    owners = set(map(pods.owner_key, leaving))
    for each in status.workloads or []:
        if key_of(each) in owners and each.expected is not None:
            each.expected = max(each.expected, _not_refused(lookups, each))


def shortfalls(scope: Scope, lookups: Lookups, stopping: Collection[str] = ()) -> list[Shortfall]:
    """`stopping` has the UIDs of evicted pods that their kubelets are expected to stop."""
    found = []
    for each in scope.status.workloads or []:
        if shortfall := _shortfall(scope, lookups, each, stopping):
            found.append(shortfall)
        else:
            each.short_at = None
    return found


def next_look(short: Iterable[Shortfall], status: Status, now: datetime) -> datetime | None:
    """When patience with one of them may run out."""
    starts = [each.workload.short_at for each in short if each.workload.short_at]
    ends = [start + patience for start in starts for patience in (PATIENCE, status.timeout)]
    return min((each for each in ends if each > now), default=None)


def _shortfall(scope: Scope, lookups: Lookups, workload: Workload, stopping: Collection[str]) -> Shortfall | None:
    if workload.expected is None and workload.members is None:
        return None
    status, now, present = scope.status, scope.context.now(), _unfinished(lookups, workload)
    gone, homes = _deleted_nodes(status), {each.node for each in status.with_role("candidate")}
    active = [pod for pod in present if not is_deleting(pod) and pod["spec"].get("nodeName") not in gone]
    placed = [name_of(pod) for pod in active if pod["spec"].get("nodeName")]
    if not _is_short(lookups, workload, placed):
        return None
    if any(uid_of(pod) in stopping for pod in present):
        workload.short_at = None
        return Shortfall(workload, f"waiting for a pod of {workload.title} to stop")

    workload.short_at = workload.short_at or now
    pending = [pod for pod in active if not pod["spec"].get("nodeName")]
    if refused := [pod for pod in pending if pods.refusal_of(pod) is not None]:
        words = scheduler_says(pods.refusal_of(refused[0]) or "")
        return Shortfall(workload, f"pod {full_name_of(refused[0])} has no place: {words}", refused)
    lingers = any(pod["spec"].get("nodeName") in homes and pod not in active for pod in present)
    if now < workload.short_at + _patience(workload, status, lingers) or any(map(_is_before_the_scheduler, pending)):
        awaits_deletion = lingers and _kind_of(workload) is not REPLICA_SET
        return Shortfall(workload, f"waiting for a new pod of {workload.title} to be scheduled", (), awaits_deletion)
    # A quota, a gate or an unready forerunner can hold a successor back, and none of these is for want of a place.
    scope.note_unproved(f"{workload.title} had no new pod before the scheduler in time, and was not waited for")
    workload.expected = workload.members = None
    return None


def _patience(workload: Workload, status: Status, lingers: bool) -> timedelta:
    """Of other owners it is not known whether they make a successor at all."""
    return status.timeout if lingers or _kind_of(workload) else PATIENCE


def _is_short(lookups: Lookups, workload: Workload, placed: Sequence[str]) -> bool:
    """The owner is read only if it seems to be."""
    absent = set(workload.members or ()) - set(placed)
    if not absent and len(placed) >= (workload.expected or 0):
        return False
    if (kind := _kind_of(workload)) is None:
        return True
    if kind is JOB:
        return (job := _owner(lookups, JOB, workload)) is not None and len(placed) < _wanted_by_job(job)
    if kind is REPLICA_SET:
        return (owner := _owner(lookups, REPLICA_SET, workload)) is not None and len(placed) < owner["spec"]["replicas"]
    if (stateful_set := _owner(lookups, STATEFUL_SET, workload)) is None:
        return False
    first = stateful_set["spec"].get("ordinals", {}).get("start", 0)
    return any(f"{workload.name}-{first + offset}" in absent for offset in range(stateful_set["spec"]["replicas"]))


def _owner(lookups: Lookups, kind: Kind[Whole], workload: Workload) -> Whole | None:
    owner = lookups.get(kind, workload.name, workload.namespace)
    return None if owner is None or is_deleting(owner) else owner


def _wanted_by_job(job: Job) -> int:
    spec, succeeded = job["spec"], job.get("status", {}).get("succeeded", 0)
    if spec.get("suspend") or any(is_true(job, each) for each in ("Complete", "Failed", "FailureTarget")):
        return 0
    if "completions" not in spec:
        return 0 if succeeded else int(spec["parallelism"])
    return int(min(spec["parallelism"], spec["completions"] - succeeded))


def _is_before_the_scheduler(pod: Pod) -> bool:
    return pod["spec"].get("schedulerName") == DEFAULT_SCHEDULER and not pod["spec"].get("schedulingGates")


def _deleted_nodes(status: Status) -> set[str]:
    """A pod can stay bound to one for a minute, and even pass for Ready."""
    return {each.node for each in status.with_role("candidate") if each.node and each.state == NodeState.GONE}


def _workload(pod: Pod) -> Workload:
    owner, suffix = controller_of(pod), f"-{labels_of(pod).get('pod-template-hash')}"
    assert owner, "only a pod with a controller will be recreated"
    is_deployed = REPLICA_SET.is_kind_of(owner) and owner["name"].endswith(suffix)
    return Workload(
        api_version=owner["apiVersion"],
        kind=owner["kind"],
        namespace=namespace_of(pod),
        name=owner["name"],
        deployment=owner["name"].removesuffix(suffix) if is_deployed else None,
        ready=0,
    )


def _kind_of(workload: Workload) -> Kind | None:
    reference = {"apiVersion": workload.api_version, "kind": workload.kind}
    return next((each for each in (REPLICA_SET, STATEFUL_SET, JOB) if each.is_kind_of(reference)), None)


def _unfinished(lookups: Lookups, workload: Workload) -> list[Pod]:
    owned = lookups.pods_by_owner(workload.namespace).get(key_of(workload), [])
    return [pod for pod in owned if not pods.is_finished(pod)]


def _ready(lookups: Lookups, workload: Workload, gone: Collection[str] = ()) -> int:
    active = filter(pods.is_active, _unfinished(lookups, workload))
    return sum(is_true(pod, "Ready") and pod["spec"]["nodeName"] not in gone for pod in active)


def _not_refused(lookups: Lookups, workload: Workload) -> int:
    return sum(pods.is_active(pod) and pods.refusal_of(pod) is None for pod in _unfinished(lookups, workload))
