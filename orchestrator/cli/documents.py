"""Reading a command from a YAML or JSON file."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from orchestrator.api.command import Command
from orchestrator.api.errors import InvalidInput

MAX_BYTES = 256 * 1024
_MAX_DEPTH = 16


class _Loader(yaml.SafeLoader):
    """Refuses what would otherwise lose a field silently, or take without bound."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            raise InvalidInput(f"line {line}: aliases are not allowed in a command")
        if self.depth > _MAX_DEPTH:
            raise InvalidInput(f"line {line}: nested too deeply")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        _no_repeats([(str(key.value), None) for key, _ in node.value])
        return super().construct_mapping(node, deep)


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise InvalidInput(f"the field {name!r:.60} appears twice")
        fields[name] = value
    return fields


def read_command(path: str) -> Command:
    """`-` is standard input."""
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            return _parse(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except InvalidInput as error:
        raise InvalidInput(f"{'standard input' if path == '-' else path}: {error}") from None


def _parse(data: bytes) -> Command:
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"a command is at most {MAX_BYTES // 1024} KiB")
    # JSON goes first because YAML forbids the tabs that it is often indented with.
    with suppress(ValueError, RecursionError):
        return Command.parse(json.loads(data, object_pairs_hook=_no_repeats))
    try:
        documents = [each for each in yaml.load_all(data, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InvalidInput(f"{line}{error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidInput(f"not YAML or JSON in UTF-8: {str(error).splitlines()[0]}") from None
    if len(documents) != 1:
        raise InvalidInput(f"holds {len(documents)} documents; submit one command at a time")
    if isinstance(documents[0], dict) and "apiVersion" in documents[0]:
        raise InvalidInput("this is a Kubernetes manifest; give it to `kubectl apply`, or submit only its spec")
    return Command.parse(documents[0])
