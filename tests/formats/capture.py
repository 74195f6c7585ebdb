"""Pins a release: `python -m tests.formats.capture CHECKOUT NAME` runs its code and writes `data/NAME/`."""

import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from orchestrator.sandbox import sandbox
from orchestrator.sdk.testing.redis_server import RedisServer
from tests.formats import releases, snapshot
from tests.formats.checkout import Checkout
from tests.formats.finishing import finished
from tests.formats.half_done import HalfDone
from tests.support.servers.proxy import Proxy


def begin_work(root, folder):
    """Returns what the release installed and stored, and the ids of its commands."""
    with ExitStack() as stack:
        plane = stack.enter_context(sandbox.running())
        proxy = stack.enter_context(closing(Proxy(plane, folder)))
        redis_server = RedisServer(folder / "redis")
        stack.callback(redis_server.kill)
        release = stack.enter_context(closing(Checkout(root, folder, proxy.kubeconfig, redis_server.url)))

        sandboxes_own = snapshot.installed(plane.api)
        release.cli("install")
        made = [each for name, each in snapshot.installed(plane.api).items() if name not in sandboxes_own]
        release.spawn("serve")
        release.http.awaited()
        work = HalfDone(release, plane, proxy, redis_server)
        work.begin()
        return list(map(snapshot.as_written, made)), snapshot.take(plane.api, redis_server.redis), work.commands


def capture(root, name):
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        installed, stored, commands = begin_work(root, Path(first))
        with finished(root, Path(second), installed, stored, commands) as run:
            ending = run.ending
    releases.save(name, "installed", {"objects": installed})
    releases.save(name, "stored", stored)
    releases.save(name, "ending", ending)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    capture(Path(sys.argv[1]), sys.argv[2])
