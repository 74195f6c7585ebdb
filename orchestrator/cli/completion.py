"""What the shell offers for a node, a command or a rollout, and how kubectl asks for the same."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

from orchestrator.api.disruption.command import is_object_name
from orchestrator.api.errors import OrchestratorError
from orchestrator.client.public import connect


def _starting_with(incomplete: str, names: Callable[[], Iterable[str]]) -> list[str]:
    """An error would be printed in the middle of the user's line. A refused command may have any id."""
    with suppress(OrchestratorError):
        return [name for name in names() if name.startswith(incomplete) and is_object_name(name)]
    return []


def nodes(incomplete: str) -> list[str]:
    return _starting_with(incomplete, lambda: (each.name for each in connect().nodes()))


def commands(incomplete: str) -> list[str]:
    return _starting_with(incomplete, lambda: (each.id for each in connect().list(200)))


def rollouts(incomplete: str) -> list[str]:
    return _starting_with(incomplete, lambda: (each.name for each in connect().rollouts.list()))


def for_kubectl() -> None:
    """kubectl passes the words so far, and reads one choice on each line and then a directive."""
    from orchestrator.cli.main import app

    words = ["orchestrator", *(sys.argv[1:] or [""])]
    os.environ.update(
        _ORCHESTRATOR_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1)
    )
    with suppress(SystemExit):
        app(prog_name="orchestrator")
    # Offers file names only for --file.
    print(":0" if words[-2] in ("-f", "--file") else ":4")
