"""What the shell offers for a node, a command or a rollout, and how kubectl asks for the same."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

from orchestrator.api.errors import OrchestratorError


def _starting_with(incomplete: str, names: Callable[[], Iterable[str]]) -> list[str]:
    """An error would be printed in the middle of the user's line. A refused command may have any id."""
    from orchestrator.api.disruption.command import is_object_name

    with suppress(OrchestratorError):
        return [name for name in names() if name.startswith(incomplete) and is_object_name(name)]
    return []


def nodes(incomplete: str) -> list[str]:
    from orchestrator.api.disruption.filters import NodeFilter
    from orchestrator.cli.connection import commands_at

    return _starting_with(incomplete, lambda: (each.name for each in commands_at(None, None).nodes(NodeFilter())))


def commands(incomplete: str) -> list[str]:
    from orchestrator.api.disruption.filters import CommandFilter
    from orchestrator.cli.connection import commands_at

    return _starting_with(incomplete, lambda: (each.id for each in commands_at(None, None).find(CommandFilter(), 200)))


def rollouts(incomplete: str) -> list[str]:
    from orchestrator.cli.connection import rollouts_at

    return _starting_with(incomplete, lambda: (each.name for each in rollouts_at(None, None).all()))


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
