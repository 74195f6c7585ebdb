"""Approving, freezing, and seeing everything in flight."""

from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.api.disruption.gate import Decision
from orchestrator.api.errors import Unavailable
from orchestrator.api.wording import and_more
from orchestrator.cli.flags.common import Context, Format, Output, Server
from orchestrator.cli.views.output import one_line, print_json
from orchestrator.cli.views.work import print_freeze, print_in_flight
from orchestrator.client.public import connect
from orchestrator.client.waiting import until

_CONFIRMATION_SECONDS = 20

Subject = Annotated[str, Argument(metavar="ID", help="A command's id, or a rollout's name.")]
Gate = Annotated[str, Argument(metavar="GATE", help="The gate that it is waiting at.")]
Comment = Annotated[str | None, Option("--comment", "-m", metavar="TEXT", help="Recorded with your name.")]


def status(output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """Show everything in flight: what it waits for, since when, and what would unblock it."""
    found = connect(server, context=context).transport.in_flight()
    if output is Format.JSON:
        print_json(found.document())
    else:
        print_in_flight(found)


def approve(
    subject: Subject, gate: Gate, comment: Comment = None, context: Context = None, server: Server = None
) -> None:
    """Let a command or a rollout pass an approval gate."""
    _print_decision(connect(server, context=context).approve(subject, gate, comment), f"{gate} is approved")


def reject(
    subject: Subject, gate: Gate, comment: Comment = None, context: Context = None, server: Server = None
) -> None:
    """Fail an approval gate. A command that has not committed rolls back."""
    _print_decision(connect(server, context=context).reject(subject, gate, comment), f"{gate} is rejected")


def _print_decision(decision: Decision, outcome: str) -> None:
    for subject in decision.subjects:
        typer.echo(one_line(f"{subject}: {outcome} by {decision.decided_by}"))


def freeze(
    reason: Annotated[str | None, Option(metavar="TEXT", help="Shown to whoever is refused.")] = None,
    output: Output = Format.TEXT,
    context: Context = None,
    server: Server = None,
) -> None:
    """Admit, commit and evict nothing more, until `unfreeze`."""
    client = connect(server, context=context)
    if (report := client.freeze(reason)).unconfirmed:
        # A pass that had begun may still evict. Each command says when it has stopped.
        report = until(client.transport.freeze_report, lambda each: not each.unconfirmed, _CONFIRMATION_SECONDS, 0.5)
    if output is Format.JSON:
        print_json(report.document())
    else:
        print_freeze(report, client.transport.host())
    if late := report.unconfirmed:
        raise Unavailable(
            f"the freeze is stored, but no worker has confirmed it for command {late[0]}{and_more(len(late))}; "
            "it holds when one looks, and `orchestrator doctor` says why none has"
        )


def unfreeze(context: Context = None, server: Server = None) -> None:
    """End a freeze. What was held goes on, with its deadlines begun anew."""
    ended = connect(server, context=context).unfreeze().freeze
    typer.echo(one_line(f"No longer {ended}") if ended else "It was not frozen.")
