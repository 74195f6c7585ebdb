"""How a status is shown. Text from users and clusters is printed as it is, never as markup or escapes."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import orjson
import typer

from orchestrator.api.disruption.gate import GateResult
from orchestrator.api.disruption.plan import Plan
from orchestrator.api.disruption.status import Phase, Reason, Status
from orchestrator.api.durations import format_duration
from orchestrator.client import forecasts

TERMINATE_FIRST = "each node is deleted before its replacement exists, and that cannot be rolled back"
_COLOURS: dict[str, str] = {
    Phase.SUCCEEDED: "green",
    Phase.FAILED: "red",
    Phase.REFUSED: "red",
    Phase.ROLLING_BACK: "yellow",
    Phase.CANCELLED: "yellow",
    Reason.RETURNING: "yellow",
}


def one_line(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else " " for each in text)


def note(text: str) -> None:
    typer.echo(one_line(text), err=True)


def print_json(value: object) -> None:
    print(json_text(value))


def json_text(value: object) -> str:
    """Only ASCII. The standard library escapes the rest, but takes a second to indent a large plan."""
    with suppress(orjson.JSONEncodeError):
        if (text := orjson.dumps(value, option=orjson.OPT_INDENT_2)).isascii() and b"\x7f" not in text:
            return text.decode()
    return json.dumps(value, indent=2)


def table_lines(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    if rows:
        typer.echo("\n".join(table_lines(rows, indent)))


def print_list(statuses: Iterable[Status]) -> None:
    rows = [("ID", "PHASE", "REASON", "AGE", "CANDIDATES")]
    for status in statuses:
        names = ",".join(status.candidates[:3]) + (",..." if len(status.candidates) > 3 else "")
        rows.append((status.id, status.phase, status.reason, age(status.submitted_at), names))
    print_table(rows)


def print_status(status: Status) -> None:
    facts = [
        ("Command:", status.id),
        ("Phase:", f"{status.phase} ({status.reason})"),
        ("Message:", status.message),
        ("To unblock:", status.remedy or ""),
        ("Last error:", status.last_error or ""),
        ("Requested:", f"by {status.requested_by or 'someone unnamed'}, via {status.via}" if status.via else ""),
        ("Provider:", ", ".join(sorted({n.provider for n in status.nodes if n.provider}))),
        *(("Warning:", each) for each in status.warnings or []),
        ("Candidates:", ", ".join(status.candidates)),
        (
            "Timeouts:",
            f"{format_duration(status.timeout)} to be ready, {format_duration(status.drain_timeout)} to drain",
        ),
    ]
    print_table([fact for fact in facts if fact[1]])
    if status.nodes:
        nodes = [
            (n.role, n.node or "-", n.node_claim or n.machine_id or "-", n.state, n.message or "") for n in status.nodes
        ]
        typer.echo()
        machine = "MACHINE" if any(n.machine_id for n in status.nodes) else "NODECLAIM"
        print_table([("ROLE", "NODE", machine, "STATE", "DETAIL"), *nodes])
    print_gates(status.gates)
    if evicted := [pod for node in status.nodes for pod in node.evicted or []]:
        typer.echo("\nEvicted: " + one_line(", ".join(evicted)))
    print_outcome(status)
    typer.echo()
    history = [
        (f"{each.at:%Y-%m-%d %H:%M:%S}", _label(each.phase, each.reason), each.message) for each in status.history
    ]
    print_table([("TIME (UTC)", "PHASE", "MESSAGE"), *history])


def print_gates(gates: Sequence[GateResult] | None) -> None:
    if gates:
        rows = [(each.name, each.at, each.node or "-", each.state, each.message or "") for each in gates]
        typer.echo()
        print_table([("GATE", "AT", "NODE", "STATE", "DETAIL"), *rows])
    for each in gates or []:
        if each.log and not each.has_passed:
            typer.echo(f"\nLast lines of {each.title}:")
            print_table([(line,) for line in each.log.splitlines()], indent="  ")


def print_outcome(status: Status) -> None:
    """What became of the workloads."""
    rows = [
        (each.title, str(each.ready), "-" if each.ready_now is None else str(each.ready_now))
        for each in status.workloads or []
    ]
    if rows:
        typer.echo()
        print_table([("WORKLOAD", "READY BEFORE", "READY AT THE END"), *rows])
    for title, lines in (
        ("Had no Ready pod", status.outages),
        ("Destroyed", status.destroyed),
        ("Not proved", status.unproved),
    ):
        if lines:
            typer.echo(f"\n{title}:")
            print_table([(each,) for each in lines], indent="  ")


def print_plan(plan: Plan, terminate_first: bool) -> None:
    warnings = [TERMINATE_FIRST, *plan.warnings] if terminate_first else plan.warnings
    for warning in warnings:
        typer.echo(f"Warning: {one_line(warning)}\n")
    claims = [
        (
            each.replaces,
            each.node_pool,
            ", then ".join(each.instance_types) or "any",
            each.zone or "any",
            each.capacity_type or "any",
            " ".join(f"{name}={amount}" for name, amount in each.requests.items()),
            ", then ".join(each.otherwise) or "fail",
        )
        for each in plan.node_claims
    ]
    pods = [(each.node, each.pod, each.owner or "-", each.fate, each.destination or "-") for each in plan.pods]
    blockers = [
        (each.reason, f"{each.check} (given)" if each.overridden else each.check or "-", each.message)
        for each in plan.blockers
    ]
    machines = [(each.node, each.provider, each.machine or "-", each.group or "-") for each in plan.machines]
    outages = [(each.workload, forecasts.length_of(each)) for each in plan.forecast.outages] if plan.forecast else []
    for title, heading, rows in (
        ("Machines to end", ("NODE", "PROVIDER", "MACHINE", "GROUP"), machines),
        ("NodeClaims to make", ("REPLACES", "NODEPOOL", "TYPE", "ZONE", "CAPACITY", "REQUESTS", "IF NONE"), claims),
        ("Pods", ("NODE", "POD", "OWNER", "WHAT HAPPENS", "GOES TO (ESTIMATE)"), pods),
        ("Left without a Ready pod", ("NAME",), [(each,) for each in plan.outages]),
        ("Expected outages", ("WORKLOAD", "NO READY POD FOR"), outages),
        ("Gates", ("NAME", "AT", "KIND"), [(each.name, each.at, each.kind) for each in plan.gates]),
        ("Blockers", ("REASON", "OVERRIDE", "MESSAGE"), blockers),
    ):
        # Other providers than Karpenter make no NodeClaim, and "none" would read as no replacement.
        if rows is claims and not claims and any(each.provider not in ("karpenter", "none") for each in plan.machines):
            continue
        if title in ("Gates", "Expected outages") and not rows:
            continue
        typer.echo(f"{title}:" if rows else f"{title}: none")
        if rows:
            print_table([heading, *rows], indent="  ")
        typer.echo()
    _print_forecast(plan, len(warnings))


def _print_forecast(plan: Plan, warnings: int) -> None:
    """It comes last, since the rest of a large plan scrolls away."""
    if summary := forecasts.summary(plan):
        if warnings:
            summary.append(("Warnings", [f"{warnings}, at the top"]))
        rows = [("" if n else f"{label}:", line) for label, lines in summary for n, line in enumerate(lines)]
        typer.echo("Forecast:")
        print_table(rows, indent="  ")


class ProgressPrinter:
    """Prints each phase of a command once, including those that came and went between two polls."""

    def __init__(self) -> None:
        self._entries = 0
        self._last = ""
        self._error: str | None = None
        self._remedy: str | None = None

    def update(self, status: Status) -> None:
        for entry in status.history[self._entries :]:
            self._line(entry.at, _label(entry.phase, entry.reason), entry.message)
        self._entries = len(status.history)
        if status.message != self._last:
            self._line(datetime.now(UTC), _label(status.phase, status.reason), status.message)
        if status.last_error and status.last_error != self._error:
            note(f"retrying: {status.last_error}")
        if status.remedy and status.remedy != self._remedy:
            note(f"to unblock: {status.remedy}")
        self._error, self._remedy = status.last_error, status.remedy

    def _line(self, at: datetime, label: str, message: str) -> None:
        styled = typer.style(f"{label:<11}", fg=_COLOURS.get(label, "cyan"))
        typer.echo(f"{at.astimezone():%H:%M:%S}  {styled}  {one_line(message)}")
        self._last = message


def _label(phase: Phase, reason: str) -> str:
    """A command that turns back after its commit stays in the phase `Terminating`, which would mislead."""
    return reason if reason == Reason.RETURNING else phase


def age(since: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - since).total_seconds()))
    size, unit = next(each for each in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")) if max(seconds, 1) >= each[0])
    return f"{seconds // size}{unit}"
