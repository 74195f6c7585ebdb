"""How long the command line and the client take to start, beside importing three libraries of our stack."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.support.rig import verdict
from orchestrator import Client
from orchestrator.sdk.testing.redis_server import RedisServer
from tests.support.stack import BIN

RUNS = 21
PROGRAMS = {
    "import celery, pydantic, redis": [sys.executable, "-c", "import celery, pydantic, redis"],
    "orchestrator --help": [BIN / "orchestrator", "--help"],
    "orchestrator get": [BIN / "orchestrator", "get", "some"],
    "from orchestrator import Client": [sys.executable, "-c", "from orchestrator import Client"],
}


def milliseconds(command, url):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    began = time.monotonic()
    subprocess.run(command, env=env | {"ORCHESTRATOR_REDIS_URL": url}, check=True, capture_output=True)
    return (time.monotonic() - began) * 1000


def main():
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(Path(folder))
        Client(server.url).submit(id="some", candidates=["a"])
        runs = [[milliseconds(command, server.url) for command in PROGRAMS.values()] for _ in range(RUNS)]
        server.kill()
    (label, floor), *others = zip(PROGRAMS, map(median, zip(*runs, strict=True)), strict=True)
    print(f"{label}: {floor:.0f} ms")
    for label, took in others:
        verdict(label, f"{took:.0f} ms, {took / floor:.2f} times", took <= 1.5 * floor, "1.5")


if __name__ == "__main__":
    main()
