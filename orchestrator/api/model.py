"""What every document shares: camelCase on the wire, and errors that fit on one line."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from orchestrator.api.errors import InvalidInput

_PROBLEMS_SHOWN = 3
_PLAINER = {"list_type": "must be a list, as in [a, b]", "string_type": "must be text; put it in quotes"}


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    @classmethod
    def parse(cls, document: object) -> Self:
        """Raises InvalidInput, naming the faulty field."""
        if not isinstance(document, Mapping):
            raise InvalidInput("expected a mapping of fields, each written as 'name: value'")
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise InvalidInput(_explain(error, cls)) from None

    def document(self) -> dict[str, Any]:
        """The JSON form, without the fields that have no value."""
        return self.model_dump(mode="json", exclude_none=True)


def _explain(error: ValidationError, model: type[BaseModel]) -> str:
    """Names each faulty field and what is wrong with it. A misspelling comes first: it explains the rest."""
    known = [field.alias or name for name, field in model.model_fields.items()]
    problems = []
    for problem in sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden"):
        field = ".".join(str(part) for part in problem["loc"] if isinstance(part, str))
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
