"""Kills a pass at each different write that it sends, to the cluster or to a provider."""

import re
import threading
from contextlib import suppress

from urllib3.connectionpool import HTTPConnectionPool

from tests.support.stepper import lapse_lease


class Crash(BaseException):
    """No handler of the product's catches it, so nothing is saved."""


class Crashes:
    def __init__(self, stepper, monkeypatch, when):
        """`when` is "before" the request is sent, or "after" it has taken effect."""
        self.struck = set()
        self._is_stepping = False
        send, step = HTTPConnectionPool.urlopen, stepper.step

        def urlopen(pool, method, url, body=None, *args, **kwargs):
            point = self._point(method, url, body)
            if point is None or point in self.struck:
                return send(pool, method, url, body, *args, **kwargs)
            self.struck.add(point)
            if when == "after":
                send(pool, method, url, body, *args, **kwargs).drain_conn()
            raise Crash

        def surviving_step(key):
            while True:
                self._is_stepping = True
                try:
                    with suppress(Crash):
                        return step(key)
                finally:
                    self._is_stepping = False
                lapse_lease(stepper.work_queue, key)
                stepper.work_queue.sweep()

        monkeypatch.setattr(HTTPConnectionPool, "urlopen", urlopen)
        monkeypatch.setattr(stepper, "step", surviving_step)

    def _point(self, method, url, body):
        # The sandbox's own threads use the same library.
        thread = threading.current_thread()
        is_the_pass = self._is_stepping and (thread is threading.main_thread() or thread.name.startswith("request"))
        if not is_the_pass or method == "GET" or url.endswith("/events"):
            return None
        # UIDs, times and versions differ each time that the same write is sent.
        return method, url, re.sub(r"[-0-9a-f]{36}|\d", "", str(body))
