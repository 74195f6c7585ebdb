"""A Workflow as a tree of its nodes."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from orchestrator.api.durations import format_duration
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import LONGEST_NAME
from orchestrator.cli.views.events import Event, list_events
from orchestrator.cli.views.output import table_lines
from orchestrator.cli.views.screen import SYMBOLS, Description
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, INJECTED, deadline_of, is_finished
from orchestrator.controllers.workflow.kinds import WORKFLOW_LABEL, WORKFLOW_NODE
from orchestrator.controllers.workflow.outline import state_of, verdict_on, walk
from orchestrator.controllers.workflow.validation import validate
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import full_name_of, is_true, name_of, namespace_of, uid_of, version_of
from orchestrator.kube.objects.shapes import Named, Unstructured

# A loop nests deeper with every round.
_WIDEST_MARGIN = 36
# The reasons of the Events which say that a node could not create its child, pod or fault.
_CREATE_FAILED = {"NodesCreateFailed", "TaskPodSpawnFailed", "ChaosCRCreateFailed", "StatusCheckCreatedFailed"}


def nodes_of(api: KubeApi, workflow: Unstructured) -> Iterator[tuple[str, Unstructured | str]]:
    """Each with its margin, parents first. A position that has no node is given by its template's name."""
    selector = f"{WORKFLOW_LABEL}={name_of(workflow)}"
    is_label = len(name_of(workflow)) <= LONGEST_NAME
    nodes = api.items(WORKFLOW_NODE, namespace_of(workflow), labelSelector=selector) if is_label else []
    inner: list[str] = []
    for node, parent, is_last in walk(workflow, nodes):
        margin = "" if parent is None else inner[parent] + ("╰─ " if is_last else "├─ ")
        inner.append("" if parent is None else inner[parent] + ("   " if is_last else "│  "))
        yield margin if len(margin) <= _WIDEST_MARGIN else "…" + margin[1 - _WIDEST_MARGIN :], node


def describe(api: KubeApi, workflow: Unstructured) -> Description:
    is_over, nodes = is_true(workflow, ACCOMPLISHED), list(nodes_of(api, workflow))
    state, fault = "running", ""
    if is_over:
        state = ", ".join(
            filter(None, ["accomplished", verdict_on(workflow, (state_of(item)[1] for _, item in nodes))])
        )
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
    has_settled = all(is_finished(item) for _, item in nodes if not isinstance(item, str))
    return Description(lines, is_final=bool(fault) or (is_over and has_settled))


def _row(margin: str, node: Unstructured | str, warnings: dict[str, Event]) -> tuple[str, str, str, str]:
    if isinstance(node, str):
        return margin + node, "", _state(node), ""
    spec, status = node["spec"], node.get("status") or {}
    details = list((status.get("conditionalBranchesStatus") or {}).get("context") or [])
    if is_true(node, INJECTED) and (made := status.get("chaosResource")):
        details.append(f"{made['kind']} {made['name']}")
    if not is_finished(node) and (deadline := deadline_of(node)):
        now = datetime.now(UTC).replace(microsecond=0)
        details.append(f"{format_duration(max(deadline.replace(microsecond=0), now) - now)} left")
    details = [detail if len(detail) <= 80 else detail[:79] + "…" for detail in details]
    never_made = False
    if warning := warnings.get(uid_of(node)):
        details.append(f"warning: {warning.get('message')}")
        never_made = is_finished(node) and warning.get("reason") in _CREATE_FAILED
    return (
        margin + spec["templateName"],
        spec["type"],
        "✗ never ran" if never_made else _state(node),
        "; ".join(details),
    )


def _state(node: Unstructured | str) -> str:
    state, tone = state_of(node)
    return f"{SYMBOLS[tone]} {state}".rstrip()


def _warnings(api: KubeApi, workflow: Named) -> dict[str, Event]:
    """The latest about each node, unless it has since made what it could not."""
    with suppress(KubeError):
        events = list_events(api, namespace_of(workflow), f"involvedObject.kind={WORKFLOW_NODE.name}")
        latest = {
            each["involvedObject"].get("uid", ""): each
            for each in sorted(events, key=lambda each: int(version_of(each)))
            if each.get("type") == "Warning" or each.get("reason", "").endswith(("Created", "Spawned"))
        }
        return {uid: each for uid, each in latest.items() if each["type"] == "Warning"}
    return {}
