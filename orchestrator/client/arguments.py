"""A document as a Python caller gives it: a model, a mapping, keywords, or a mix."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic.alias_generators import to_camel

from orchestrator.api.model import Model

Parsed = TypeVar("Parsed", bound=Model)


def parse(model: type[Parsed], given: Model | Mapping[str, Any] | None, fields: Mapping[str, Any]) -> Parsed:
    """Raises InvalidInput."""
    document = as_given(given) if isinstance(given, Model) else given or {}
    if fields and isinstance(document, Mapping):
        document = {**document, **{to_camel(name) if "_" in name else name: value for name, value in fields.items()}}
    return model.parse(document)


def as_given(model: Model) -> dict[str, Any]:
    """The JSON form without the defaults, which are for the release that does the work to fill in."""
    return model.model_dump(mode="json", exclude_none=True, include=_given_fields(model))


def _given_fields(model: Model) -> dict[str, Any]:
    """Pydantic's own record misses a default list or nested model that the caller has changed in place."""
    fields: dict[str, Any] = {}
    for name, field in type(model).model_fields.items():
        value, is_set = getattr(model, name), name in model.model_fields_set
        if isinstance(value, Model):
            if (inner := _given_fields(value)) or is_set:
                fields[name] = inner
        elif is_set or value != field.get_default(call_default_factory=True):
            fields[name] = True
    return fields
