"""Chooses how the command line reaches the orchestrator: directly, or through the HTTP API."""

import os
from typing import TYPE_CHECKING, TypeAlias

from orchestrator.api.disruption.status import Requester
from orchestrator.api.errors import InvalidInput
from orchestrator.cli.flags.common import export

if TYPE_CHECKING:
    from orchestrator.client import Client
    from orchestrator.client.remote import RemoteCommands, RemoteRollouts
    from orchestrator.client.rollouts import ClusterRollouts

Commands: TypeAlias = "Client | RemoteCommands"
Rollouts: TypeAlias = "ClusterRollouts | RemoteRollouts"


def commands_at(server: str | None, redis_url: str | None) -> Commands:
    if server and redis_url:
        raise InvalidInput("give --server or --redis-url, and not both")
    export(server=server)
    # A flag wins over a variable.
    if not redis_url and os.environ.get("ORCHESTRATOR_SERVER"):
        from orchestrator.client.remote import RemoteCommands, Server

        return RemoteCommands(Server())
    return _client(redis_url)


def rollouts_at(server: str | None, context: str | None) -> Rollouts:
    export(server=server, context=context)
    if server or (not context and os.environ.get("ORCHESTRATOR_SERVER")):
        from orchestrator.client.remote import RemoteRollouts, Server

        return RemoteRollouts(Server())

    from orchestrator.client.rollouts import ClusterRollouts
    from orchestrator.kube.client.api import KubeApi
    from orchestrator.kube.client.credentials import Credentials
    from orchestrator.settings import Settings

    return ClusterRollouts(KubeApi(Credentials.discover(Settings.load().context)), _client)


def _client(redis_url: str | None = None) -> "Client":
    from orchestrator.client import Client
    from orchestrator.client.commands import acting_for, local_user

    return acting_for(Client(redis_url), Requester(local_user(), "cli"))
