"""ORCHESTRATOR_REDIS_URL=redis://... python examples/enqueue_celery.py NODE

Needs only `celery[redis]`. Nothing answers, and Celery can lose a message: the command counts as received once
`orchestrator get` finds it. Its id makes it safe to send again.
"""

import os
import sys

from celery import Celery

node = sys.argv[1]
command = {"id": f"replace-{node}", "candidates": [node], "launch": True}
Celery(broker=os.environ["ORCHESTRATOR_REDIS_URL"]).send_task("orchestrator.submit", [command], queue="disruption")
print(f"orchestrator wait {command['id']}")
