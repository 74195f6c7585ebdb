"""The workloads that a spread can target: what the cache keeps of them, and their replicas and templates."""

from collections.abc import Mapping, Sequence
from typing import Any, final

from typing_extensions import ReadOnly, TypedDict

from orchestrator.api.errors import InvalidInput
from orchestrator.api.spread import TargetRef
from orchestrator.controllers.spread.pods import HASH_LABEL, REVISION_LABEL
from orchestrator.kube.objects.kinds import DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET, Kind
from orchestrator.kube.objects.names import json_digest
from orchestrator.kube.objects.shapes import LabelSelector, ObjectReference, OwnedMeta, Resource
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata


@final
class Workload(Resource):
    """A whole one, of any kind. Nothing is known about the spec of a custom workload."""

    spec: ReadOnly[Mapping[str, Any]]


class _Meta(OwnedMeta, total=False):
    generation: int
    # Only those that tell its version.
    labels: dict[str, str]


class _Spec(TypedDict, total=False):
    replicas: int
    parallelism: int
    selector: LabelSelector


class CachedWorkload(TypedDict):
    metadata: _Meta
    spec: _Spec
    templateDigest: str


CLONE_SET: Kind[Workload] = Kind("apps.kruise.io/v1alpha1", "CloneSet", "clonesets", optional=True)
ADVANCED_STATEFUL_SET: Kind[Workload] = Kind("apps.kruise.io/v1beta1", "StatefulSet", "statefulsets", optional=True)
CACHED: tuple[Kind[Workload], ...] = (DEPLOYMENT, REPLICA_SET, STATEFUL_SET, JOB)

GroupKind = tuple[str, str]


def group_kind(reference: ObjectReference) -> GroupKind:
    return reference["apiVersion"].rpartition("/")[0], reference["kind"]


BUILT_IN = {(kind.group, kind.name): kind for kind in (*CACHED, CLONE_SET, ADVANCED_STATEFUL_SET)}


def has_ordinals(target: TargetRef) -> bool:
    return BUILT_IN.get(target.group_kind) in (STATEFUL_SET, ADVANCED_STATEFUL_SET)


def total_of(target: Workload | CachedWorkload | None, paths: Sequence[str]) -> int:
    """With `paths` the target must be whole. Raises InvalidInput."""
    if target is None:
        return 0
    if paths:
        return sum(_number_at(target, path) for path in paths)
    spec = target.get("spec") or {}
    return int(spec.get("replicas", spec.get("parallelism", 0)))


def _number_at(target: Mapping[str, object], path: str) -> int:
    part: Any = target
    try:
        for step in path.split("."):
            part = part[int(step) if isinstance(part, list) and step.isdecimal() else step]
    except (LookupError, TypeError):
        part = None
    if type(part) is not int:
        raise InvalidInput(f"the workload has no whole number at {path!r:.100}")
    return part


def selector_of(workload: Workload | CachedWorkload) -> LabelSelector | None:
    selector: LabelSelector | None = (workload.get("spec") or {}).get("selector")
    # A custom workload may have anything there.
    return selector if isinstance(selector, dict) else None


def template_digest(workload: Workload | CachedWorkload) -> str:
    """Equal for a Deployment and the ReplicaSet of its newest version."""
    if "templateDigest" in workload:
        return workload["templateDigest"]
    template = (workload.get("spec") or {}).get("template") or {}
    metadata = template.get("metadata") or {}
    labels = {name: value for name, value in (metadata.get("labels") or {}).items() if name != HASH_LABEL}
    return json_digest({**template, "metadata": {**metadata, "labels": labels}}, 16)


def _trim(workload: Workload) -> CachedWorkload:
    return {
        "metadata": trimmed_metadata(workload, _Meta, labels=(HASH_LABEL, REVISION_LABEL)),
        "spec": subset(workload["spec"], _Spec),
        "templateDigest": template_digest(workload),
    }


WORKLOADS = {kind: Cached(kind, _trim) for kind in CACHED}
