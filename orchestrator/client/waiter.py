"""Waiting for a command, and following events, whichever way these are read."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress

from orchestrator.api.disruption.events import Event
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.api.errors import Unavailable, UnknownCommand

# Long enough for Redis to restart, or to be emptied and rebuilt, in the middle of a wait.
OUTAGE_SECONDS = 45
_STREAM_SECONDS = 30


class Waiter(ABC):
    _poll_seconds = 0.1

    @abstractmethod
    def get(self, command_id: str) -> Status:
        """Raises UnknownCommand."""

    @abstractmethod
    def _stream(self, after: str | None, seconds: float) -> Iterator[Event]:
        """Begins with `ready`, and may end early."""

    def events(self, after: str | None = None, timeout: float | None = None) -> Iterator[Event]:
        """Yields `ready`, and then each change of a command or rollout, for `timeout` seconds or for ever."""
        seen, is_open = time.monotonic(), False
        deadline = seen + (math.inf if timeout is None else timeout)
        while True:
            try:
                for event in self._stream(after, max(0, min(_STREAM_SECONDS, deadline - time.monotonic()))):
                    if event.kind != "ready" or not is_open:
                        yield event
                    after, is_open = event.id, True
                    seen = time.monotonic()
            except Unavailable:
                if not is_open or time.monotonic() - seen > OUTAGE_SECONDS + _STREAM_SECONDS:
                    raise
            if time.monotonic() >= deadline:
                return
            time.sleep(self._poll_seconds)

    def wait(self, command_id: str, timeout: float | None = None) -> Status:
        """Returns the finished command, however it ended. Raises TimeoutError after `timeout` seconds."""
        *_, last = self.follow(command_id, timeout)
        return last

    def follow(self, command_id: str, timeout: float | None = None) -> Iterator[Status]:
        """Like `wait`, but yields the status whenever it has changed."""
        started = seen = time.monotonic()
        status = self.get(command_id)
        yield status
        while not status.phase.is_final:
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"command {command_id} is still {status.phase}: {status.message}")
            time.sleep(self._poll_seconds)
            try:
                current = self.get(command_id)
            except (Unavailable, UnknownCommand):
                if time.monotonic() - seen > OUTAGE_SECONDS:
                    raise
                continue
            seen = time.monotonic()
            if current != status:
                status = current
                yield status

    def verdict(self, command_id: str, timeout: float = 10) -> Status:
        """Waits up to `timeout` seconds for the command to be admitted or refused. It may still be Pending."""
        return self._until(command_id, lambda each: each.phase is not Phase.PENDING, timeout)

    def _until(self, command_id: str, reached: Callable[[Status], bool], timeout: float) -> Status:
        with suppress(TimeoutError):
            for status in self.follow(command_id, timeout):
                if reached(status):
                    break
        return status
