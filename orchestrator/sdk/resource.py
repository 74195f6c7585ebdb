"""A custom kind whose spec and status are pydantic models, and one of its objects."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

import orjson
from pydantic import BaseModel

from orchestrator.api.model import SUBDOMAIN
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import full_name, timestamp
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.runtime.cache import Watch

# The fields of every status that are not its model's.
CONDITIONS, OBSERVED_GENERATION = "conditions", "observedGeneration"

Spec = TypeVar("Spec", bound=BaseModel)
Status = TypeVar("Status", bound=BaseModel)


@dataclass(frozen=True, eq=False)
class Resource(Generic[Spec, Status]):
    api_version: str
    name: str
    _: KW_ONLY
    spec: type[Spec]
    status: type[Status]
    # By default, the name in lower case and an `s`.
    plural: str = ""
    namespaced: bool = True
    # The JSON path for each heading of `kubectl get`.
    columns: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not re.fullmatch(f"{SUBDOMAIN}/[a-z0-9]+", self.api_version) or "." not in self.api_version:
            raise ValueError(f"{self.api_version!r} must be a domain and a version, such as example.com/v1")
        for name, each in self.status.model_fields.items():
            if each.is_required():
                raise ValueError(f"{self.status.__name__}.{name} needs a default, since a new object has no status")
        if taken := self.status_fields & {CONDITIONS, OBSERVED_GENERATION}:
            raise ValueError(f"{self.status.__name__} must not have the field {min(taken)}, which every status gets")
        _check_is_read_back(self.status)

    @cached_property
    def kind(self) -> Kind[Unstructured]:
        plural = self.plural or f"{self.name.lower()}s"
        return Kind(self.api_version, self.name, plural, installed_by="orchestrator install")

    @cached_property
    def status_fields(self) -> frozenset[str]:
        """As they are spelt in the cluster."""
        return frozenset(each.serialization_alias or name for name, each in self.status.model_fields.items())

    @cached_property
    def null_by_default(self) -> frozenset[str]:
        fields = self.status.model_fields
        return frozenset(each.serialization_alias or name for name, each in fields.items() if each.default is None)

    @cached_property
    def prefix(self) -> str:
        return f"{self.name.lower()}/"

    def key(self, name: str, namespace: str | None = None) -> str:
        """What to wake for a pass over that object."""
        return self.prefix + full_name(name, namespace)

    def definition(self) -> JsonObject:
        spec = crds.schema_of(self.spec, strict=True, required=True)
        columns = self.columns or {"Ready": '.status.conditions[?(@.type=="Ready")].status'}
        # The status has no schema, so that an older CRD cannot drop what a newer controller has noted.
        definition = crds.definition(
            self.kind,
            spec,
            crds.ANYTHING,
            dict(columns),
            scope="Namespaced" if self.namespaced else "Cluster",
            required=["spec"] if spec.get("required") else [],
        )
        definition["metadata"]["annotations"] = {crds.FROM_MODEL: "true"}
        return definition


def _check_is_read_back(model: type[BaseModel]) -> None:
    read, written = (model.model_json_schema(mode=mode) for mode in ("validation", "serialization"))
    for name, schema in {model.__name__: read, **read.get("$defs", {})}.items():
        as_written = written.get("$defs", {}).get(name, written).get("properties", {})
        for field_name, field_schema in schema.get("properties", {}).items():
            if field_name not in as_written or b'"writeOnly":true' in orjson.dumps(field_schema):
                cause = "it is a secret, is excluded, or has one alias for reading and another for writing"
                raise ValueError(f"{name}.{field_name} would not survive being saved: {cause}")


AnyKind = Kind | Resource[Any, Any]


def kind_of(given: AnyKind | Watch[Any, Any]) -> Kind:
    return given if isinstance(given, Kind) else given.kind


@dataclass
class Object(Generic[Spec, Status]):
    """What a pass changes in its status and conditions is saved when the pass returns."""

    metadata: Mapping[str, Any]
    spec: Spec
    status: Status
    conditions: list[JsonObject]
    _now: datetime

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def namespace(self) -> str | None:
        return self.metadata.get("namespace")

    @property
    def generation(self) -> int:
        return int(self.metadata["generation"])

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self.metadata["creationTimestamp"])

    def set_condition(self, name: str, holds: bool, reason: str, message: str = "") -> None:
        self.conditions = with_condition(self.conditions, name, holds, reason, message, self.generation, self._now)


def with_condition(
    conditions: list[JsonObject], name: str, holds: bool, reason: str, message: str, generation: int, now: datetime
) -> list[JsonObject]:
    by_type = {each["type"]: each for each in conditions}
    before, status = by_type.get(name, {}), str(bool(holds))
    by_type[name] = {
        "type": name,
        "status": status,
        "reason": reason,
        "message": message,
        OBSERVED_GENERATION: generation,
        "lastTransitionTime": (before.get("status") == status and before.get("lastTransitionTime")) or timestamp(now),
    }
    return list(by_type.values())
