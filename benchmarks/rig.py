import io
import os
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from tests.support.fleet import Fleet
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.stack import Stack


@contextmanager
def rig(plane):
    """A new Redis and a recording proxy on an empty cluster, with the processes' logs kept out of the report."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cleanup.enter_context(redirect_stdout(io.StringIO()))
        fleet, proxy, redis_server = Fleet(plane), Proxy(plane, folder), RedisServer(folder / "redis")
        stack = Stack(proxy.kubeconfig, redis_server, folder)
        for undo in (fleet.wipe, proxy.close, redis_server.kill, stack.close):
            cleanup.callback(undo)
        yield fleet, proxy, redis_server, stack


def cpu_seconds(processes):
    """User and system time so far. Linux only."""
    fields = (Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2].split() for each in processes)
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")
