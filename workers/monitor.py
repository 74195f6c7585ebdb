"""Flower: read-only, and behind a login."""

import os
from pathlib import Path

from orchestrator import processes
from orchestrator.api.errors import InvalidInput
from orchestrator.engine import broker
from orchestrator.settings import Settings
from workers.patches import kombu_guard

LOGIN_VARIABLE = "FLOWER_BASIC_AUTH"


def login_file(settings: Settings) -> Path:
    return settings.home / "flower-login"


def run(settings: Settings) -> None:
    if not os.environ.get(LOGIN_VARIABLE):
        try:
            os.environ[LOGIN_VARIABLE] = processes.kept_secret(login_file(settings), "orchestrator:")
        except OSError as error:
            raise InvalidInput(f"set {LOGIN_VARIABLE} to user:password; {error.strerror}: {settings.home}") from None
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
