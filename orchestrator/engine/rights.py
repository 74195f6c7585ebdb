"""The commands that we and Celery send to Redis, and whether its ACL allows them."""

from collections.abc import Iterable
from typing import Any

from redis import Redis, ResponseError
from redis.exceptions import NoPermissionError

from orchestrator.engine import store

# Redis counts a command's arguments before it looks at rights. KEY stands for one of our keys.
_COMMANDS = """
    PING, TIME, INFO, SELECT 0, WATCH KEY, UNWATCH, EVALSHA 0 1 KEY, SCRIPT LOAD 0, SCRIPT EXISTS 0,
    DEL KEY, EXISTS KEY, EXPIRE KEY 1, PEXPIRE KEY 1, PTTL KEY, GET KEY, SET KEY 0,
    HDEL KEY 0, HGET KEY 0, HGETALL KEY, HINCRBY KEY 0 1, HINCRBYFLOAT KEY 0 1, HKEYS KEY, HLEN KEY, HMGET KEY 0,
    HSCAN KEY 0, HSET KEY 0 0, HSETNX KEY 0 0, HVALS KEY,
    BLMPOP 1 1 KEY RIGHT, BRPOP KEY 1, LLEN KEY, LPUSH KEY 0, RPOP KEY, RPUSH KEY 0,
    SADD KEY 0, SMEMBERS KEY, SREM KEY 0,
    ZADD KEY 0 0, ZCARD KEY, ZCOUNT KEY 0 0, ZLEXCOUNT KEY - +, ZRANGE KEY 0 0, ZRANGEBYLEX KEY - +,
    ZRANGEBYSCORE KEY 0 0, ZREM KEY 0, ZREMRANGEBYSCORE KEY 0 0, ZREVRANGEBYSCORE KEY 0 0, ZSCORE KEY 0,
    XADD KEY * 0 0, XRANGE KEY - +, XREVRANGE KEY + -,
    PUBLISH CHANNEL 0, PSUBSCRIBE CHANNEL, PUNSUBSCRIBE
"""
_CELERY_KEYS = ("_kombu.binding.celeryev", "unacked_index", "celeryev.0", "worker.celery.pidbox")
# Celery keeps a list for each priority of a queue.
_PRIORITY = "\x06\x163"


def samples(queues: Iterable[str], db: int = 0) -> list[list[str]]:
    """Each command, and each kind of key and channel, at least once."""
    names = {"KEY": store.key("probe"), "CHANNEL": f"/{db}.celery.pidbox"}
    commands = [[names.get(word, word) for word in each.split()] for each in _COMMANDS.split(",")]
    keys = [*_CELERY_KEYS, *(queue + priority for queue in queues for priority in ("", _PRIORITY))]
    return [
        *commands,
        ["PUBLISH", f"/{db}.celeryev/task", "0"],
        *(["HDEL", key, "0"] for key in keys),
        ["MULTI"],
        ["EXEC"],
    ]


def denied(redis: Redis, queues: Iterable[str]) -> list[str]:
    """What this user may not do. Redis checks a command as it is queued, and the transaction is never run."""
    connection: Any = redis.connection_pool.get_connection()

    def is_denied(*command: str) -> bool:
        connection.send_command(*command)
        try:
            connection.read_response()
        except ResponseError as error:
            # A provider may have renamed it, and EXEC is refused under another code.
            return isinstance(error, NoPermissionError) or "unknown command" in str(error) or "NOPERM" in str(error)
        return False

    try:
        *commands, multi, execute = samples(queues, connection.db)
        if is_denied(*execute):
            return execute
        connection.send_command(*multi)
        # Raises unless the transaction has begun, without which the commands would be carried out.
        connection.read_response()
        refused = [each for each in commands if is_denied(*each)]
    finally:
        connection.disconnect()
        redis.connection_pool.release(connection)
    ours = ["HDEL", store.key("probe"), "0"]
    return list(dict.fromkeys(_name(each, is_key=each[0] == "HDEL" and ours not in refused) for each in refused))


def _name(command: list[str], is_key: bool) -> str:
    return f"the key {command[1].replace(_PRIORITY, '*')}" if is_key else command[0]
