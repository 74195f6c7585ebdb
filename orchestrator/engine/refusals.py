"""Why Redis refused a command, in words that an operator can act on."""

from redis import AuthenticationError, ResponseError

CLUSTER_MODE = "it runs in cluster mode, which Celery does not support; use one with cluster mode off"
_REPLICA = "it is a read-only replica; unless a failover is under way, use the primary's address"
_NO_RIGHT = "its user lacks a right; `orchestrator doctor` says which"
_BY_CODE = {
    "OOM": "it is out of memory and refuses writes; raise its maxmemory",
    "MISCONF": "it cannot save to its disk and refuses writes; read its log",
    "NOREPLICAS": "it has too few replicas for its min-replicas-to-write and refuses writes",
    "NOPERM": _NO_RIGHT,
    **dict.fromkeys(("READONLY", "MASTERDOWN"), _REPLICA),
    **dict.fromkeys(("CROSSSLOT", "CLUSTERDOWN", "MOVED", "ASK"), CLUSTER_MODE),
}
# These have no code of their own.
_BY_WORDS = {
    "not allowed in cluster mode": CLUSTER_MODE,
    "ACL failure in script": _NO_RIGHT,
    "The user executing the script can't": _NO_RIGHT,
}


def cause(error: Exception) -> str | None:
    """None for any other error. It names no address, user or key, so anyone may be shown it."""
    if isinstance(error, AuthenticationError):
        return "it wants another user or password"
    if not isinstance(error, ResponseError):
        return None
    by_words = (text for words, text in _BY_WORDS.items() if words in str(error))
    return _BY_CODE.get(error.status_code or "") or next(by_words, None)


def summarize(error: Exception) -> str:
    """For a caller who may not have logged in."""
    found = cause(error) or ("it refused a command" if isinstance(error, ResponseError) else None)
    return f"cannot use Redis: {found}" if found else "Redis cannot be reached"


def describe(error: Exception) -> str:
    """For a log. The error's own text buries the cause among a script's digest and keys."""
    return f"cannot use Redis: {found}" if (found := cause(error)) else str(error)
