"""When a command to Redis is worth sending again on a new connection."""

from collections.abc import Callable
from typing import Any, TypeVar

from redis import ResponseError
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.exceptions import MasterDownError, NoScriptError, ReadOnlyError
from redis.retry import Retry

Reply = TypeVar("Reply")


class Reconnect(Retry):
    """Once, if the connection broke or now leads to a replica.

    In a failover a managed Redis points its address at the new primary, and leaves connections to the old one open.
    """

    def __init__(self) -> None:
        super().__init__(NoBackoff(), 1)
        self.update_supported_errors([ResponseError])

    def call_with_retry(
        self,
        do: Callable[[], Reply],
        fail: Callable[..., Any],
        is_retryable: Callable[[Exception], bool] | None = None,
        with_failure_count: bool = False,
    ) -> Reply:
        # Given to the constructor, this check would cost the connection at every other error reply too.
        def may_help(error: Exception) -> bool:
            if isinstance(error, ResponseError):
                return isinstance(error, ReadOnlyError | MasterDownError)
            return is_retryable is None or is_retryable(error)

        return super().call_with_retry(do, fail, may_help, with_failure_count)


def execute(transaction: Pipeline) -> list[Any]:
    """For one that runs scripts. redis-py loads them before the first try, and a second may reach another server."""
    commands, scripts = list(transaction.command_stack), set(transaction.scripts)
    try:
        return transaction.execute()
    except NoScriptError:
        transaction.command_stack, transaction.scripts = commands, scripts
        return transaction.execute()
