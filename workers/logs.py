"""One line per log entry, on standard error."""

import sys

import structlog

from orchestrator.settings import Settings


def configure(settings: Settings, role: str) -> None:
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            lambda _logger, _level, entry: {**entry, "role": role},
            # Rich's tracebacks print local variables, and with them passwords.
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "role", "event"]),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
