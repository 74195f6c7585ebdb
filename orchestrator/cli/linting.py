"""Checking each document of a file, and finding the line of the field at fault."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple, cast

import yaml

from orchestrator import controllers
from orchestrator.api.disruption.command import Command
from orchestrator.api.documents import Document, read_manifests
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import SUBDOMAIN
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk.controller import Validator

_OUR_GROUP = "orchestrator.dev"
_PATH = re.compile(r"(?:unknown field ')?([A-Za-z][\w.\[\]]*)[:']")


class Finding(NamedTuple):
    line: int
    severity: Literal["ok", "skipped", "warning", "error"]
    text: str


def findings(path: str) -> Iterator[Finding]:
    try:
        documents = read_manifests(path)
    except InvalidInput as error:
        found = re.match(r"line (\d+): (.*)", str(error))
        yield Finding(int(found[1]), "error", found[2]) if found else Finding(1, "error", str(error))
        return
    if not documents:
        yield Finding(1, "error", "it holds no document")
    yield from map(_check, documents)


@cache
def _validators() -> dict[Kind, Validator]:
    every = controllers.load(",".join([*controllers.NAMES, *controllers.installed()]))
    return {kind: check for each in every for kind, check in each.validators.items()}


def _check(document: Document) -> Finding:
    obj, start = document.value, document.node.start_mark.line + 1
    validators = _validators()
    called = "command"
    try:
        if not isinstance(obj, dict) or not {"apiVersion", "kind"} & obj.keys():
            Command.parse(obj)
            return Finding(start, "ok", called)
        called, metadata = str(obj.get("kind", "manifest")), obj.get("metadata")
        kind = next((each for each in validators if each.is_kind_of(obj)), None)
        if kind is None:
            _refuse_near_miss(obj, {each.name: each.api_version for each in validators})
            return Finding(start, "skipped", f"{called} of {obj['apiVersion']} is none of our kinds")
        name = (metadata.get("name") or metadata.get("generateName")) if isinstance(metadata, dict) else None
        if not isinstance(name, str) or not re.fullmatch(f"{SUBDOMAIN}-?", name):
            raise InvalidInput("metadata.name: give a name, as text of lower-case letters, digits, hyphens and dots")
        called += f" {name}"
        for field in ("labels", "annotations"):
            values = obj["metadata"].get(field) or {}
            if not isinstance(values, dict) or not all(isinstance(value, str) for value in values.values()):
                raise InvalidInput(f"metadata.{field}: each value must be text; put it in quotes")
        if not isinstance(obj.get("spec"), dict):
            raise InvalidInput("spec: must be a mapping of fields")
        warning = validators[kind](cast(Unstructured, obj))
    except InvalidInput as error:
        return Finding(_line_of(document.node, str(error)), "error", f"{called}: {error}")
    if warning:
        return Finding(_line_of(document.node, warning), "warning", f"{called}: {warning}")
    return Finding(start, "ok", called)


def _refuse_near_miss(obj: dict[str, object], ours: dict[str, str]) -> None:
    """Another project's kind of the same name, such as Argo's Workflow, is not our business."""
    kind, version = obj.get("kind"), obj.get("apiVersion")
    if not isinstance(kind, str) or not isinstance(version, str):
        raise InvalidInput("a manifest needs both apiVersion and kind")
    for name, wanted in ours.items():
        if kind.lower().removesuffix("s") == name.lower() and version.partition("/")[0] == wanted.partition("/")[0]:
            raise InvalidInput(f"apiVersion: what we serve is {wanted}, with the kind {name}")
    # The other groups are shared with projects that have more kinds than we serve.
    if version.partition("/")[0] == _OUR_GROUP:
        kinds = sorted(name for name, wanted in ours.items() if wanted.partition("/")[0] == _OUR_GROUP)
        raise InvalidInput(f"kind: {_OUR_GROUP} has no such kind; it has {', '.join(kinds)}")


def _line_of(root: yaml.Node, message: str) -> int:
    """A message begins with a path, from the top or from `spec`, and may go on with a path from there."""
    parts: list[str] = []
    while found := _PATH.match(message):
        parts += re.findall(r"\w+", found[1])
        message = message[found.end() :].lstrip()
    return max(_deepest(root, path) for path in (parts, ["spec", *parts]))[1]


def _deepest(node: yaml.Node, path: list[str]) -> tuple[int, int]:
    """How much of the path exists, and the line where that part of it ends."""
    reached, line = 0, node.start_mark.line + 1
    for part in path:
        if isinstance(node, yaml.MappingNode):
            children = {key.value: (key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)}
        else:
            items = node.value if isinstance(node, yaml.SequenceNode) else []
            children = {str(index): (item, item) for index, item in enumerate(items)}
        if part not in children:
            break
        label, node = children[part]
        reached, line = reached + 1 + (part != "spec"), label.start_mark.line + 1
    return reached, line
