"""`orchestrator report`."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli import completion
from orchestrator.cli.flags.common import Context, Server
from orchestrator.client.public import connect


class ReportFormat(StrEnum):
    MARKDOWN = "markdown"
    JSON = "json"
    CSV = "csv"


def report(
    name: Annotated[str, Argument(metavar="ROLLOUT", help="The rollout's name.", autocompletion=completion.rollouts)],
    output: Annotated[ReportFormat, Option("--output", "-o", help="The format.")] = ReportFormat.MARKDOWN,
    context: Context = None,
    server: Server = None,
) -> None:
    """Print a rollout's audit record: who asked, who approved, each node, overrides and times."""
    from orchestrator.cli.views.report import as_csv, as_json, as_markdown

    render = {ReportFormat.MARKDOWN: as_markdown, ReportFormat.JSON: as_json, ReportFormat.CSV: as_csv}[output]
    typer.echo(render(connect(server, context=context).rollouts.get(name)), nl=False)
