"""Chooses how the command line reaches the orchestrator: directly, or through the HTTP API."""

import os
from typing import TYPE_CHECKING, TypeAlias

from orchestrator.api.errors import InvalidInput
from orchestrator.cli.flags.common import export

if TYPE_CHECKING:
    from orchestrator.client.commands import RedisCommands
    from orchestrator.client.controls import ClusterControls
    from orchestrator.client.remote import RemoteCommands, RemoteControls, RemoteRollouts
    from orchestrator.client.rollouts import ClusterRollouts

Commands: TypeAlias = "RedisCommands | RemoteCommands"
Rollouts: TypeAlias = "ClusterRollouts | RemoteRollouts"
Controls: TypeAlias = "ClusterControls | RemoteControls"


def commands_at(server: str | None, redis_url: str | None) -> Commands:
    if server and redis_url:
        raise InvalidInput("give --server or --redis-url, and not both")
    export(server=server)
    # A flag wins over a variable.
    if not redis_url and os.environ.get("ORCHESTRATOR_SERVER"):
        from orchestrator.client.remote import RemoteCommands
        from orchestrator.client.server import Server

        return RemoteCommands(Server())
    return _client(redis_url)


def rollouts_at(server: str | None, context: str | None) -> Rollouts:
    if _uses_server(server, context):
        from orchestrator.client.remote import RemoteRollouts
        from orchestrator.client.server import Server

        return RemoteRollouts(Server())
    from orchestrator.client.commands import own_api
    from orchestrator.client.rollouts import ClusterRollouts

    return ClusterRollouts(own_api(), _client)


def controls_at(server: str | None, context: str | None) -> Controls:
    if _uses_server(server, context):
        from orchestrator.client.remote import RemoteControls
        from orchestrator.client.server import Server

        return RemoteControls(Server())
    from orchestrator.client.commands import own_api
    from orchestrator.client.controls import ClusterControls

    return ClusterControls(own_api())


def _uses_server(server: str | None, context: str | None) -> bool:
    export(server=server, context=context)
    return bool(server or (not context and os.environ.get("ORCHESTRATOR_SERVER")))


def _client(redis_url: str | None = None) -> "RedisCommands":
    from orchestrator.client.commands import RedisCommands

    return RedisCommands(redis_url, "cli")
