"""Retire and replace Kubernetes nodes safely. The names in `__all__` are the public Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.api.errors import (
    InvalidInput,
    OrchestratorError,
    Refused,
    Unavailable,
    UnknownCommand,
    UnknownRollout,
)

if TYPE_CHECKING:
    from orchestrator.api.disruption.command import Command
    from orchestrator.api.disruption.rollout import Rollout
    from orchestrator.api.disruption.status import Claim, Phase, Status
    from orchestrator.client.public import Client

__all__ = [
    "Claim",
    "Client",
    "Command",
    "InvalidInput",
    "OrchestratorError",
    "Phase",
    "Refused",
    "Rollout",
    "Status",
    "Unavailable",
    "UnknownCommand",
    "UnknownRollout",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that importing a lower layer does not import the client above it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("orchestrator.client.public"), name)
