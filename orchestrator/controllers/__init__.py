"""The controllers. Each is a package whose `controller` module defines `CONTROLLER`."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.api.errors import InvalidInput

if TYPE_CHECKING:
    from orchestrator.runtime.contract import Controller

NAMES = ("disruption", "framework", "jobflow", "workflow", "spread")


def load(names: str) -> list["Controller"]:
    """Imports only the controllers in the comma-separated list."""
    wanted = dict.fromkeys(name.strip() for name in names.split(","))
    for name in wanted:
        if name not in NAMES:
            raise InvalidInput(f"unknown controller {name!r}; choose from: {', '.join(NAMES)}")
    return [import_module(f"{__name__}.{name}.controller").CONTROLLER for name in wanted]


def load_all() -> list["Controller"]:
    return load(",".join(NAMES))
