"""What a caller asks of a replacement's labels, written as `LABEL=a,b` or `LABEL!=a`."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from orchestrator.api.model import SUBDOMAIN

_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def parse_requirement(text: str) -> dict[str, Any]:
    """In the form that node affinity and NodeClaims use."""
    key, relation, listed = (part.strip() for part in [*re.split(r"(!=|==?)", text, maxsplit=1), "", ""][:3])
    values = [value.strip() for value in listed.split(",")]
    if not re.fullmatch(rf"(?:{SUBDOMAIN}/)?{_WORD}", key) or not all(re.fullmatch(_WORD, each) for each in values):
        raise ValueError(f"{text!r:.80} is not LABEL=a,b or LABEL!=a; give each label a requirement of its own")
    return {"key": key, "operator": "NotIn" if relation == "!=" else "In", "values": list(dict.fromkeys(values))}


def _normalized(text: str) -> str:
    parsed = parse_requirement(text)
    return f"{parsed['key']}{'=' if parsed['operator'] == 'In' else '!='}{','.join(parsed['values'])}"


Requirement = Annotated[str, Field(max_length=4096), AfterValidator(_normalized)]
