"""A rollout's audit record and account, as Markdown, JSON or CSV. Text from users and clusters stays text in each."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from orchestrator.api.disruption.account import Entry
from orchestrator.api.disruption.gate import GateResult
from orchestrator.api.disruption.rollout import Rollout, RolloutNode
from orchestrator.api.disruption.status import Status
from orchestrator.cli.views.output import json_text, one_line
from orchestrator.client import accounts
from orchestrator.client.accounts import Total

_NODE_COLUMNS = (
    "Node",
    "Result",
    "New nodes",
    "Before",
    "After",
    "Started",
    "Committed",
    "Finished",
    "Command",
    "Approvals",
    "Overrides",
    "Detail",
)
_ESCAPES = str.maketrans({each: f"\\{each}" for each in "\\`*_[]<>|&~$"})
_HARM_COLUMNS = ("Moves", "Fewest Ready", "Seconds unavailable", "Still down since")
_CSV_HARM_COLUMNS = ("Moves", "Fewest Ready", "Replicas", "Seconds unavailable", "Still down since")


def as_json(work: Rollout | Status, label: str | None = None) -> str:
    account = work.account or []
    document = work.document()
    if why := accounts.caveat(work):
        document["accountMessage"] = why
    if account:
        document["account"] = [each.document() for each in accounts.worst_first(account)]
    document["accountByNamespace"] = [each.document() for each in accounts.by_namespace(account)]
    if label:
        document["accountByLabel"] = [each.document() for each in accounts.by_label(account, label)]
    return json_text(document) + "\n"


def as_markdown(rollout: Rollout, label: str | None = None) -> str:
    gates = [
        (each.name, each.at, each.state, _time(each.finished_at), each.message or "") for each in rollout.gates or []
    ]
    changes = [(_time(each.at), each.change, each.by or "not recorded") for each in rollout.history or []]
    parts = [
        f"# Rollout {rollout.name}\n",
        "".join(f"- **{label}:** {_escaped(text)}\n" for label, text in _facts(rollout).items() if text),
        _table("Gates", ("Gate", "At", "State", "Time", "Detail"), gates),
        _table("Changes", ("Time", "Change", "By"), changes),
        *_account_tables(rollout, label),
        _table("Nodes", _NODE_COLUMNS, list(map(_node_row, rollout.nodes))),
    ]
    return "\n".join(filter(None, parts))


def account_as_markdown(work: Rollout | Status, label: str | None) -> str:
    title = f"Rollout {work.name}" if isinstance(work, Rollout) else f"Command {work.id}"
    result = f"- **Result:** {work.phase}: {_escaped(work.message)}\n"
    return "\n".join([f"# {_escaped(title)}\n", result, *_account_tables(work, label)])


def _account_tables(work: Rollout | Status, label: str | None) -> Iterator[str]:
    if why := accounts.caveat(work):
        yield f"## Account\n\n{why}\n"
    account = work.account or []
    totals = [("Namespaces", "Namespace", accounts.by_namespace(account))]
    if label:
        totals.insert(0, (f"By {_escaped(label)}", _escaped(label), accounts.by_label(account, label)))
    for title, column, found in totals:
        rows = [(_name_of(each, label), str(each.workloads), *_harm_cells(each)) for each in found]
        yield _table(title, (column, "Workloads", *_HARM_COLUMNS), rows)
    rows = [(each.title, *_harm_cells(each)) for each in accounts.worst_first(account)]
    yield _table("Workloads", ("Workload", *_HARM_COLUMNS), rows)


def _name_of(total: Total, label: str | None) -> str:
    return f"(no {label})" if total.name is None else total.name or "(empty)"


def _harm_cells(row: Entry | Total) -> tuple[str, ...]:
    return str(row.moves), f"{row.fewest_ready} of {row.replicas}", _seconds(row), _time(row.down_since)


def _seconds(row: Entry | Total) -> str:
    return f"{row.seconds_unavailable:.1f}".removesuffix(".0")


def account_as_csv(work: Rollout | Status, label: str | None) -> str:
    """Each scope covers the whole account once."""
    account = work.account or []
    rows: list[tuple[tuple[str, ...], Entry | Total]] = []
    if label:
        rows += [(("label", "", "", _name_of(each, label)), each) for each in accounts.by_label(account, label)]
    rows += [(("namespace", each.name or "", "", ""), each) for each in accounts.by_namespace(account)]
    rows += [(("workload", each.namespace, each.kind, each.name), each) for each in accounts.worst_first(account)]
    lines = [
        (*names, *map(str, (each.moves, each.fewest_ready, each.replicas)), _seconds(each), _time(each.down_since))
        for names, each in rows
    ]
    return _csv([("Scope", "Namespace", "Kind", "Name", *_CSV_HARM_COLUMNS), *lines])


def as_csv(rollout: Rollout) -> str:
    """A row for each node. Each repeats what holds for the whole rollout, so that any can be read alone."""
    changes = (f"{each.change} by {each.by or 'someone unnamed'} at {_time(each.at)}" for each in rollout.history or [])
    shared = {
        "Rollout": rollout.name,
        **{f"Rollout {label.lower()}": text for label, text in _facts(rollout).items()},
        "Rollout approvals": _approvals(rollout.gates),
        "Rollout changes": "; ".join(changes),
    }
    rows = list(map(_node_row, rollout.nodes)) or [[""] * len(_NODE_COLUMNS)]
    return _csv([(*_NODE_COLUMNS, *shared), *((*row, *shared.values()) for row in rows)])


def _csv(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


def _facts(rollout: Rollout) -> dict[str, str]:
    spec = rollout.model_extra or {}
    command = spec.get("command") or {}
    chosen = (f"{field} {spec[field]}" for field in ("selector", "nodePool", "olderThan") if spec.get(field))
    return {
        "Requested by": f"{rollout.requested_by or 'someone unnamed'}, via {rollout.via}",
        "Action": str(spec.get("action") or "replace"),
        "Choice": ", ".join([*chosen, *["a list of nodes"] * bool(spec.get("requestedNodes"))]),
        "Overrides": ", ".join(
            [*(command.get("override") or []), *["placement"] * (command.get("placement") is False)]
        ),
        "Started": _time(rollout.started_at),
        "Finished": _time(rollout.finished_at),
        "Result": f"{rollout.phase} {rollout.progress}: {rollout.message}",
    }


def _node_row(node: RolloutNode) -> list[str]:
    return [
        node.name,
        node.stage + (f" ({node.reason})" if node.reason else "") + ", canary" * bool(node.is_canary),
        ", ".join(node.new_nodes or []),
        str(node.before or ""),
        str(node.after or ""),
        *map(_time, (node.started_at, node.committed_at, node.finished_at)),
        node.command or "",
        _approvals(node.approvals),
        "; ".join(node.overridden or []),
        node.message or "",
    ]


def _approvals(gates: Iterable[GateResult] | None) -> str:
    return "; ".join(
        f"{each.name} {each.message} at {_time(each.finished_at)}" for each in gates or [] if each.decided_by
    )


def _time(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if moment else ""


def _table(title: str, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Without the columns that are empty throughout."""
    used = [index for index in range(len(heading)) if any(row[index] for row in rows)]
    lines = [[heading[i] for i in used], ["---"] * len(used), *([_escaped(row[i]) for i in used] for row in rows)]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def _escaped(text: str) -> str:
    return one_line(text).translate(_ESCAPES)
