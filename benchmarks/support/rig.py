"""What the benchmarks share: a cluster, an installation on it, and ways to measure processes."""

import io
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from statistics import median

from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.kube.client.watch import ListWatch
from orchestrator.kube.install import crds, priority_classes
from orchestrator.kube.objects.kinds import LEASE
from orchestrator.kube.objects.meta import name_of
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sdk.testing.redis_server import RedisServer
from tests.support.fleet import Fleet
from tests.support.servers.proxy import Proxy
from tests.support.stack import MeasuredStack
from tests.support.watching import start_watches

ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))


@contextmanager
def bare_cluster(definitions):
    """The sandbox's etcd and API server, without the controllers and simulators that would compete for the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        plane = ControlPlane(Path(folder))
        try:
            plane.start_api_server()
            crds.install(plane.api, definitions)
            yield plane
        finally:
            plane.stop()


@contextmanager
def installation(plane, proxied=False):
    """A new Redis with an AOF, and the means to start processes on it, whose logs are shown only on failure."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cleanup.callback(plane.api.request, "DELETE", LEASE.path(namespace="kube-system"))
        proxy, redis_server = Proxy(plane, folder), RedisServer(folder / "redis")
        stack = MeasuredStack(proxy.kubeconfig if proxied else plane.kubeconfig, redis_server, folder)
        cleanup.callback(proxy.close)
        cleanup.callback(redis_server.kill)

        @cleanup.push
        def close(error, *_):
            with redirect_stdout(sys.stderr if error else io.StringIO()):
                stack.close()

        yield proxy, redis_server, stack


@contextmanager
def rig(plane):
    """An installation behind a recording proxy, on a sandbox that is emptied afterwards."""
    crds.install(plane.api, CONTROLLER.crds())
    priority_classes.install(plane.api, CONTROLLER.priority_classes())
    fleet = Fleet(plane)
    fleet.lift_default_budgets()
    try:
        with installation(plane, proxied=True) as parts:
            yield fleet, *parts
    finally:
        fleet.wipe()


def start_module(stack, module, *arguments, env=None):
    return stack.spawn("-m", module, *arguments, program=Path(sys.executable).name, env=env)


class Observer:
    """Notes when a watch first shows each object of a kind in some state."""

    def __init__(self, api, kind, is_reached):
        self.times, self._is_reached = {}, is_reached
        self._watch = ListWatch(api, kind, self)
        start_watches(self._watch)

    def replace(self, pages):
        self.apply([(obj, False) for page in pages for obj in page["items"]], "")

    def apply(self, changes, _):
        now = time.monotonic()
        for obj, is_deleted in changes:
            if self._is_reached(obj, is_deleted):
                self.times.setdefault(name_of(obj), now)

    def fall_behind(self):
        pass

    def close(self):
        self._watch.stop()


@contextmanager
def frozen(processes):
    for each in processes:
        each.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for each in processes:
            each.send_signal(signal.SIGCONT)


def cpu_seconds(processes):
    """User and system time so far, with that of children that have ended, such as Redis's AOF rewrites. Linux only."""
    fields = (Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2].split() for each in processes)
    return sum(sum(map(int, each[11:15])) for each in fields) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def spread(figures, digits=1):
    """The median, and the lowest to the highest."""
    return f"{median(figures):.{digits}f} ({min(figures):.{digits}f} to {max(figures):.{digits}f})"


def verdict(measure, figure, is_met, target):
    print(f"{measure}: {figure} (target: {target}) {'met' if is_met else 'MISSED'}", flush=True)
