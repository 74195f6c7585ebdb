"""Finds controllers. Each of ours is a package here whose `controller` module defines `CONTROLLER`."""

import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from orchestrator.api.errors import InvalidInput

if TYPE_CHECKING:
    from orchestrator.sdk import Controller

NAMES = ("disruption", "framework", "jobflow", "workflow", "spread")
ENTRY_POINTS = "orchestrator.controllers"


def load(names: str) -> list["Controller"]:
    """Imports only the controllers in the comma-separated list: ours, entry points, and any `module:name`."""
    found: dict[str, Controller] = {}
    for controller in map(_load, (name.strip() for name in names.split(","))):
        if found.setdefault(controller.name, controller) is not controller:
            raise InvalidInput(f"two controllers are called {controller.name}")
    return list(found.values())


def load_all() -> list["Controller"]:
    """Ours."""
    return load(",".join(NAMES))


def installed() -> dict[str, str]:
    """Where each entry point's controller is, as `module:name`."""
    from importlib.metadata import entry_points

    return {each.name: each.value for each in entry_points(group=ENTRY_POINTS) if each.name not in NAMES}


def _load(name: str) -> "Controller":
    from orchestrator.sdk import Controller

    if name in NAMES:
        ours: Controller = import_module(f"{__name__}.{name}.controller").CONTROLLER
        return ours
    place = name if ":" in name else installed().get(name)
    if place is None:
        choices = ", ".join([*NAMES, *installed()])
        raise InvalidInput(f"unknown controller {name!r}; choose from: {choices}; or give module:name")
    try:
        found = _resolve_nearby(place) if ":" in name else resolve_name(place)
    except Exception as error:
        raise InvalidInput(f"cannot load the controller {place}: {type(error).__name__}: {error}") from error
    if not isinstance(found, Controller):
        raise InvalidInput(f"{place} is a {type(found).__name__}, and no Controller")
    if found.name in NAMES:
        raise InvalidInput(f"{place} is called {found.name}, like one of ours; give it another name")
    if not found.reconcilers:
        raise InvalidInput(f"{place} has no reconciler")
    return found


def _resolve_nearby(place: str) -> object:
    """A module in the working directory wins over an installed copy, which may be older."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        return resolve_name(place)
    finally:
        sys.path.remove(str(Path.cwd()))
        sys.path.append(str(Path.cwd()))
