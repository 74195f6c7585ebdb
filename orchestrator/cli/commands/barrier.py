"""`orchestrator barrier`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from orchestrator.cli.views.output import note

_MOUNT = Path("/mnt/frameworkbarrier")


def barrier(
    directory: Annotated[
        Path | None,
        Option(metavar="FOLDER", help=f"Where the files go.  [default: {_MOUNT} if it exists, else the current one]"),
    ] = None,
) -> None:
    """Wait, in an init container, until every task of the pod's Framework has an address.

    Then write injector.sh and framework.json. Exit codes: 0 passed; 201 timed out; 210 bad settings or no such
    Framework; 1 anything else.
    """
    from orchestrator.controllers.framework.barrier import run

    raise typer.Exit(run(directory or (_MOUNT if _MOUNT.is_dir() else Path()), note))
