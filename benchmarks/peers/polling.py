"""The disruption controller with no wake-ups from watches, and a flat 1 s poll: `... polling watcher|worker`."""

import sys
from dataclasses import replace

from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.engine.backoff import Backoff
from workers.__main__ import main

if __name__ == "__main__":
    silent = [replace(watch, keys=lambda *_: []) for watch in CONTROLLER.watches]
    type(CONTROLLER).watches = property(lambda _: silent)
    CONTROLLER.backoff = Backoff(first=1, cap=1)
    main(sys.argv[1])
