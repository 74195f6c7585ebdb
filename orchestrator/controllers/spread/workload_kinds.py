"""The kinds that a spread may target: the built-in ones, and those in OpenKruise's allow list of custom workloads."""

import time
from collections.abc import Sequence
from typing import Any, NotRequired

import orjson

from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Manifest
from orchestrator.api.spread import SpreadSpec
from orchestrator.controllers.spread.workloads import BUILT_IN, GroupKind, Workload
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import CONFIG_MAP, Kind
from orchestrator.kube.objects.shapes import Resource

CONFIGURATION, ALLOW_LIST = "kruise-configuration", "WorkloadSpread_Watch_Custom_Workload_WhiteList"
_KRUISE_NAMESPACE = "kruise-system"
_ALLOW_LIST_SECONDS = 10


class _ConfigMap(Resource):
    data: NotRequired[dict[str, str]]


_CONFIG_MAP: Kind[_ConfigMap] = Kind(CONFIG_MAP.api_version, CONFIG_MAP.name, CONFIG_MAP.plural)


class _Listed(Manifest):
    group: str = ""
    version: str
    kind: str


class _Custom(_Listed):
    replicas_path: str = ""
    sub_resources: list[_Listed] = []


class _AllowList(Manifest):
    workloads: list[_Custom] = []


class WorkloadKinds:
    """The built-in kinds, and those that the cluster's administrator has listed. The list is read only if needed."""

    def __init__(self, api: KubeApi, namespace: str) -> None:
        self._api = api
        self._namespaces = tuple(dict.fromkeys((namespace, _KRUISE_NAMESPACE)))
        self._list: tuple[float, list[_Custom]] | None = None
        self._kinds: dict[tuple[str, str], Kind[Workload]] = {}

    def allows(self, wanted: GroupKind) -> bool:
        return wanted in BUILT_IN or any((each.group, each.kind) == wanted for each in self._custom())

    def kind(self, wanted: GroupKind) -> Kind[Workload] | None:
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
        wanted = spec.target_ref.group_kind
        if spec.target_filter.replicas_path_list or wanted in BUILT_IN:
            return spec.target_filter.replicas_path_list
        return [
            each.replicas_path for each in self._custom() if (each.group, each.kind) == wanted and each.replicas_path
        ][:1]

    def _custom(self) -> list[_Custom]:
        if self._list is None or time.monotonic() - self._list[0] > _ALLOW_LIST_SECONDS:
            found = (self._api.get(_CONFIG_MAP, CONFIGURATION, namespace) for namespace in self._namespaces)
            text = next(filter(None, (each.get("data", {}).get(ALLOW_LIST) for each in found if each)), "{}")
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
