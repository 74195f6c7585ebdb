"""Starting child processes that do not outlive their parent."""

import ctypes
import fcntl
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from orchestrator.api.errors import InvalidInput, Refused

Process = subprocess.Popen[bytes]

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)
# Linux sends the death signal when the *thread* that forked ends, so one lasting thread does all forking.
_spawner = ThreadPoolExecutor(1, "spawner")


def _die_with_parent() -> None:
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def spawn(command: Sequence[str | Path], env: Mapping[str, str] | None = None, log: Path | None = None) -> Process:
    """The child has its own session, so that Ctrl-C reaches only the parent, which stops things in order."""
    with ExitStack() as stack:
        output = stack.enter_context(log.open("ab")) if log else None
        return _spawner.submit(
            lambda: subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )
        ).result()


def stop(processes: Iterable[Process], grace: float = 10) -> None:
    """Asks them all to end, and kills those still running after the grace."""
    processes = list(processes)
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + grace
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def role_command(role: str) -> list[str]:
    # -P keeps a `workers` folder in the user's working directory from shadowing ours.
    return [sys.executable, "-P", "-m", "workers", role]


_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_on_stop() -> None:
    """Makes SIGTERM and a closed terminal raise KeyboardInterrupt, as Ctrl-C does."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)


def stop_requested() -> threading.Event:
    """An event that Ctrl-C, SIGTERM or a closed terminal sets."""
    event = threading.Event()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: event.set())
    return event


@contextmanager
def exclusive(folder: Path, what: str) -> Iterator[None]:
    """Makes a private folder and holds it against other processes."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise InvalidInput(f"cannot use {folder}: {error.strerror}; set ORCHESTRATOR_HOME") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"{what} is already running in {folder}; stop it, or set ORCHESTRATOR_HOME") from None
        yield


def free_ports(count: int) -> list[int]:
    return [_reserve_port() for _ in range(count)]


def _reserve_port() -> int:
    """Leaves it in TIME_WAIT. For a minute the kernel then gives it only to a server that asks for it by number."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def write_private(path: Path, text: str) -> Path:
    """Writes a file that only its owner can read, and that no reader sees half written."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_text(text)
    return draft.replace(path)


def kept_secret(path: Path, prefix: str = "") -> str:
    """A random one, made on first use."""
    if not path.exists():
        write_private(path, f"{prefix}{secrets.token_urlsafe(24)}\n")
    return path.read_text().strip()
