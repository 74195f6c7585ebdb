"""The Celery app that `celery -A workers worker` and `celery -A workers flower` load."""

import os
import sys

from orchestrator.api.errors import OrchestratorError
from orchestrator.settings import Settings
from workers import logs
from workers.worker import build_app

try:
    _settings = Settings.load()
    logs.configure(_settings, "celery")
    app = build_app(_settings)
except OrchestratorError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)

# Left alone, Flower listens on every interface.
os.environ.setdefault("FLOWER_ADDRESS", _settings.bind)
os.environ.setdefault("FLOWER_PORT", str(_settings.flower_port))
