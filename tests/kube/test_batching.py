import threading
from itertools import count

import pytest

from orchestrator.kube.client.batching import batched


class Stream:
    def __init__(self, chunks):
        self._chunks, self._is_open, self.ended = chunks, True, threading.Event()

    def stream(self, _):
        try:
            for chunk in self._chunks:
                if not self._is_open:
                    return
                yield chunk
        finally:
            self.ended.set()

    def shutdown(self):
        self._is_open = False


def test_what_arrives_while_the_consumer_is_busy_comes_as_one_batch():
    busy = threading.Event()

    def chunks():
        yield b"a"
        busy.wait()
        yield from (b"b", b"c", b"d")

    batches = batched(stream := Stream(chunks()), pause=0)
    assert next(batches) == b"a"
    busy.set()
    stream.ended.wait()

    assert next(batches) == b"bcd"


def test_what_came_before_an_error_is_delivered_first():
    def chunks():
        yield from (b"a", b"b")
        raise OSError("reset")

    received = []
    with pytest.raises(OSError, match="reset"):
        received.extend(batched(Stream(chunks()), pause=0.001))

    assert b"".join(received) == b"ab"


def test_closing_ends_a_reader_that_is_far_ahead():
    batches = batched(stream := Stream(b"%d" % each for each in count()), pause=0)
    next(batches)

    batches.close()

    assert stream.ended.is_set()
