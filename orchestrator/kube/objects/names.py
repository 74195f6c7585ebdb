"""Names that are derived from what they stand for, so that making the same object twice is a conflict."""

import hashlib
from collections.abc import Mapping, Sequence

import orjson


def digest(text: str | bytes, length: int) -> str:
    """Objects in clusters are found again by these, so neither the algorithm nor a caller's text may ever change."""
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:length]


def json_digest(document: Mapping[str, object] | Sequence[object], length: int) -> str:
    """The same in whatever order the fields came."""
    return digest(orjson.dumps(document, option=orjson.OPT_SORT_KEYS), length)
