"""The data kept of each release, in `data/NAME/`. Once it is there it is never changed.

installed.json  the CRDs and admission policies that its `install` made
stored.json     its objects and Redis keys, with every kind of work half done
ending.json     what came of that work when the release itself carried on with it
"""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

FOLDER = Path(__file__).with_name("data")
RELEASES = sorted(each.name for each in FOLDER.glob("*/"))
# Marks JSON that was stored as a string. It is written out, to be readable, where that changes no byte of it.
_AS_TEXT = "$text"
_compact = partial(json.dumps, separators=(",", ":"))


def load(release, part):
    text = (FOLDER / release / f"{part}.json").read_text()
    return json.loads(text, object_hook=lambda each: _compact(each[_AS_TEXT]) if _AS_TEXT in each else each)


def save(release, part, fields):
    """Each object or key on a line of its own."""

    def lines(value):
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(_compact, value)) + "\n]"
        if isinstance(value, dict):
            return "{\n" + ",\n".join(_compact({name: each})[1:-1] for name, each in value.items()) + "\n}"
        return json.dumps(value)

    (FOLDER / release).mkdir(parents=True, exist_ok=True)
    text = ",\n".join(f"{json.dumps(name)}: {lines(_written_out(value))}" for name, value in fields.items())
    (FOLDER / release / f"{part}.json").write_text("{\n" + text + "\n}\n")


def _written_out(value):
    if isinstance(value, list):
        return list(map(_written_out, value))
    if isinstance(value, dict):
        return {name: _written_out(each) for name, each in value.items()}
    with suppress(ValueError):
        if isinstance(value, str) and value.startswith("{") and _compact(json.loads(value)) == value:
            return {_AS_TEXT: json.loads(value)}
    return value


def contains(whole, part):
    """A later release may add fields, and may drop none."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(contains(whole.get(field), value) for field, value in part.items())
    if isinstance(part, list):
        return isinstance(whole, list) and len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def commands_in(stored):
    """The status of each command that Redis held, by its id."""
    statuses = (json.loads(fields["status"]) for key, _, _, fields in stored["redis"] if ":command:" in key)
    return {each["id"]: each for each in statuses}
