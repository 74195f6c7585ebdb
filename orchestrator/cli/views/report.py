"""A rollout's audit record, as Markdown, JSON or CSV. Text from users and clusters stays text in each."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from orchestrator.api.disruption.gate import GateResult
from orchestrator.api.disruption.rollout import Rollout, RolloutNode
from orchestrator.cli.views.output import one_line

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


def as_json(rollout: Rollout) -> str:
    return json.dumps(rollout.document(), indent=2) + "\n"


def as_markdown(rollout: Rollout) -> str:
    gates = [
        (each.name, each.at, each.state, _time(each.finished_at), each.message or "") for each in rollout.gates or []
    ]
    changes = [(_time(each.at), each.change, each.by or "not recorded") for each in rollout.history or []]
    parts = [
        f"# Rollout {rollout.name}\n",
        "".join(f"- **{label}:** {_escaped(text)}\n" for label, text in _facts(rollout).items() if text),
        _table("Gates", ("Gate", "At", "State", "Time", "Detail"), gates),
        _table("Changes", ("Time", "Change", "By"), changes),
        _table("Nodes", _NODE_COLUMNS, list(map(_node_row, rollout.nodes))),
    ]
    return "\n".join(filter(None, parts))


def as_csv(rollout: Rollout) -> str:
    """A row for each node. Each repeats what holds for the whole rollout, so that any can be read alone."""
    changes = (f"{each.change} by {each.by or 'someone unnamed'} at {_time(each.at)}" for each in rollout.history or [])
    shared = {
        "Rollout": rollout.name,
        **{f"Rollout {label.lower()}": text for label, text in _facts(rollout).items()},
        "Rollout approvals": _approvals(rollout.gates),
        "Rollout changes": "; ".join(changes),
    }
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_NODE_COLUMNS, *shared])
    for row in list(map(_node_row, rollout.nodes)) or [[""] * len(_NODE_COLUMNS)]:
        # A spreadsheet would run a cell that begins like a formula.
        writer.writerow([re.sub(r"^(?=\s*[=+\-@])", "'", one_line(cell)) for cell in (*row, *shared.values())])
    return text.getvalue()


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
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))
