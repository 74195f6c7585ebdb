"""What a command waits for while it moves pods, so that the watcher wakes it for that and for nothing else.

Ordinary pods are not cached. The watcher names each change by a few topics, and wakes those who follow them.
"""

import json
from collections.abc import Collection, Iterable
from typing import Any

from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME, OPEN_KEY
from orchestrator.sdk import Store

# Everybody follows this. It says that changes may have been missed.
ANYTHING = "*"
_FOLLOWED = Store.key(CONTROLLER_NAME, "followed")
_KEYS = [OPEN_KEY, Store.key(CONTROLLER_NAME, "followers"), _FOLLOWED, Store.key(CONTROLLER_NAME, "announced")]


def of_pod(uid: str) -> str:
    """It is Ready, has failed, has no place or has stopped. Or it is a placeholder, and has pulled its images."""
    return f"pod/{uid}"


def of_node(name: str) -> str:
    """A pod on it has changed."""
    return f"node/{name}"


def of_workload(title: str) -> str:
    """One of its pods has got a node or been refused one, or has changed since."""
    return f"workload/{title}"


def of_kept_out(namespace: str) -> str:
    """One of its pods has no node, and another pod's anti-affinity is one cause."""
    return f"kept-out/{namespace}"


def of_pdb(uid: str) -> str:
    return f"pdb/{uid}"


def of_room(command_id: str) -> str:
    """One of its placeholders has ended."""
    return f"room/{command_id}"


def of_shares(title: str, is_urgent: bool) -> str:
    """Another command has finished moving pods of the workload. The urgent ones are told first."""
    return f"shares/{title}" if is_urgent else f"share/{title}"


def announce(store: Store, topics: Iterable[str], most: int | None = None) -> list[str]:
    """Returns whom to wake. With `most`, only so many: by topic and then by age. They then follow it no more."""
    found = list(dict.fromkeys(topics))
    return list(_run(store, "announce", json.dumps(found), most or 0)) if found else []


def not_following(store: Store, command_ids: Iterable[str]) -> list[str]:
    ids = list(set(command_ids))
    followed: Any = store.redis.hmget(_FOLLOWED, ids) if ids else []
    return [each for each, topics in zip(ids, followed, strict=True) if topics is None]


def bookmark(store: Store, command_id: str) -> int:
    """To be taken before the cluster is read. What it followed no longer wakes it, since this pass will see that."""
    return int(_run(store, "bookmark", "[]", command_id))


def follow(store: Store, command_id: str, topics: Collection[str], since: int = 0) -> bool | None:
    """In place of what it followed before.

    Returns whether any of them has been announced since that bookmark, or None if that is too long ago to tell.
    """
    followed = json.dumps([*topics, ANYTHING] if topics else [])
    missed = _run(store, "follow", followed, command_id, since)
    return None if missed is None else bool(missed)


def _run(store: Store, *arguments: str | int) -> Any:
    return store.script(__package__, "topics.lua")(_KEYS, arguments)
