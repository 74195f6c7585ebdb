"""`orchestrator report`."""

from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.api.disruption.rollout import Rollout
from orchestrator.api.disruption.status import Status
from orchestrator.api.errors import Unavailable, UnknownCommand, UnknownRollout
from orchestrator.cli import completion
from orchestrator.cli.flags.common import Context, Server
from orchestrator.cli.views.output import note
from orchestrator.client.accounts import caveat
from orchestrator.client.public import Client, connect


class ReportFormat(StrEnum):
    MARKDOWN = "markdown"
    JSON = "json"
    CSV = "csv"


def report(
    name: Annotated[
        str, Argument(metavar="NAME", help="A rollout's name, or a command's id.", autocompletion=completion.rollouts)
    ],
    account: Annotated[bool, Option("--account", help="In Markdown or CSV, only what it cost the workloads.")] = False,
    group_by: Annotated[
        str | None, Option(metavar="LABEL", help="Also sum the workloads by this label, such as team.")
    ] = None,
    output: Annotated[ReportFormat, Option("--output", "-o", help="The format.")] = ReportFormat.MARKDOWN,
    context: Context = None,
    server: Server = None,
) -> None:
    """Print a rollout's audit record: who asked and approved, each node, and what it cost each workload."""
    from orchestrator.cli.views import report as views

    work = _find(connect(server, context=context), name)
    if output is ReportFormat.JSON:
        text = views.as_json(work, group_by)
    elif output is ReportFormat.MARKDOWN:
        if isinstance(work, Rollout) and not account:
            text = views.as_markdown(work, group_by)
        else:
            text = views.account_as_markdown(work, group_by)
    elif isinstance(work, Rollout) and not (account or group_by):
        text = views.as_csv(work)
    else:
        text = views.account_as_csv(work, group_by)
        if why := caveat(work):
            note(why)
    typer.echo(text, nl=False)


def _find(client: Client, name: str) -> Rollout | Status:
    with suppress(UnknownRollout):
        return client.rollouts.get(name)
    # A misspelt name stays a refusal while no worker can be asked about commands.
    with suppress(UnknownCommand, Unavailable):
        return client.get(name)
    raise UnknownRollout(f"there is no rollout named {name!r:.70}, and no command was found with that id")
