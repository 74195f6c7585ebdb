"""Real processes that skip their imports, which take most of the time that a process needs to start.

Each is forked from a server that has imported the package once. The tests of `up`, the demo, the tutorial and the
limits on input start the installed program instead, and so would notice a missing import.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import wait
from pathlib import Path

from tests.support.tools import ROOT

CLI = "orchestrator.cli.__main__"
# Importing `workers.celery` builds an app from the settings.
_NOT_PRELOADED = ("__main__", "workers.celery", "orchestrator.sandbox.providers", "orchestrator.sdk.testing")
# What the package or its libraries import only once they run.
_LATE_IMPORTS = [
    *("celery.app.amqp", "celery.app.control", "celery.app.events", "celery.app.log", "celery.apps.worker"),
    *("celery.bin.celery", "celery.concurrency.thread", "celery.worker.components", "celery.worker.consumer"),
    *("kombu.transport.redis", "uvicorn.protocols.http.h11_impl"),
    # A fork runs the top of the script that its parent was started by.
    "pytest",
]


def _own_modules():
    files = (path for package in ("orchestrator", "workers") for path in (ROOT / package).rglob("*.py"))
    names = (".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in files)
    return sorted(name for name in names if not any(part in name for part in _NOT_PRELOADED))


_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([*_own_modules(), *_LATE_IMPORTS])
# An exit code can be read only once, and starting a process reads those of all the others.
_lock = threading.Lock()


class Fork:
    """Runs `python -m MODULE ARGUMENTS`, and is used like a `subprocess.Popen`."""

    def __init__(self, module, arguments, env, stdout, stderr=None, stdin=os.devnull, cwd="."):
        self.args = [module, *map(str, arguments)]
        streams = (stdin, stdout, stderr or stdout)
        for path in streams[1:]:
            path.touch()
        env = {name: str(value) for name, value in env.items()}
        self._process = _context.Process(target=_become, args=[self.args, env, streams, cwd], daemon=True)
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            try:
                os.kill(self.pid, number)
            except ProcessLookupError:
                self.wait()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(module, arguments, env, stdin=""):
    """Like `subprocess.run`, with the output captured as text. `stdin` is a text, or the path of a terminal."""
    with tempfile.TemporaryDirectory() as folder:
        given, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        if isinstance(stdin, Path):
            given = stdin
        else:
            given.write_text(stdin)
        fork = Fork(module, arguments, env, stdout, stderr, given)
        try:
            return subprocess.CompletedProcess(fork.args, fork.wait(200), stdout.read_text(), stderr.read_text())
        finally:
            fork.kill()


def _become(arguments, env, streams, cwd):
    # A collection would write to every page that is shared with the server.
    gc.freeze()
    os.setsid()
    threading.Thread(target=_die_with_the_tests, daemon=True).start()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin = os.fdopen(0)
    # The command line becomes a worker by running `python -m workers worker` in its own place.
    os.execv = lambda _, command: _run_module(command[command.index("-m") + 1 :])
    _run_module(arguments)


def _run_module(arguments):
    sys.argv = list(arguments)
    runpy.run_module(arguments[0], run_name="__main__")
    sys.exit(0)


def _die_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)
