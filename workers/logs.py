"""One line per log entry, on standard error. Celery's and uvicorn's entries take the same form."""

import logging
import sys
from typing import Any

import structlog

from orchestrator.settings import Settings


def configure(settings: Settings, role: str) -> None:
    is_text = settings.log_format == "text" if settings.log_format else sys.stderr.isatty()
    processors: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        lambda _logger, _level, entry: {**entry, "role": role},
        # Rich's tracebacks print local variables, and with them passwords.
        structlog.processors.format_exc_info,
    ]
    renderer = (
        structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "role", "event"])
        if is_text
        else structlog.processors.JSONRenderer(default=str)
    )
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=processors))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
