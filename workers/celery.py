"""The Celery app that `celery -A workers worker` and `celery -A workers flower` load."""

import os

from orchestrator.settings import Settings
from workers import logs
from workers.exits import exit_on_error
from workers.worker import build_app

with exit_on_error():
    _settings = Settings.load()
    logs.configure(_settings, "celery")
    app = build_app(_settings)

# Left alone, Flower listens on every interface.
os.environ.setdefault("FLOWER_ADDRESS", _settings.bind)
os.environ.setdefault("FLOWER_PORT", str(_settings.flower_port))
