"""What every document shares: camelCase on the wire, and errors that fit on one line."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from orchestrator.api.errors import InvalidInput

# What most Kubernetes objects may be called.
SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
# For a name that becomes the value of a label, or a host name.
LONGEST_NAME = 63
MAX_DEPTH = 64
_PROBLEMS_SHOWN = 3
_PLAINER = {
    "model_type": "must be a mapping of fields",
    "dict_type": "must be a mapping",
    "list_type": "must be a list, as in [a, b]",
    "string_type": "must be text; put it in quotes",
}


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    @classmethod
    def parse(cls, document: object, strict: bool = False) -> Self:
        """Raises InvalidInput, naming the faulty field. If `strict`, any unknown field is one."""
        if not isinstance(document, Mapping):
            raise InvalidInput("expected a mapping of fields, each written as 'name: value'")
        try:
            return cls.model_validate(document, extra="forbid" if strict else None)
        except ValidationError as error:
            raise InvalidInput(explain(error, cls)) from None

    @classmethod
    def parse_json(cls, text: str) -> Self:
        """Raises InvalidInput."""
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise InvalidInput(explain(error, cls)) from None

    @classmethod
    def parse_or_none(cls, text: str | None) -> Self | None:
        """For JSON that may be missing, and that anybody could have written, such as an annotation."""
        try:
            return cls.model_validate_json(text) if text else None
        except ValidationError:
            return None

    def document(self) -> dict[str, Any]:
        """The JSON form, without the fields that have no value."""
        return self.model_dump(mode="json", exclude_none=True)


class Frozen(Model):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Manifest(Frozen):
    """Part of a Kubernetes object, where null means the same as leaving a field out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


class Spec(Manifest):
    """Part of one of our own kinds, where a misspelt field must not pass for one that was left out."""

    model_config = ConfigDict(extra="forbid")


def _is_shallow(part: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [part]
    for _ in range(MAX_DEPTH):
        containers = (each for each in level if isinstance(each, dict | list))
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return part
    raise ValueError(f"nested more than {MAX_DEPTH} levels deep")


# A part that is somebody else's to judge, such as a pod template. It is passed on as it is.
Opaque = Annotated[dict[str, Any], AfterValidator(_is_shallow)]


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """Names each faulty field and what is wrong with it. A misspelling comes first: it explains the rest."""
    known = [field.alias or name for name, field in model.model_fields.items()]
    problems = []
    for problem in sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden"):
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
        if problem["type"] == "extra_forbidden":
            hint = "".join(
                f" (did you mean {near!r}?)" for near in get_close_matches(field[:60], known, n=1) if "." not in field
            )
            problems.append(f"unknown field {field[:60]!r}{hint}")
        else:
            message = _PLAINER.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
            problems.append(f"{field}: {message}" if field else message)
    unshown = len(problems) - _PROBLEMS_SHOWN
    return "; ".join(problems[:_PROBLEMS_SHOWN]) + (f"; and {unshown} more" if unshown > 0 else "")
