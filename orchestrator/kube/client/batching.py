"""Reads a stream on a thread of its own, so that its consumer takes all that has arrived, and not one chunk."""

import threading
import time
from collections.abc import Generator
from contextlib import suppress
from queue import Queue

from urllib3 import BaseHTTPResponse

_CHUNKS_HELD, _CHUNK_BYTES = 500, 32 * 1024
# So many batches may follow one another without a pause, as when a machine reports its stages.
_BURST = 4


def batched(response: BaseHTTPResponse, pause: float) -> Generator[bytes, None, None]:
    """Past a short burst, yields at most once per `pause` seconds unless it is falling behind. Must be closed."""
    inbox: Queue[bytes | Exception | None] = Queue(_CHUNKS_HELD)
    threading.Thread(target=_read, args=[response, inbox], name="watch-reader", daemon=True).start()
    has_ended, busy_until = False, 0.0
    try:
        while not has_ended:
            taken = [inbox.get()]
            busy_until = max(busy_until, time.monotonic()) + pause
            if (delay := busy_until - _BURST * pause - time.monotonic()) > 0 and not inbox.full():
                time.sleep(min(delay, pause))
            busy_until = min(busy_until, time.monotonic() + _BURST * pause)
            taken += [inbox.get() for _ in range(inbox.qsize())]
            has_ended = not isinstance(taken[-1], bytes)
            yield b"".join(each for each in taken if isinstance(each, bytes))
        if isinstance(taken[-1], Exception):
            raise taken[-1]
    finally:
        if not has_ended:
            hang_up(response)
            while isinstance(inbox.get(), bytes):
                pass


def hang_up(response: BaseHTTPResponse) -> None:
    """Ends another thread's read."""
    with suppress(ValueError, RuntimeError, OSError):  # it has just ended by itself
        response.shutdown()


def _read(response: BaseHTTPResponse, inbox: Queue[bytes | Exception | None]) -> None:
    try:
        for chunk in response.stream(_CHUNK_BYTES):
            inbox.put(chunk)
        inbox.put(None)
    except Exception as error:
        inbox.put(error)
