"""Flower, as `orchestrator up` runs it: read-only, and behind a login."""

import os
import secrets
from pathlib import Path

from orchestrator import processes
from orchestrator.engine import broker
from orchestrator.settings import Settings
from workers import kombu_guard

LOGIN_VARIABLE = "FLOWER_BASIC_AUTH"


def login_file(settings: Settings) -> Path:
    """Holds `user:password`, made on first use."""
    path = settings.home / "flower-login"
    if not path.exists():
        processes.write_private(path, f"orchestrator:{secrets.token_urlsafe(18)}\n")
    return path


def run(settings: Settings) -> None:
    if not os.environ.get(LOGIN_VARIABLE):
        os.environ[LOGIN_VARIABLE] = login_file(settings).read_text().strip()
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
