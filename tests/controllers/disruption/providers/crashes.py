"""Faults at each different write that a pass sends, to the cluster or to a provider."""

import math
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from urllib3.connectionpool import HTTPConnectionPool

from orchestrator.sdk.testing.passes import lapse_lease
from orchestrator.sdk.testing.waiting import eventually
from tests.faults.writes import write_of


def _hand_over(stepper, key):
    lapse_lease(stepper.work_queue, key)
    stepper.work_queue.sweep()


class Crash(BaseException):
    """No handler of the product's catches it, so nothing is saved."""


class Crashes:
    def __init__(self, stepper, monkeypatch, when):
        """The pass dies "before" the request is sent, or "after" it has taken effect. Or it arrives "twice"."""
        self.struck = set()
        self._is_stepping = False
        send, step = HTTPConnectionPool.urlopen, stepper.step

        def urlopen(pool, method, url, body=None, *args, **kwargs):
            write = write_of(method, url, body) if self._is_the_pass() else None
            if write and write not in self.struck:
                self.struck.add(write)
                if when != "before":
                    send(pool, method, url, body, *args, **kwargs).drain_conn()
                if when != "twice":
                    raise Crash
            return send(pool, method, url, body, *args, **kwargs)

        def surviving_step(key):
            while True:
                self._is_stepping = True
                try:
                    with suppress(Crash):
                        return step(key)
                finally:
                    self._is_stepping = False
                _hand_over(stepper, key)

        monkeypatch.setattr(HTTPConnectionPool, "urlopen", urlopen)
        monkeypatch.setattr(stepper, "step", surviving_step)

    def _is_the_pass(self):
        # The sandbox's own threads use the same library.
        thread = threading.current_thread()
        return self._is_stepping and (thread is threading.main_thread() or thread.name.startswith("request"))


@dataclass
class _Pass:
    result: Future = field(default_factory=Future)
    # It has ended or stalled.
    has_stopped: threading.Event = field(default_factory=threading.Event)
    thaw: threading.Event = field(default_factory=threading.Event)
    write: tuple | None = None


class Stalls:
    """A pass freezes just before it sends a write, and another takes over. When it thaws it sends that, and goes on."""

    def __init__(self, stepper, monkeypatch):
        # Asked once about each different write. `then` runs before the next pass.
        self.holds, self.then = lambda write: False, lambda: None
        self.held, self._seen, self._frozen, self._present = [], set(), [], None
        self._stepper, self._step, self._lock = stepper, stepper.step, threading.Lock()
        send = HTTPConnectionPool.urlopen

        def urlopen(pool, method, url, body=None, *args, **kwargs):
            is_a_pass = threading.current_thread().name.startswith(("pass", "request"))
            if is_a_pass and (write := write_of(method, url, body)) and (frozen := self._freeze(write)):
                frozen.thaw.wait()
            return send(pool, method, url, body, *args, **kwargs)

        monkeypatch.setattr(HTTPConnectionPool, "urlopen", urlopen)
        monkeypatch.setattr(stepper, "step", self._surviving_step)

    def deliver(self, newest_first=False):
        """Thaws one pass at a time, and gives its write once it has ended. No more are held."""
        self.holds = lambda write: False
        while self._frozen:
            frozen = self._frozen.pop(-1 if newest_first else 0)
            frozen.thaw.set()
            eventually(frozen.result.done, interval=0.01)
            yield frozen.write
        self._seen.clear()

    def _freeze(self, write):
        with self._lock:
            present = self._present
            if not present or present.write or write in self._seen:
                return None
            self._seen.add(write)
            if not self.holds(write):
                return None
            present.write = write
            present.has_stopped.set()
            return present

    def _surviving_step(self, key):
        while True:
            self._present = present = _Pass()
            threading.Thread(target=self._run, args=[present, key], name="pass", daemon=True).start()
            present.has_stopped.wait()
            self._present = None
            if not present.write:
                return present.result.result()
            self._frozen.append(present)
            self.held.append(present.write)
            # A worker that thaws finds that its lease has run out.
            for context in list(self._stepper.runner._running.values()):
                context.renewed = -math.inf
            _hand_over(self._stepper, key)
            self.then()

    def _run(self, present, key):
        try:
            present.result.set_result(self._step(key))
        except Exception as error:
            present.result.set_exception(error)
        present.has_stopped.set()
