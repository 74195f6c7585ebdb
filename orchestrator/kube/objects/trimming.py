"""What a cache keeps of each object. That is a type of its own, so mypy catches a read of another field.

Which keys of its labels and annotations are kept is not in the type. `cached_labels` marks the reads that rely on them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from orchestrator.kube.objects.kinds import SECRET, Kind
from orchestrator.kube.objects.meta import pick
from orchestrator.kube.objects.shapes import Named, Resource

Whole = TypeVar("Whole", bound=Resource)
Trimmed = TypeVar("Trimmed", bound=Named, covariant=True)
Shape = TypeVar("Shape")


def whole(obj: Whole) -> Whole:
    """A `trim` that keeps all but the managed fields."""
    metadata = {name: value for name, value in obj["metadata"].items() if name != "managedFields"}
    return cast(Whole, {**obj, "metadata": metadata})


def _without_data(secret: Resource) -> Resource:
    """Redis is no place for a Secret's data. The annotations go too, since kubectl keeps a copy in one."""
    metadata = {name: value for name, value in whole(secret)["metadata"].items() if name != "annotations"}
    return cast(Resource, {"metadata": metadata})


_WHOLE: Any = whole


@dataclass(frozen=True)
class Cached(Generic[Whole, Trimmed]):
    """A kind as one controller caches it. `Watch` fills the cache from this, and `Cluster` reads it by this."""

    kind: Kind[Whole]
    # Keeps the parts that decisions read. A change to the rest wakes nothing.
    trim: Callable[[Whole], Trimmed] = _WHOLE

    def __post_init__(self) -> None:
        if self.kind == SECRET and self.trim is _WHOLE:
            object.__setattr__(self, "trim", _without_data)


def subset(fields: Mapping[str, object], shape: type[Shape]) -> Shape:
    """The fields that a TypedDict declares. The type is the list of what is kept, so the two cannot differ."""
    return cast(Shape, pick(fields, *shape.__annotations__))


def trimmed_metadata(
    obj: Resource, shape: type[Shape], labels: Sequence[str] | None = None, annotations: Sequence[str] | None = None
) -> Shape:
    """Like `subset`. Where `labels` or `annotations` is given, only those keys are kept."""
    metadata: dict[str, Any] = pick(obj["metadata"], *shape.__annotations__)
    for field, keys in (("labels", labels), ("annotations", annotations)):
        if keys is not None:
            metadata[field] = pick(metadata.get(field) or {}, *keys)
    return cast(Shape, metadata)
