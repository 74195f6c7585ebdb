"""A document as a Python caller gives it: a model, a mapping, keywords, or a mix."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic.alias_generators import to_camel

from orchestrator.api.model import Model

Parsed = TypeVar("Parsed", bound=Model)


def parse(model: type[Parsed], given: Model | Mapping[str, Any] | None, fields: Mapping[str, Any]) -> Parsed:
    """Raises InvalidInput."""
    document = given.document() if isinstance(given, Model) else given or {}
    if fields and isinstance(document, Mapping):
        document = {**document, **{to_camel(name) if "_" in name else name: value for name, value in fields.items()}}
    return model.parse(document)
