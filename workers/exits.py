"""How a process ends on an error that its user can act on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.api.errors import OrchestratorError


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except OrchestratorError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
