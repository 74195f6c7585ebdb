"""The product's real processes, started through its command line."""

import os
import sys
from pathlib import Path

from orchestrator import Client, Unavailable, UnknownCommand, controllers, processes
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.engine import epoch, presence, wakeups
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.sdk.testing.waiting import eventually
from tests.support import forks

BIN = Path(sys.executable).parent


def cli(*arguments, env=None, stdin=""):
    return forks.run(forks.CLI, arguments, os.environ | (env or {}), stdin)


class Stack:
    def __init__(self, kubeconfig, redis_server, folder):
        self.env = {"KUBECONFIG": str(kubeconfig), "ORCHESTRATOR_REDIS_URL": redis_server.url}
        self.redis = redis_server.redis
        self.client = Client(redis_server.url)
        self.work_queue = WorkQueue(self.redis, CONTROLLER.queue)
        self.workers = []
        self._redis_server, self._folder = redis_server, folder
        self._logs = {}

    def serve(self, names, workers=2, **env):
        self.env |= {"ORCHESTRATOR_CONTROLLERS": names, **env}
        self.watcher = self.spawn("watcher")
        self.workers = [self.spawn("worker") for _ in range(workers)]
        self.await_serving(workers)

    def await_serving(self, workers):
        for each in controllers.load(self.env["ORCHESTRATOR_CONTROLLERS"]):
            eventually(lambda each=each: all(epoch.sync_state(WorkQueue(self.redis, each.queue))))
            eventually(lambda each=each: presence.live_workers(self.redis, each.name) == workers)

    def hook(self, count=1, **env):
        """Webhook processes on one port. Returns once the API server calls them."""
        self.env.setdefault("ORCHESTRATOR_WEBHOOK_PORT", str(processes.free_ports(1)[0]))
        started = [self.spawn("webhook", env=env) for _ in range(count)]
        eventually(lambda: presence.live_workers(self.redis, "spread-webhook") == count)
        return started

    def start(self, workers=2):
        self.serve("disruption", workers)

    def spawn(self, *arguments, env=None, module=forks.CLI, program=None):
        """A fork that runs the module, unless an installed program is named."""
        log, env = self._folder / f"{len(self._logs)}.log", os.environ | self.env | (env or {})
        if program:
            process = processes.spawn([BIN / program, *arguments], env, log)
        else:
            process = forks.Fork(module, arguments, env, log)
        self._logs[process] = log
        return process

    def processes(self):
        return [*self._logs, self._redis_server.process]

    def log(self, process=None):
        return "".join(log.read_text() for owner, log in self._logs.items() if process in (None, owner))

    def whole_lines(self):
        """The log, without a line that is just being written."""
        return "".join(log.read_text().rpartition("\n")[0] + "\n" for log in self._logs.values())

    def wake(self, keys):
        wakeups.publish(self.work_queue, self.work_queue.wake(list(keys))[1])

    def await_synced(self):
        eventually(lambda: all(epoch.sync_state(self.work_queue)))

    def cli(self, *arguments, env=None, stdin=""):
        return cli(*arguments, env=self.env | (env or {}), stdin=stdin)

    def until(self, command_id, reached, timeout=60):
        def check():
            try:
                status = self.client.get(command_id)
            except (UnknownCommand, Unavailable):
                return None
            return status if reached(status) else None

        return eventually(check, timeout)

    def waiting(self, command_id, **fields):
        """Submits a command, and returns once it has looked at its replacements."""
        self.client.submit(id=command_id, **fields)
        return self.until(command_id, lambda status: status.message.startswith("replacement"))

    def finished(self, command_id, timeout=60):
        return self.until(command_id, lambda status: status.phase.is_final, timeout)

    def close(self):
        processes.stop(self._logs, grace=0)
        self.client.close()
        print(self.log())


class MeasuredStack(Stack):
    """Its processes are no forks, so that they take the time and the memory that a user's would."""

    def spawn(self, *arguments, env=None, program=None):
        return super().spawn(*arguments, env=env, program=program or "orchestrator")
