"""Finding commands by phase, rollout, node, workload or text. The client imports this module, so it stays light.

The index is in the memory of whoever searches. It reads every command once, and then those that the feed names.
"""

import json
import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from redis import Redis

from orchestrator.api.disruption.filters import CommandFilter
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.controllers.disruption.storage import feed
from orchestrator.controllers.disruption.storage.store import CommandStore, Place, listed_ids, store_in

_BATCH = 500


class _Entry(NamedTuple):
    place: Place
    phase: Phase
    rollout: str | None
    nodes: frozenset[str]
    text: str


@dataclass(frozen=True)
class Found:
    items: list[Status]
    # How many match, on all pages.
    total: int
    # How many of those are newer than this page.
    skipped: int
    # What to pass as `before` and as `after` for the pages on either side, where there are any.
    newer: Place | None
    older: Place | None


class CommandIndex:
    def __init__(self, redis: Redis) -> None:
        self._redis, self._commands = redis, CommandStore(store_in(redis))
        self._entries: dict[str, _Entry] = {}
        self._position: str | None = None
        self._lock = threading.Lock()

    def find(self, wanted: CommandFilter, limit: int, after: Place | None = None, before: Place | None = None) -> Found:
        """Newest first."""
        words = wanted.q.lower().split()
        places = sorted((each.place for each in self._current() if _matches(each, wanted, words)), reverse=True)
        if before:
            start = max(0, sum(place > before for place in places) - limit)
        else:
            start = sum(place >= after for place in places) if after else 0
        page = places[start : start + limit]
        newer = (page[0] if page else after) if start else None
        older = page[-1] if start + limit < len(places) else None
        return Found(self._commands.read_many([name for _, name in page]), len(places), start, newer, older)

    def _current(self) -> list[_Entry]:
        with self._lock:
            position, changed = self._changes()
            # The feed says nothing of a command that has been forgotten.
            listed = listed_ids(self._redis)
            kept = {name: self._entries[name] for name in listed if name in self._entries and name not in changed}
            unread = [name for name in listed if name not in kept]
            for start in range(0, len(unread), _BATCH):
                kept |= {each.id: _entry(each) for each in self._commands.read_many(unread[start : start + _BATCH])}
            self._entries, self._position = kept, position
            return list(kept.values())

    def _changes(self) -> tuple[str, set[str]]:
        """Where the feed ends, and the commands whose entries may be out of date."""
        position, changed = self._position, set[str]()
        while position and (entries := feed.after(self._redis, position)) is not None:
            if not entries:
                return position, changed
            changed |= {json.loads(each.data)["id"] for each in entries if each.kind == "command"}
            position = entries[-1].position
        return feed.end(self._redis), set(self._entries)


def newest_matching(statuses: Iterable[Status], wanted: CommandFilter) -> list[Status]:
    """For commands that are not read from Redis."""
    words = wanted.q.lower().split()
    found = (each for each in statuses if _matches(_entry(each), wanted, words))
    return sorted(found, key=_order, reverse=True)


def _order(status: Status) -> tuple[datetime, float]:
    """The cluster tells only the second in which an object was created. Within that, the verdict decides."""
    judged = status.admitted_at or status.finished_at
    return status.submitted_at, judged.timestamp() if judged else math.inf


def _entry(status: Status) -> _Entry:
    names = (name for each in status.nodes for name in (each.name, each.node, each.node_claim, each.provider_id))
    nodes = frozenset(filter(None, [*status.candidates, *status.replacements, *names]))
    words = (status.id, status.phase, status.reason, status.message, status.requested_by, status.rollout, *nodes)
    # Each workload as `Deployment shop/web`, and as kubectl's `deployment/web`.
    titles = {each.title for each in status.account or []} | {each.title for each in status.workloads or []}
    words += tuple(f"{title} {title.partition(' ')[0]}/{title.rpartition('/')[2]}" for title in titles)
    place = (status.submitted_at.timestamp(), status.id)
    return _Entry(place, status.phase, status.rollout, nodes, " ".join(filter(None, words)).lower())


def _matches(entry: _Entry, wanted: CommandFilter, words: Iterable[str]) -> bool:
    return (
        not (wanted.open and entry.phase.is_final)
        and wanted.phase in (None, entry.phase)
        and wanted.rollout in (None, entry.rollout)
        and (wanted.node is None or wanted.node in entry.nodes)
        and all(word in entry.text for word in words)
    )
