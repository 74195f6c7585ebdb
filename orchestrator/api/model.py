"""What every document shares: camelCase on the wire, and errors that fit on one line."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

_PROBLEMS_SHOWN = 3


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def document(self) -> dict[str, Any]:
        """The JSON form, without the fields that have no value."""
        return self.model_dump(mode="json", exclude_none=True)


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """Names each faulty field and what is wrong with it. A misspelling comes first: it explains the rest."""
    known = [field.alias or name for name, field in model.model_fields.items()]
    problems = []
    for problem in sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden"):
        field = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            hint = "".join(f" (did you mean {near!r}?)" for near in get_close_matches(field[:60], known, n=1))
            problems.append(f"unknown field {field[:60]!r}{hint}")
        else:
            message = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{field}: {message}" if field else message)
    unshown = len(problems) - _PROBLEMS_SHOWN
    return "; ".join(problems[:_PROBLEMS_SHOWN]) + (f"; and {unshown} more" if unshown > 0 else "")
