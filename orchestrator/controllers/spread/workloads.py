"""The workloads that a spread can target: finding their kinds, and counting their replicas."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any

import orjson

from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Manifest
from orchestrator.api.spread import SpreadSpec, TargetRef
from orchestrator.controllers.spread.pods import HASH_LABEL
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import CONFIG_MAP, DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET, Kind
from orchestrator.kube.objects.meta import labels_of, pick
from orchestrator.kube.objects.shapes import Object

CLONE_SET = Kind("apps.kruise.io/v1alpha1", "CloneSet", "clonesets", optional=True)
ADVANCED_STATEFUL_SET = Kind("apps.kruise.io/v1beta1", "StatefulSet", "statefulsets", optional=True)
CACHED = (DEPLOYMENT, REPLICA_SET, STATEFUL_SET, JOB)
CONFIGURATION, ALLOW_LIST = "kruise-configuration", "WorkloadSpread_Watch_Custom_Workload_WhiteList"
_KRUISE_NAMESPACE = "kruise-system"
_ALLOW_LIST_SECONDS = 10

GroupKind = tuple[str, str]


def group_kind(reference: Object) -> GroupKind:
    return reference["apiVersion"].rpartition("/")[0], reference["kind"]


BUILT_IN = {(kind.group, kind.name): kind for kind in (*CACHED, CLONE_SET, ADVANCED_STATEFUL_SET)}


def has_ordinals(target: TargetRef) -> bool:
    return BUILT_IN.get(target.identity[:2]) in (STATEFUL_SET, ADVANCED_STATEFUL_SET)


class _Listed(Manifest):
    group: str = ""
    version: str
    kind: str


class _Custom(_Listed):
    replicas_path: str = ""
    sub_resources: list[_Listed] = []


class _AllowList(Manifest):
    workloads: list[_Custom] = []


class Catalogue:
    """The built-in kinds, and those that the cluster's administrator has listed. The list is read only if needed."""

    def __init__(self, api: KubeApi, namespace: str) -> None:
        self._api = api
        self._namespaces = tuple(dict.fromkeys((namespace, _KRUISE_NAMESPACE)))
        self._list: tuple[float, list[_Custom]] | None = None
        self._kinds: dict[tuple[str, str], Kind] = {}

    def allows(self, wanted: GroupKind) -> bool:
        return wanted in BUILT_IN or any((each.group, each.kind) == wanted for each in self._custom())

    def kind(self, wanted: GroupKind) -> Kind | None:
        """Of a workload or of anything between one and its pods. None if it is not listed, or not served."""
        if wanted in BUILT_IN:
            return BUILT_IN[wanted]
        for each in (listed for custom in self._custom() for listed in (custom, *custom.sub_resources)):
            if (each.group, each.kind) == wanted:
                key = (f"{each.group}/{each.version}".lstrip("/"), each.kind)
                if key not in self._kinds and (served := self._api.discover(*key)):
                    self._kinds[key] = served
                return self._kinds.get(key)
        return None

    def replica_paths(self, spec: SpreadSpec) -> Sequence[str]:
        wanted = spec.target_ref.identity[:2]
        if spec.target_filter.replicas_path_list or wanted in BUILT_IN:
            return spec.target_filter.replicas_path_list
        return [
            each.replicas_path for each in self._custom() if (each.group, each.kind) == wanted and each.replicas_path
        ][:1]

    def _custom(self) -> list[_Custom]:
        if self._list is None or time.monotonic() - self._list[0] > _ALLOW_LIST_SECONDS:
            found = (self._api.get(CONFIG_MAP, CONFIGURATION, namespace) for namespace in self._namespaces)
            text = next(filter(None, ((each or {}).get("data", {}).get(ALLOW_LIST) for each in found)), "{}")
            try:
                self._list = time.monotonic(), _AllowList.parse(_as_go_reads_it(orjson.loads(text))).workloads
            except (ValueError, InvalidInput) as error:
                raise InvalidInput(f"{ALLOW_LIST} in the ConfigMap {CONFIGURATION}: {error}") from None
        return self._list[1]


def _as_go_reads_it(part: Any) -> Any:
    """OpenKruise's documentation capitalizes some of the keys."""
    if isinstance(part, dict):
        return {key[:1].lower() + key[1:]: _as_go_reads_it(value) for key, value in part.items()}
    return list(map(_as_go_reads_it, part)) if isinstance(part, list) else part


def total_of(target: Object | None, paths: Sequence[str]) -> int:
    """Raises InvalidInput."""
    if target is None:
        return 0
    if paths:
        return sum(_number_at(target, path) for path in paths)
    spec = target.get("spec") or {}
    return int(spec.get("replicas", spec.get("parallelism", 0)))


def _number_at(target: Object, path: str) -> int:
    part: Any = target
    try:
        for step in path.split("."):
            part = part[int(step) if isinstance(part, list) and step.isdecimal() else step]
    except (LookupError, TypeError):
        part = None
    if type(part) is not int:
        raise InvalidInput(f"the workload has no whole number at {path!r:.100}")
    return part


def selector_of(workload: Object) -> Object | None:
    selector = (workload.get("spec") or {}).get("selector")
    return selector if isinstance(selector, dict) else None


def template_digest(workload: Object) -> str:
    """Equal for a Deployment and the ReplicaSet of its newest version."""
    if "templateDigest" in workload:
        return str(workload["templateDigest"])
    template = (workload.get("spec") or {}).get("template") or {}
    metadata = template.get("metadata") or {}
    labels = {name: value for name, value in (metadata.get("labels") or {}).items() if name != HASH_LABEL}
    text = orjson.dumps({**template, "metadata": {**metadata, "labels": labels}}, option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(text).hexdigest()[:16]


def trim(workload: Object) -> Object:
    return {
        "metadata": {
            **pick(workload["metadata"], "generation"),
            "labels": pick(labels_of(workload), HASH_LABEL, "controller-revision-hash"),
        },
        "spec": pick(workload["spec"], "replicas", "parallelism", "selector"),
        "templateDigest": template_digest(workload),
    }
