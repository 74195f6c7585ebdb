"""Fetches messages in batches, and shares a worker's threads between its queues.

Kombu takes one message for each BRPOP, and goes round its whole loop for each, and again for its acknowledgement.
"""

import math
import time
from collections import Counter, deque
from contextlib import suppress
from typing import Any

from kombu.transport import redis as transport
from redis import ResponseError

from orchestrator.engine.work_queue import state_key_of
from workers.pool import Pool

# How often to ask which controllers have had work, on any worker.
_SURVEY_SECONDS = 0.5
# A queue that gives one worker more messages a second than this is limited by the CPU, and not by its threads.
_FLOOD_RATE = 100
# A wait that leaves a queue out is this short, since that queue's next message goes unheard until it ends.
_PARTIAL_WAIT_SECONDS = 0.02


class Fetcher:
    """Stands in for the BRPOP of one channel at a time. All but `_on_done` runs in the event loop."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        # Taken from Redis, and not yet given to Celery. If Redis goes away meanwhile, these wait for the next channel.
        self._fetched: deque[tuple[str, bytes]] = deque()
        # Each work queue's last generation, and the queues whose generation had moved on when last surveyed.
        self._generations: dict[str, object] = {}
        self._active: set[str] = set()
        self._taken: Counter[str] = Counter()
        self._flooded: set[str] = set()
        # The wait that is under way: its queues, whether those are all, and how many messages it asked for.
        self._awaited: list[str] = []
        self._awaits_all = False
        self._asked = 0
        self._has_backlog = False

    def attach(self, channel: Any, hub: Any) -> None:
        self._channel, self._hub = channel, hub
        self._awaited, self._awaits_all = [], False
        channel._brpop_start = self._start
        channel._brpop_read = channel.handlers["BRPOP"] = self._read
        self._pool.on_done = self._on_done
        hub.call_repeatedly(_SURVEY_SECONDS, self._survey)

    def _room(self) -> dict[str, int]:
        """How many messages to ask of each queue. None unless one could start at once: another worker may be idle."""
        threads, held = self._pool.limit, self._pool.held()
        free, busy = threads - sum(held.values()), self._active | {queue for queue, count in held.items() if count}
        queues = list(self._channel._queue_cycle.items)
        if free <= 0:
            return {}
        if len(busy) <= 1:
            return dict.fromkeys(queues, free + (threads if self._has_backlog else 0))
        return {queue: min(free, left) for queue in queues if (left := self._share_of(queue) - held.get(queue, 0)) > 0}

    def _share_of(self, queue: str) -> int:
        """While several have work. More would delay the others twice: for a thread, and then at the API server."""
        return math.ceil(int(self._pool.limit) / (4 if queue in self._flooded else 2))

    def _survey(self) -> None:
        queues = self._channel.active_queues
        self._flooded = {queue for queue, count in self._taken.items() if count > _FLOOD_RATE * _SURVEY_SECONDS}
        self._taken.clear()
        if len(queues) > 1:
            with suppress(ResponseError), self._channel.conn_or_acquire() as client:
                pipeline = client.pipeline(transaction=False)
                for queue in queues:
                    pipeline.hget(state_key_of(queue), "generation")
                before, self._generations = self._generations, dict(zip(queues, pipeline.execute(), strict=True))
                self._active = {queue for queue in queues if self._generations[queue] != before.get(queue)}

    def _start(self) -> None:
        channel = self._channel
        self._deliver()
        if not (room := self._room()):
            return
        # One count serves for whichever queue answers.
        self._awaited, self._asked = list(room), min(room.values())
        self._awaits_all = len(room) == len(channel._queue_cycle.items)
        keys = [channel._q_for_pri(queue, priority) for priority in channel.priority_steps for queue in room]
        seconds = channel.brpop_timeout if self._awaits_all else _PARTIAL_WAIT_SECONDS
        channel._in_poll, channel._brpop_sent_at = channel.client.connection, time.monotonic()
        channel.client.connection.send_command("BLMPOP", seconds, len(keys), *keys, "RIGHT", "COUNT", self._asked)

    def _read(self) -> bool:
        channel = self._channel
        try:
            reply = channel.client.connection.read_response()
        except channel.connection_errors:
            channel.client.connection.disconnect()
            raise
        finally:
            channel._in_poll, self._awaited, self._awaits_all = None, [], False
        self._has_backlog = bool(reply) and len(reply[1]) == self._asked
        if reply:
            self._take(reply[0].decode().rsplit(channel.sep, 1)[0], reply[1])
        return bool(reply)

    def _on_done(self) -> None:
        if not self._awaits_all and self._room():
            self._hub.call_soon(self._top_up)

    def _top_up(self) -> None:
        """From the queues that had no room when the wait began. Without a wait, the loop's next turn begins one."""
        for queue, count in self._room().items():
            if self._awaited and queue not in self._awaited:
                with self._channel.conn_or_acquire() as client:
                    self._take(queue, client.rpop(queue, count) or [])

    def _take(self, queue: str, texts: list[bytes]) -> None:
        if texts:
            self._taken[queue] += len(texts)
            self._channel._queue_cycle.rotate(queue)
            self._fetched += ((queue, text) for text in texts)
            self._deliver()

    def _deliver(self) -> None:
        while self._fetched:
            queue, text = self._fetched[0]
            self._channel.connection._deliver(transport.loads(transport.bytes_to_str(text)), queue)
            self._fetched.popleft()
