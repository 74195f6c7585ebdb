"""A whole installation, and the ways in which the soak breaks it."""

import signal
import time
from contextlib import ExitStack, suppress
from copy import copy

from orchestrator import controllers, processes
from orchestrator.kube.client.errors import KubeError
from orchestrator.sdk.testing.waiting import eventually
from tests.faults.crashes import start_saboteur
from tests.support.servers.proxy import Proxy
from tests.support.servers.sentinels import PASSWORD, Sentinels
from tests.support.stack import Stack

SKEWS = (-300, 0, 300)


class SecondApiServer:
    """On the same etcd. The orchestrator uses this one, so that the witness outlives its restarts."""

    def __init__(self, plane):
        (port,) = processes.free_ports(1)
        first = plane._running["kube-apiserver"].args
        self._command = [f"--secure-port={port}" if "--secure-port" in str(each) else each for each in first]
        self._log = plane.folder / "second-api-server.log"
        self.kubeconfig = plane.folder / "second-kubeconfig"
        self.kubeconfig.write_text(plane.kubeconfig.read_text().replace(plane.api.host, f"https://127.0.0.1:{port}"))
        self.start()

    def start(self):
        self._process = processes.spawn(self._command, {}, self._log)

    def kill(self):
        self._process.kill()
        self._process.wait()


class Breakage:
    """Three workers whose clocks are minutes apart, two watchers, a webhook, and Redis under Sentinel."""

    def __init__(self, plane, folder, random):
        self._random, self._cleanup = random, ExitStack()
        self._api_server = SecondApiServer(plane)
        self._proxy, self._redis = Proxy(self._api_server, folder), Sentinels(folder / "redis")
        self.stack = stack = Stack(self._proxy.kubeconfig, self._redis, folder)
        for undo in (self._api_server.kill, self._proxy.close, self._redis.close, stack.close):
            self._cleanup.callback(undo)
        self._redis.set_patience(60_000)
        stack.env |= {"ORCHESTRATOR_CONTROLLERS": ",".join(controllers.NAMES), "ORCHESTRATOR_STARTUP_SECONDS": "600"}
        eventually(self._api_server_is_ready)
        self._workers = [self._worker(skew) for skew in SKEWS]
        self._watchers = [stack.spawn("watcher") for _ in range(2)]
        self._webhooks = stack.hook()
        stack.await_serving(len(SKEWS))
        # When Redis last lost writes and last failed over, and the revisions at which frozen workers went on.
        self.lost_writes_at, self.failed_over_at, self.thaws = 0.0, 0.0, []

    def faults(self):
        return [
            getattr(self, name)
            for name in sorted(vars(Breakage))
            if name.startswith(("worker_", "watcher_", "redis_", "api_"))
        ]

    def crashed(self):
        return [each.pid for each in (*self._workers, *self._watchers, *self._webhooks) if each.poll() is not None]

    def close(self):
        self._cleanup.close()

    def worker_frozen_then_killed(self, _):
        index = self._random.randrange(len(SKEWS))
        self._workers[index].send_signal(signal.SIGSTOP)
        self._pause(0.5, 2)
        self._kill(self._workers[index])
        self._workers[index] = self._worker(SKEWS[index])

    def worker_frozen_past_its_leases(self, witness):
        worker = self._random.choice(self._workers)
        worker.send_signal(signal.SIGSTOP)
        self._pause(11, 13)
        before = witness.latest()
        worker.send_signal(signal.SIGCONT)
        self._pause(1, 1)
        self.thaws.append(range(before, witness.latest() + 1))

    def watcher_killed(self, _):
        # The older has had the longest to win the elections.
        self._kill(self._watchers.pop(0))
        self._watchers.append(self.stack.spawn("watcher"))

    def redis_restarted(self, _):
        self._redis.kill(master := self._redis.master())
        self._pause(0.5, 2)
        self._redis.start(master, "--replicaof", "no", "one")
        self._redis.await_replica()

    def redis_paused(self, _):
        master = self._redis.processes[self._redis.master()]
        master.send_signal(signal.SIGSTOP)
        self._pause(1, 7)
        master.send_signal(signal.SIGCONT)

    def redis_emptied(self, _):
        self.lost_writes_at = float("inf")
        self._redis.node(self._redis.master()).flushall()
        self.lost_writes_at = time.monotonic()

    def redis_failed_over_without_its_last_writes(self, _):
        redis = self._redis
        self.lost_writes_at = self.failed_over_at = float("inf")
        old, new = redis.master(), redis.await_replica()
        redis.await_candidate(new)
        replica = redis.node(new)
        replica.config_set("masterauth", "wrong")
        replica.client_kill_filter(_type="master")
        self._pause(0.5, 2)
        redis.kill(old)
        replica.config_set("masterauth", PASSWORD)
        redis.set_patience(1000)
        eventually(lambda: redis.master() == new)
        self.lost_writes_at = self.failed_over_at = time.monotonic()
        redis.set_patience(60_000)
        redis.start(old, "--replicaof", "127.0.0.1", str(new))
        redis.await_replica()

    def api_server_restarted(self, _):
        self._api_server.kill()
        self._api_server.start()
        eventually(self._api_server_is_ready, timeout=120)

    def api_server_throttling(self, _):
        self._for_a_while({"status": 429, "retry_after": 1})

    def api_server_failing(self, _):
        self._for_a_while({"status": 500}, {"lose_answer": True})

    def _for_a_while(self, *behaviours):
        # The proxy's threads draw from a copy, so that the order of the faults depends on the seed alone.
        dice = copy(self._random)
        for behaviour in behaviours:
            self._proxy.on(".", applies=lambda: dice.random() < 0.3, **behaviour)
        self._pause(2, 4)
        self._proxy.heal()

    def _worker(self, skew):
        return start_saboteur(self.stack, CLOCK_SKEW=str(skew))

    def _kill(self, process):
        assert process.poll() is None, f"process {process.pid} had exited by itself"
        process.kill()
        process.wait()

    def _pause(self, least, most):
        time.sleep(self._random.uniform(least, most))

    def _api_server_is_ready(self):
        with suppress(KubeError):
            return self._proxy.api().open("GET", "/readyz").read() == b"ok"
