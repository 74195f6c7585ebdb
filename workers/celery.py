"""The Celery app that `celery -A workers worker` and `celery -A workers flower` load."""

import sys

from orchestrator.settings import Settings
from workers import logs, monitor
from workers.exits import exit_on_error
from workers.worker import build_app

with exit_on_error():
    _settings = Settings.load()
    logs.configure(_settings, "celery")
    app = build_app(_settings)
    if "flower" in sys.argv:
        monitor.set_defaults(_settings)
