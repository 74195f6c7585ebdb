"""Reading commands and manifests from YAML or JSON files."""

import json
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from orchestrator.api.disruption.command import Command
from orchestrator.api.errors import InvalidInput

MAX_BYTES = 256 * 1024
MAX_MANIFEST_BYTES = 2 * 1024 * 1024
_NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_LONGEST_NUMBER = 100
# Of one list or mapping. Parsing is slow, so this is checked as they are read.
_MOST_ENTRIES = 10_000
_INDENT = re.compile(r"^[ \t]++(?=[^\s#])", re.MULTILINE)


class Document(NamedTuple):
    value: Any
    # For the line of each part.
    node: yaml.Node


class _Loader(yaml.SafeLoader):
    """Refuses what would otherwise lose a field silently, or take without bound."""

    max_depth = 16
    # How many nodes its aliases may stand for, in all.
    max_aliased = 0
    # A rollout may list 5,000 nodes.
    max_values = 5500

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._aliased = self._values = 0
        self._sizes: dict[int, int] = {}
        self._indents = {place for each in _INDENT.finditer(text) if "\t" in each[0] for place in range(*each.span())}

    def peek(self, index: int = 0) -> str:
        """YAML takes a tab for a space, except in a block's indent. Values are read another way, and keep theirs."""
        character: str = self.buffer[self.pointer + index]
        is_space = character == "\t" and (self.flow_level or self.pointer + index not in self._indents)
        return " " if is_space else character

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        line, is_alias = event.start_mark.line + 1, isinstance(event, yaml.AliasEvent)
        if is_alias and not self.max_aliased:
            raise InvalidInput(f"line {line}: aliases are not allowed in a command")
        if self._depth > self.max_depth:
            raise InvalidInput(f"line {line}: nested too deeply")
        if self._values >= self.max_values:
            raise InvalidInput(f"line {line}: more than {self.max_values} values")
        if parent and len(parent.value) >= _MOST_ENTRIES:
            raise InvalidInput(f"line {line}: a list or mapping has more than {_MOST_ENTRIES} entries")
        self._depth, self._values = self._depth + 1, self._values + 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            # One without a size yet stands for something that contains it.
            self._aliased += self._sizes.get(id(node), self.max_aliased + 1)
            if self._aliased > self.max_aliased:
                raise InvalidInput(f"line {line}: aliases stand for more than {self.max_aliased} values")
        else:
            self._sizes[id(node)] = 1 + sum(self._sizes[id(child)] for child in _children(node))
            if isinstance(node, yaml.MappingNode):
                _no_repeats([(str(key.value), None) for key, _ in node.value], f"line {line}: ")
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag in _NUMBERS and isinstance(node, yaml.ScalarNode):
            if len(node.value) > _LONGEST_NUMBER:
                raise InvalidInput(f"line {node.start_mark.line + 1}: a number has over {_LONGEST_NUMBER} digits")
            # Only YAML 1.1 takes 1:30 for ninety.
            if ":" in node.value:
                return node.value
        value = super().construct_object(node, deep)
        # JSON escapes an emoji as two halves.
        return (
            value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            if isinstance(value, str)
            else value
        )


class _ManifestLoader(_Loader):
    max_depth = 100
    max_aliased = 100_000
    max_values = 250_000


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def _no_repeats(pairs: list[tuple[str, Any]], where: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise InvalidInput(f"{where}the field {name!r:.60} appears twice")
        fields[name] = value
    return fields


def read_manifests(path: str) -> list[Document]:
    """`-` is standard input. The items of a List count as documents."""
    documents: list[Document] = []
    for document in _documents(_read(path, MAX_MANIFEST_BYTES), _ManifestLoader):
        match document.value:
            case {"kind": "List", "items": list(items)}:
                (listed,) = (value for key, value in document.node.value if key.value == "items")
                documents += map(Document, items, listed.value)
            case _:
                documents.append(document)
    return documents


def read_command(path: str) -> Command:
    """`-` is standard input."""
    data = _read(path, MAX_BYTES)
    try:
        return Command.parse(one_document(data))
    except InvalidInput as error:
        raise InvalidInput(f"{'standard input' if path == '-' else path}: {error}") from None


def read_words(path: str) -> list[str]:
    """`-` is standard input."""
    data = _read(path, MAX_BYTES)
    return data.decode(json.detect_encoding(data), errors="replace").split()


def one_document(data: bytes) -> object:
    """A command or a rollout, from a file or the body of a request."""
    documents = _documents(data, _Loader)
    if len(documents) != 1:
        raise InvalidInput(f"holds {len(documents)} documents; submit one command at a time")
    if isinstance(value := documents[0].value, dict) and "apiVersion" in value:
        raise InvalidInput("this is a Kubernetes manifest; give it to `kubectl apply`, or submit only its spec")
    return value


def _read(path: str, limit: int) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise InvalidInput(f"cannot read {path}: it may have at most {limit // 1024} KiB")
    return data


def _documents(data: bytes, loader_type: type[_Loader]) -> list[Document]:
    try:
        loader: Any = loader_type(data.decode(json.detect_encoding(data)))
        documents = []
        while loader.check_node():
            node = loader.get_node()
            documents.append(Document(loader.construct_document(node), node))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InvalidInput(f"{line}{error.problem}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise InvalidInput(f"not YAML or JSON in UTF-8: {str(error).splitlines()[0]}") from None
    return [each for each in documents if each.value is not None]
