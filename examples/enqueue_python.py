"""python examples/enqueue_python.py NODE

Needs this package, and ORCHESTRATOR_REDIS_URL or a running `orchestrator up`.
"""

import sys

from orchestrator import Client, Phase

node = sys.argv[1]
with Client() as client:
    # With an id, running this again returns the same command and does not replace a second node.
    command = client.submit(id=f"replace-{node}", candidates=[node], launch=True)
    for status in client.follow(command.id):
        print(status.phase, status.message)
sys.exit(status.phase is not Phase.SUCCEEDED)
