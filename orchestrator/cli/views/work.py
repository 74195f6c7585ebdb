"""Shows what is in flight, and what a freeze has and has not stopped."""

import typer

from orchestrator.api.disruption.freeze import FreezeReport
from orchestrator.api.disruption.work import InFlight, Work
from orchestrator.cli.views.output import age, note, one_line, table_lines

_ROWS_SHOWN = 40


def print_in_flight(found: InFlight) -> None:
    if found.freeze:
        typer.echo(one_line(f"For {age(found.freeze.since)} {found.freeze}. To go on: orchestrator unfreeze") + "\n")
    items = _in_order(found.items)
    if found.incomplete:
        note(f"commands that no worker has admitted yet are not shown: {found.incomplete}")
    if not items:
        typer.echo("Nothing that has been admitted is in flight." if found.incomplete else "Nothing is in flight.")
        return
    shown = items[:_ROWS_SHOWN]
    rows = [
        ("  " * bool(each.part_of) + each.kind, each.name, each.phase, age(each.since), each.waits_for)
        for each in shown
    ]
    heading, *lines = table_lines([("KIND", "NAME", "PHASE", "FOR", "WAITS FOR"), *rows])
    typer.echo(heading)
    given = {"orchestrator unfreeze"}
    for each, line in zip(shown, lines, strict=True):
        typer.echo(line)
        if each.remedy and each.remedy not in given:
            given.add(each.remedy)
            typer.echo(" " * heading.index("NAME") + one_line(f"to unblock: {each.remedy}"))
    if len(items) > len(shown):
        typer.echo(f"and {len(items) - len(shown)} more; `-o json` lists them all")


def _in_order(items: list[Work]) -> list[Work]:
    """What has waited longest comes first, and a rollout's commands follow it."""
    since = {each.name: each.since for each in items if each.kind == "rollout"}
    return sorted(
        items,
        key=lambda each: (
            since.get(each.part_of or "", each.since),
            each.part_of or each.name,
            bool(each.part_of),
            each.since,
        ),
    )


def print_freeze(report: FreezeReport, cluster: str) -> None:
    if not report.freeze:
        typer.echo("Somebody has ended the freeze already.")
        return
    typer.echo(one_line(f"Cluster {cluster} is {report.freeze}"))
    if report.draining:
        typer.echo("Their providers have been told to end these, which a freeze cannot stop:")
        for name in report.draining:
            typer.echo(f"  {one_line(name)}")
    else:
        typer.echo("No node is being deleted.")
    if report.rebooting:
        typer.echo(one_line(f"These had been told to reboot, and may be down: {', '.join(report.rebooting)}"))
    typer.echo("To go on: orchestrator unfreeze")
