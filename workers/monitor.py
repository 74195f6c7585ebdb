"""Flower: read-only, and behind a login."""

import os
from pathlib import Path

from orchestrator import processes
from orchestrator.api.errors import InvalidInput
from orchestrator.engine import broker
from orchestrator.settings import Settings
from workers.patches import kombu_guard

LOGIN_VARIABLE = "FLOWER_BASIC_AUTH"
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def login_file(settings: Settings) -> Path:
    return settings.home / "flower-login"


def ensure_login(settings: Settings) -> None:
    if not os.environ.get(LOGIN_VARIABLE):
        try:
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.environ[LOGIN_VARIABLE] = processes.kept_secret(login_file(settings), "orchestrator:")
        except OSError as error:
            raise InvalidInput(f"set {LOGIN_VARIABLE} to user:password; {error.strerror}: {settings.home}") from None


def set_defaults(settings: Settings) -> None:
    """For `celery -A workers flower`. Left alone, it lets anyone on any interface stop the workers."""
    os.environ.setdefault("FLOWER_PORT", str(settings.flower_port))
    os.environ.setdefault("FLOWER_READ_ONLY", "true")
    if os.environ.setdefault("FLOWER_ADDRESS", settings.bind) not in _LOOPBACK and "FLOWER_AUTH" not in os.environ:
        ensure_login(settings)


def run(settings: Settings) -> None:
    ensure_login(settings)
    kombu_guard.install()
    options = [
        f"--address={settings.bind}",
        f"--port={settings.flower_port}",
        "--read_only",
        "--purge_offline_workers=60",
        "--logging=error",
        # Flower would otherwise run a flowerconfig.py that it finds in the working directory.
        f"--conf={os.devnull}",
    ]
    broker.celery_app(settings.find_redis_url()).start(["flower", *options])
