"""A Workflow as a tree of its nodes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from orchestrator.api.durations import format_duration
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import LONGEST_NAME
from orchestrator.cli.output import table_lines
from orchestrator.cli.views.screen import Picture
from orchestrator.controllers.workflow import conditions
from orchestrator.controllers.workflow.clearance import names_in, slots_of
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, INJECTED, cut_short, deadline_of, is_finished
from orchestrator.controllers.workflow.kinds import NODE, WORKFLOW_LABEL
from orchestrator.controllers.workflow.validation import validate
from orchestrator.kube.api import KubeApi
from orchestrator.kube.errors import KubeError
from orchestrator.kube.objects import (
    EVENT,
    Object,
    condition,
    controller_of,
    full_name_of,
    is_true,
    name_of,
    namespace_of,
    uid_of,
    version_of,
)

# A loop nests deeper with every round.
_WIDEST_MARGIN = 36
_DELETED = " (deleted)"
_ENDINGS = {
    conditions.OWN_DEADLINE: "✗ timed out",
    conditions.PARENTS_DEADLINE: "✗ parent timed out",
    conditions.CHECK_FAILED: "✗ check failed",
}


def nodes_of(api: KubeApi, workflow: Object) -> Iterator[tuple[str, Object | str]]:
    """Each with its margin, parents first. A position that has no node is given by its template's name."""
    selector = f"{WORKFLOW_LABEL}={name_of(workflow)}"
    is_label = len(name_of(workflow)) <= LONGEST_NAME
    by_owner = defaultdict(list)
    for node in api.items(NODE, namespace_of(workflow), labelSelector=selector) if is_label else []:
        by_owner[(controller_of(node) or {}).get("uid")].append(node)
    stack: list[tuple[str, str, Object | str]] = [("", "", node) for node in by_owner[uid_of(workflow)]]
    while stack:
        margin, inner, item = stack.pop()
        yield margin if len(margin) <= _WIDEST_MARGIN else "…" + margin[1 - _WIDEST_MARGIN :], item
        children = _in_order(item, by_owner[uid_of(item)]) if isinstance(item, dict) else []
        for number, child in enumerate(reversed(children)):
            stack.append((inner + ("├─ " if number else "╰─ "), inner + ("│  " if number else "   "), child))


def picture(api: KubeApi, workflow: Object) -> Picture:
    is_over, nodes = is_true(workflow, ACCOMPLISHED), list(nodes_of(api, workflow))
    state, fault = "running", ""
    if is_over:
        state = ", ".join(filter(None, ["accomplished", condition(workflow, ACCOMPLISHED).get("reason")]))
    elif not nodes:
        state = "not begun; is `orchestrator up --controllers workflow` running?"
        try:
            validate(workflow)
        except InvalidInput as error:
            state = fault = f"invalid: {error}"
    lines = table_lines([("Workflow:", full_name_of(workflow)), ("State:", state)])
    warnings = _warnings(api, workflow) if nodes else {}
    rows = [_row(margin, item, warnings) for margin, item in nodes]
    if rows:
        lines += ["", *table_lines([("STEP", "TYPE", "STATE", "DETAIL"), *rows])]
    has_settled = all(is_finished(item) for _, item in nodes if isinstance(item, dict))
    return Picture(lines, is_final=bool(fault) or (is_over and has_settled))


def _in_order(parent: Object, children: list[Object]) -> list[Object | str]:
    by_name = {name_of(each): each for each in sorted(children, key=lambda each: each["metadata"]["creationTimestamp"])}
    placed: list[Object | str] = []
    with suppress(InvalidInput):
        stored = slots_of(parent)
        finished = names_in(parent, "finishedChildren")
        placed = [
            by_name.pop(slot.name, slot.template + _DELETED * (slot.name in finished))
            for slot in (stored.slots if stored else [])
        ]
    return [*placed, *by_name.values()]


def _row(margin: str, node: Object | str, warnings: dict[str, str]) -> tuple[str, str, str, str]:
    if isinstance(node, str):
        return margin + node, "", "✓ done" if node.endswith(_DELETED) else "○", ""
    spec, status = node["spec"], node.get("status", {})
    details = list((status.get("conditionalBranchesStatus") or {}).get("context") or [])
    if is_true(node, INJECTED) and (made := status.get("chaosResource")):
        details.append(f"{made['kind']} {made['name']}")
    if not is_finished(node) and (deadline := deadline_of(node)):
        now = datetime.now(UTC).replace(microsecond=0)
        details.append(f"{format_duration(max(deadline.replace(microsecond=0), now) - now)} left")
    details = [detail if len(detail) <= 80 else detail[:79] + "…" for detail in details]
    details += filter(None, [warnings.get(uid_of(node))])
    never_made = is_finished(node) and "cannot create" in warnings.get(uid_of(node), "")
    return (
        margin + spec["templateName"],
        spec["type"],
        "✗ never ran" if never_made else _state(node),
        "; ".join(details),
    )


def _state(node: Object) -> str:
    ending = cut_short(node)
    # A deadline is how a fault, a schedule or a pause is meant to end.
    is_normal = ending == conditions.OWN_DEADLINE and node["spec"]["type"] not in ("Serial", "Parallel", "Task")
    if ending and not is_normal:
        return _ENDINGS.get(ending, "✗ aborted")
    return "✓ done" if is_finished(node) else "● running"


def _warnings(api: KubeApi, workflow: Object) -> dict[str, str]:
    """The latest about each node, unless it has since made what it could not."""
    with suppress(KubeError):
        events = api.items(EVENT, namespace_of(workflow), fieldSelector=f"involvedObject.kind={NODE.name}")
        latest = {
            each["involvedObject"].get("uid"): each
            for each in sorted(events, key=lambda each: int(version_of(each)))
            if each.get("type") == "Warning" or each.get("reason", "").endswith(("Created", "Spawned"))
        }
        return {uid: f"warning: {each.get('message')}" for uid, each in latest.items() if each["type"] == "Warning"}
    return {}
