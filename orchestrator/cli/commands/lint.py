"""`orchestrator lint`."""

from typing import Annotated

import typer
from typer import Argument

from orchestrator.api.errors import InvalidInput
from orchestrator.cli.views.output import one_line


def lint(files: Annotated[list[str], Argument(metavar="FILE...", help="YAML or JSON; - is standard input.")]) -> None:
    """Check manifests of any of our kinds, and command files, without a cluster. Exits with 2 if one is faulty."""
    from orchestrator.cli.linting import findings

    is_faulty = False
    for path in files:
        for finding in findings(path):
            is_faulty |= finding.severity == "error"
            typer.echo(one_line(f"{path}:{finding.line}: {finding.severity}: {finding.text}"))
    raise typer.Exit(InvalidInput.exit_code if is_faulty else 0)
