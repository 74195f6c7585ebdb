"""Runs the code in a checkout, be it a release or this one, as processes and by its public names alone."""

import os
import subprocess
import sys
import tomllib

from orchestrator import processes
from tests.support import forks
from tests.support.http import TOKEN, Http
from tests.support.tools import ROOT

CONTROLLERS = ("disruption", "framework", "jobflow", "workflow", "spread")
_INHERITED = ("PATH", "HOME", "XDG_CACHE_HOME", "TMPDIR")


class Checkout:
    def __init__(self, root, folder, kubeconfig, redis_url=None):
        self.root, self._folder, self._logs = root.resolve(), folder, {}
        http, flower, webhook = processes.free_ports(3)
        self.http = Http(f"http://127.0.0.1:{http}")
        settings = {"HOME": folder / "home", "CONTROLLERS": ",".join(CONTROLLERS), "INSTALLATION": "fixture"}
        settings |= {"HTTP_PORT": http, "FLOWER_PORT": flower, "WEBHOOK_PORT": webhook, "API_TOKEN": TOKEN}
        settings |= {"REDIS_URL": redis_url or ""}
        self._env = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **{f"ORCHESTRATOR_{name}": str(value) for name, value in settings.items()},
            "KUBECONFIG": str(kubeconfig),
            "LOGNAME": "patcher",
            "PYTHONPATH": str(self.root),
        }
        # Keeps a release's checkout unwritten, and shows afterwards which files its processes imported.
        self._bytecode = folder / "bytecode"
        if self.root != ROOT.resolve():
            self._env["PYTHONPYCACHEPREFIX"] = str(self._bytecode)
        scripts = tomllib.loads((root / "pyproject.toml").read_text())["project"]["scripts"]
        module, function = scripts["orchestrator"].split(":")
        self._program = ("-c", f"import {module} as entry; entry.{function}()")

    def cli(self, *arguments, stdin="", **env):
        """Returns what it printed. It must succeed."""
        return self.python(*self._program, *arguments, stdin=stdin, **env)

    def python(self, *arguments, stdin="", **env):
        command = [sys.executable, "-P", *map(str, arguments)]
        result = subprocess.run(command, env=self._env | env, input=stdin, capture_output=True, text=True, timeout=200)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def spawn(self, *arguments):
        return self._spawn(*self._program, *arguments)

    def spawn_celery_worker(self):
        """Celery looks for the app in its working directory before it looks in PYTHONPATH."""
        options = ("--workdir", self.root, "-A", "workers")
        return self._spawn("-m", "celery", *options, "worker", "--without-mingle", "--without-gossip")

    def close(self):
        # Gracefully, since `up` has children of its own to stop.
        processes.stop(self._logs)
        print("".join(log.read_text() for log in self._logs.values()))
        ours = self._bytecode.joinpath(*ROOT.resolve().parts[1:])
        assert not any((ours / each).exists() for each in ("orchestrator", "workers")), "it ran this checkout's code"
        theirs = self._bytecode.joinpath(*self.root.parts[1:], "orchestrator")
        assert theirs.exists() or self.root == ROOT.resolve(), f"it did not run the code in {self.root}"

    def _spawn(self, *arguments):
        log = self._folder / f"{len(self._logs)}.log"
        process = processes.spawn([sys.executable, "-P", *arguments], self._env, log)
        self._logs[process] = log
        return process


class ThisCheckout(Checkout):
    """The code under test, whose processes can be forks."""

    def __init__(self, folder, kubeconfig, redis_url=None):
        super().__init__(ROOT, folder, kubeconfig, redis_url)

    def cli(self, *arguments, stdin="", **env):
        result = forks.run(forks.CLI, arguments, self._env | env, stdin)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def spawn(self, *arguments):
        log = self._folder / f"{len(self._logs)}.log"
        process = forks.Fork(forks.CLI, arguments, self._env, log)
        self._logs[process] = log
        return process
