"""Chooses the way in. Each is imported only once it is chosen, so that a short command starts quickly."""

import os
from functools import cache
from typing import TYPE_CHECKING

from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.client.transport import Transport

if TYPE_CHECKING:
    from orchestrator.kube.client.api import KubeApi


def for_url(url: str | None, token: str | None, ca_file: str | os.PathLike[str] | None) -> Transport:
    """For a Python program."""
    if url and url.strip().lower().startswith(("http:", "https:")):
        return _http(url, api_token=token, server_ca=ca_file)
    if token or ca_file:
        raise InvalidInput("a token and a ca_file are for an https:// or http:// URL")
    from orchestrator.client.identity import local_user, own_api
    from orchestrator.client.redis import RedisConnection, RedisTransport

    connection = RedisConnection(url)
    return RedisTransport(local_user("python"), lambda: connection, cache(lambda: connection.check_serves(own_api())))


def for_flags(server: str | None, redis_url: str | None, context: str | None) -> Transport:
    """For the command line, where a flag wins over a variable."""
    if server and redis_url:
        raise InvalidInput("give --server or --redis-url, and not both")
    if context and redis_url:
        raise InvalidInput("give --context or --redis-url, and not both")
    if not (server or redis_url or context):
        server = os.environ.get("ORCHESTRATOR_SERVER")
    if server:
        return _http(server, context=context)
    from orchestrator.client.identity import local_user, own_api

    if context or not (redis_url or _has_redis()):
        from orchestrator.client.kubeconfig import KubeconfigTransport

        return KubeconfigTransport(local_user("cli"), cache(lambda: _cluster(context)))
    from orchestrator.client.redis import RedisConnection, RedisTransport

    # Neither is reached until it is needed: a freeze must work without Redis, and a submission without a kubeconfig.
    return RedisTransport(local_user("cli"), cache(lambda: RedisConnection(redis_url)), cache(own_api))


def _has_redis() -> bool:
    from orchestrator.settings import Settings

    return Settings.load().has_redis


def _cluster(context: str | None) -> "KubeApi":
    from orchestrator.client.identity import own_api
    from orchestrator.settings import NO_REDIS

    try:
        return own_api(context)
    except Unavailable as error:
        raise Unavailable(str(error) if context else f"{error}; and {NO_REDIS}") from None


def _http(url: str, **given: object) -> Transport:
    """What is not given comes from the settings."""
    from orchestrator.client.http import HttpTransport
    from orchestrator.settings import Settings

    overrides = {name: value for name, value in given.items() if value is not None}
    return HttpTransport(Settings.load(server=url.strip(), **overrides))
