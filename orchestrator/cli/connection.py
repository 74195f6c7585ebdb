"""Chooses how the command line reaches the orchestrator: directly, or through the HTTP API."""

import os
from typing import TYPE_CHECKING, TypeAlias

from orchestrator.api.disruption.status import Requester
from orchestrator.api.errors import InvalidInput
from orchestrator.cli.flags.common import export

if TYPE_CHECKING:
    from orchestrator.client import Client
    from orchestrator.client.controls import ClusterControls
    from orchestrator.client.remote import RemoteCommands, RemoteControls, RemoteRollouts
    from orchestrator.client.rollouts import ClusterRollouts
    from orchestrator.kube.client.api import KubeApi

Commands: TypeAlias = "Client | RemoteCommands"
Rollouts: TypeAlias = "ClusterRollouts | RemoteRollouts"
Controls: TypeAlias = "ClusterControls | RemoteControls"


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
    if _uses_server(server, context):
        from orchestrator.client.remote import RemoteRollouts, Server

        return RemoteRollouts(Server())
    from orchestrator.client.rollouts import ClusterRollouts

    return ClusterRollouts(_api(), _client)


def controls_at(server: str | None, context: str | None) -> Controls:
    if _uses_server(server, context):
        from orchestrator.client.remote import RemoteControls, Server

        return RemoteControls(Server())
    from orchestrator.client.controls import ClusterControls

    return ClusterControls(_api())


def _uses_server(server: str | None, context: str | None) -> bool:
    export(server=server, context=context)
    return bool(server or (not context and os.environ.get("ORCHESTRATOR_SERVER")))


def _api() -> "KubeApi":
    from orchestrator.kube.client.api import KubeApi
    from orchestrator.kube.client.credentials import Credentials
    from orchestrator.settings import Settings

    return KubeApi(Credentials.discover(Settings.load().context))


def _client(redis_url: str | None = None) -> "Client":
    from orchestrator.client import Client
    from orchestrator.client.commands import acting_for, local_user

    return acting_for(Client(redis_url), Requester(local_user(), "cli"))
