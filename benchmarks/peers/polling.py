"""The disruption controller with no wake-ups from watches, and a flat 1 s poll: `... polling watcher|worker`."""

import sys
from dataclasses import replace

from orchestrator.controllers.disruption import controller
from orchestrator.engine.backoff import Backoff
from workers.__main__ import main

if __name__ == "__main__":
    ours = controller.CONTROLLER
    controller.CONTROLLER = replace(
        ours,
        queue=replace(ours.queue, backoff=Backoff(first=1, cap=1)),
        watches=tuple(replace(watch, keys=lambda *_: []) for watch in ours.watches),
    )
    main(sys.argv[1])
