"""Replaces the nodes of a pool through the HTTP API: python rollout_python.py URL POOL

The token is read from ORCHESTRATOR_API_TOKEN, and needs the rights read and submit.
"""

import sys

from orchestrator import Client

url, pool = sys.argv[1:]
with Client(url) as client:
    rollout = client.rollouts.start(node_pool=pool, max_parallel=2)
    rollout = client.rollouts.wait(rollout.name)
print(rollout.phase, rollout.message)
sys.exit(rollout.phase != "Succeeded")
