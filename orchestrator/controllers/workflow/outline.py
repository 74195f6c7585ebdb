"""A Workflow as a tree of its nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from orchestrator.api.errors import InvalidInput
from orchestrator.api.sketch import Part, Sketch, Tone
from orchestrator.api.wording import counted
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, Ending, ending_of, is_finished
from orchestrator.controllers.workflow.fields import finished_children, slots_of
from orchestrator.controllers.workflow.node_types.task import LOST, exit_code_in
from orchestrator.controllers.workflow.validation import validate
from orchestrator.kube.objects.meta import condition, controller_of, is_true, name_of, uid_of
from orchestrator.kube.objects.shapes import Unstructured

_ENDINGS = {
    Ending.OWN_DEADLINE: "timed out",
    Ending.PARENTS_DEADLINE: "parent timed out",
    Ending.CHECK_FAILED: "check failed",
}


class Deleted(str):
    """The label of a position whose node finished and was then deleted."""


class Branch(NamedTuple):
    # A position that has no node is given by its template's name.
    node: Unstructured | str
    # The position of its parent in the walk.
    parent: int | None
    is_last: bool


def walk(workflow: Unstructured, nodes: Iterable[Unstructured]) -> Iterator[Branch]:
    """Parents first."""
    by_owner: dict[str | None, list[Unstructured]] = defaultdict(list)
    for node in nodes:
        by_owner[owner["uid"] if (owner := controller_of(node)) else None].append(node)
    stack, position = [Branch(node, None, True) for node in by_owner[uid_of(workflow)]], 0
    while stack:
        yield (branch := stack.pop())
        children = [] if isinstance(branch.node, str) else _in_order(branch.node, by_owner[uid_of(branch.node)])
        stack += [Branch(child, position, number == 0) for number, child in enumerate(reversed(children))]
        position += 1


def state_of(node: Unstructured | str) -> tuple[str, Tone]:
    if isinstance(node, str):
        return ("done", "good") if isinstance(node, Deleted) else ("", "idle")
    ending = ending_of(node)
    # A deadline is how a fault, a schedule or a pause is meant to end.
    is_normal = ending is Ending.OWN_DEADLINE and node["spec"]["type"] not in ("Serial", "Parallel", "Task")
    if ending and not is_normal:
        return _ENDINGS.get(ending, "aborted"), "bad"
    if code := exit_code_in(node.get("status") or {}):
        return "pod lost" if code == LOST else f"exited {code}", "bad"
    return ("done", "good") if is_finished(node) else ("running", "busy")


def verdict_on(workflow: Unstructured, tones: Iterable[Tone]) -> str:
    """A workflow goes on past a step that fails, and is accomplished all the same."""
    failed = sum(tone == "bad" for tone in tones)
    parts = [condition(workflow, ACCOMPLISHED).get("reason"), f"{counted(failed, 'step')} failed" if failed else None]
    return ", ".join(filter(None, parts))


def _in_order(parent: Unstructured, children: list[Unstructured]) -> list[Unstructured | str]:
    by_name = {name_of(each): each for each in sorted(children, key=lambda each: each["metadata"]["creationTimestamp"])}
    placed: list[Unstructured | str] = []
    with suppress(InvalidInput):
        stored = slots_of(parent)
        finished = finished_children(parent)
        for slot in stored.slots if stored else []:
            label = Deleted(f"{slot.template} (deleted)") if slot.name in finished else slot.template
            placed.append(by_name.pop(slot.name, label))
    return [*placed, *by_name.values()]


def draw(workflow: Unstructured, nodes: Sequence[Unstructured]) -> Sketch:
    graph = [
        Part(
            node if isinstance(node, str) else node["spec"]["templateName"],
            *state_of(node),
            () if parent is None else (parent,),
        )
        for node, parent, _ in walk(workflow, nodes)
    ]
    if is_true(workflow, ACCOMPLISHED):
        tones = [part.tone for part in graph]
        tone: Tone = "bad" if "bad" in tones else "good"
        return Sketch("accomplished", tone, verdict_on(workflow, tones), graph=graph)
    if not graph:
        validate(workflow)
    return Sketch("running", "busy", graph=graph) if graph else Sketch("not begun", "idle")
