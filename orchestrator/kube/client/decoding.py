"""JSON from the API server, which accepts objects that are nested far deeper than a parser will go."""

import re
from typing import Any

import orjson

# Well past what any model of ours accepts, so that an object that was cut is still refused as too deep.
DEPTH_KEPT = 100
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


def loads(data: bytes) -> Any:
    """One such object must not make a whole listing, or a watch, unreadable."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "depth" not in error.msg and "recursion" not in error.msg:
            raise
    kept, depth, resume = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in b"[{":
            depth += 1
            if depth == DEPTH_KEPT:
                kept += [data[resume : token.start()], b"null"]
        elif token[0] in b"]}":
            if depth == DEPTH_KEPT:
                resume = token.end()
            depth -= 1
    return orjson.loads(b"".join([*kept, data[resume:]]))


def storable(obj: Any) -> Any:
    """The serializer's limit is lower still."""
    try:
        orjson.dumps(obj)
    except orjson.JSONEncodeError:
        return _cut(obj, DEPTH_KEPT)
    return obj


def _cut(part: Any, depth: int) -> Any:
    if isinstance(part, dict):
        return {name: _cut(value, depth - 1) for name, value in part.items()} if depth else None
    if isinstance(part, list):
        return [_cut(value, depth - 1) for value in part] if depth else None
    return part
