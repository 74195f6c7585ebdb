"""The ways in: commands through Redis, rollouts through the cluster, and both through the HTTP API."""

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.rollout import Rollout
from orchestrator.api.disruption.status import Claim, Phase, Status
from orchestrator.api.errors import (
    InvalidInput,
    OrchestratorError,
    Refused,
    Unavailable,
    UnknownCommand,
    UnknownRollout,
)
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
