"""Runs one role, with its settings taken from the environment."""

import gc
import sys
from importlib import import_module

from workers.exits import exit_on_error

_ROLES = {
    "up": "supervisor",
    "worker": "worker",
    "watcher": "watcher",
    "serve": "server",
    "webhook": "webhook",
    "flower": "monitor",
}


def main(role: str) -> None:
    # Passes make many objects and few cycles, so Python's default has the collector look far too often.
    gc.set_threshold(10_000)
    try:
        # Imported here so that an early Ctrl-C, too, ends without a traceback.
        from orchestrator.settings import Settings
        from workers import logs

        with exit_on_error():
            settings = Settings.load()
            logs.configure(settings, role)
            import_module(f"workers.{_ROLES[role]}").run(settings)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in _ROLES:
        sys.exit(f"usage: python -m workers {'|'.join(_ROLES)}")
    main(sys.argv[1])
