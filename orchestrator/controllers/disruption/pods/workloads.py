"""Which workload a pod is a part of, and how that stands."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from pydantic import Field

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption.moves import Workload, title
from orchestrator.api.foreign_text import clean
from orchestrator.api.model import LONGEST_NAME, SUBDOMAIN, Model
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import JOB, REPLICA_SET, STATEFUL_SET, Kind
from orchestrator.kube.objects.meta import cached_annotations, controller_of, labels_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import ContainerStatus, Labelled, Pod

TEMPLATE_HASH = "pod-template-hash"
RELEASED = "orchestrator.dev/released"
# The status lists them, and must fit in one object.
MOST_WORKLOADS = 2000
STARTING = ("ContainerCreating", "PodInitializing")
_LONGEST_ERROR = 300
_VARYING_LABELS = (
    TEMPLATE_HASH,
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
    # The API server copies these from a pod's node.
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
)


class Release(Model):
    """On a pod that has been taken from its ReplicaSet: all that is needed to put it back."""

    version: Literal[1] = 1
    # A copy of the pod, such as `kubectl debug` makes, has the note too.
    uid: str
    command: str = Field(pattern=f"^{SUBDOMAIN}$", max_length=LONGEST_NAME)
    hash: str = Field(pattern=f"^{SUBDOMAIN}$", max_length=LONGEST_NAME)
    replica_set: str = Field(min_length=1)
    replica_set_uid: str = Field(min_length=1)


@dataclass(frozen=True)
class Group:
    """A workload's pods on all nodes, and what its owner asks for."""

    # Without those that have finished, and those on a node that is dead or gone.
    all_pods: Sequence[Pod]
    # None for an operator, of which it is not known whether it makes a successor at all.
    wanted: int | None = None
    # The names that a StatefulSet wants.
    names: Collection[str] | None = None
    min_ready_seconds: int = 0
    # Its owner's words, if it cannot create a pod.
    complaint: str | None = None

    @cached_property
    def active(self) -> list[Pod]:
        return [pod for pod in self.all_pods if pods.is_active(pod) and not release_of(pod)]

    @cached_property
    def released(self) -> list[Pod]:
        return [pod for pod in self.all_pods if pods.is_active(pod) and release_of(pod)]

    @cached_property
    def ready(self) -> int:
        """Released pods still serve, and so count."""
        return sum(map(pods.is_ready, self.all_pods))


def is_shared_label(key: str) -> bool:
    """Whether a pod's fellows and its successor have the same value."""
    return key not in _VARYING_LABELS


def release_of(pod: Labelled) -> Release | None:
    note = Release.parse_or_none(cached_annotations(pod).get(RELEASED))
    return note if note and note.uid == uid_of(pod) else None


def workload_of(pod: Pod) -> Workload | None:
    """None if nothing would recreate it."""
    if (owner := _owner_of(pod)) is None:
        return None
    api_version, kind, name, deployment = owner
    return Workload(
        api_version=api_version, kind=kind, namespace=namespace_of(pod), name=name, deployment=deployment, ready=0
    )


def title_of(pod: Pod) -> str | None:
    """That of its workload, at a fraction of the cost."""
    owner = _owner_of(pod)
    return title(owner[1], namespace_of(pod), owner[2], owner[3]) if owner else None


def _owner_of(pod: Pod) -> tuple[str, str, str, str | None] | None:
    """Its API version, kind and name, and the name of its Deployment."""
    owner, release = controller_of(pod), release_of(pod)
    if owner:
        api_version, kind, name = owner["apiVersion"], owner["kind"], owner["name"]
    elif release:
        api_version, kind, name = REPLICA_SET.api_version, REPLICA_SET.name, release.replica_set
    else:
        return None
    suffix = f"-{release.hash if release else labels_of(pod).get(TEMPLATE_HASH)}"
    is_deployed = name.endswith(suffix) and _kind(api_version, kind) is REPLICA_SET
    return api_version, kind, name, name.removesuffix(suffix) if is_deployed else None


def kind_of(workload: Workload) -> Kind | None:
    """None for an operator."""
    return _kind(workload.api_version, workload.kind)


@lru_cache
def _kind(api_version: str | None, kind: str) -> Kind | None:
    reference = {"apiVersion": api_version, "kind": kind}
    return next((each for each in (REPLICA_SET, STATEFUL_SET, JOB) if each.is_kind_of(reference)), None)


def container_statuses(pod: Pod) -> list[ContainerStatus]:
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]


def why_waiting(container: ContainerStatus) -> str | None:
    """None if it is only starting."""
    reason = container.get("state", {}).get("waiting", {}).get("reason")
    return None if reason in STARTING else reason


def error_of(pod: Pod) -> str | None:
    """None if it may only be slow."""
    for container in container_statuses(pod):
        state, parts = container.get("state", {}), []
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
        if why := why_waiting(container):
            parts.append(f"is in {why}")
        if ended and ended["exitCode"]:
            parts.append(f"exited with code {ended['exitCode']} ({ended.get('reason', 'Error')})")
        if parts:
            # Not the termination message: it is the container's own output, and a status is read cluster-wide.
            words = clean(state.get("waiting", {}).get("message", ""), limit=_LONGEST_ERROR)
            return f"container {container['name']} {' and '.join(parts)}" + (f": {words}" if words else "")
    return None
