"""How a rollout is shown."""

from collections.abc import Iterable
from contextlib import nullcontext
from datetime import datetime

import typer

from orchestrator.api.disruption.rollout import Rollout, RolloutPhase, Stage
from orchestrator.api.durations import format_duration
from orchestrator.cli.flags.common import Format
from orchestrator.cli.views.output import note, one_line, print_gates, print_json, print_table


def print_summary(rollout: Rollout, output: Format) -> None:
    if output is Format.JSON:
        print_json(rollout.document())
    else:
        typer.echo(one_line(f"{rollout.name}  {rollout.phase}  {rollout.progress}  {_message(rollout)}").rstrip())


def print_details(rollout: Rollout, output: Format) -> None:
    print_summary(rollout, output)
    if output is Format.JSON:
        return
    if rollout.remedy:
        typer.echo(one_line(f"To unblock: {rollout.remedy}"))
    print_gates(rollout.gates)
    if left := [node for node in rollout.nodes if node.stage is not Stage.DONE]:
        rows = [(each.name, each.group or "-", each.stage, each.command or "-", each.message or "") for each in left]
        typer.echo()
        print_table([("NODE", "GROUP", "STAGE", "COMMAND", "DETAIL"), *rows])


def print_progress(states: Iterable[Rollout]) -> None:
    """A terminal gets a bar; a log gets a line for each change."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    # Only the message gives way on a narrow terminal.
    message = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    bar = Progress(BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), message, transient=True, expand=True)
    task, shown, remedy = bar.add_task("", total=None), "", None
    with bar if bar.console.is_terminal else nullcontext():
        for rollout in states:
            if rollout.phase is RolloutPhase.PENDING or rollout.phase.is_final:
                continue
            text = one_line(f"{rollout.phase}  {_message(rollout, is_dated=False)}")
            bar.update(task, total=len(rollout.nodes), completed=len(rollout.at(Stage.DONE)), description=text)
            if not bar.console.is_terminal and text != shown:
                typer.echo(f"{datetime.now().astimezone():%H:%M:%S}  {rollout.progress}  {text}")
            if rollout.remedy and rollout.remedy != remedy:
                note(f"to unblock: {rollout.remedy}")
            shown, remedy = text, rollout.remedy


def _message(rollout: Rollout, is_dated: bool = True) -> str:
    if not rollout.time_left:
        return rollout.message
    as_of = f", as of {rollout.estimated_at.astimezone():%H:%M:%S}" if rollout.estimated_at and is_dated else ""
    return f"{rollout.message} (about {format_duration(rollout.time_left)} of work to go{as_of})"
