"""Runs a command's passes one at a time, so that a test can change the cluster between any two."""

import json

from orchestrator import Client
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.engine import metrics, store
from orchestrator.engine.term import Term
from orchestrator.kube.installation import Installation
from orchestrator.kube.passes import runner_for
from tests.support.waiting import eventually


def make_due(ledger, name):
    """Skips a key's countdown without counting as a wake-up. Returns its generation."""
    entry = json.loads(ledger.redis.hget(ledger.entries_key, name))
    ledger.redis.hset(ledger.entries_key, name, json.dumps(entry | {"due": 0}))
    return entry["generation"]


def lapse_lease(ledger, name):
    ledger.redis.zadd(store.key(ledger.queue.name, "schedule"), {name: 0})


def metric(redis, name, suffix="_total", **labels):
    fields = ((metrics.parse_field(field), value) for field, value in redis.hgetall(metrics.KEY).items())
    return sum(
        float(value) for (n, s, have), value in fields if (n, s) == (name, suffix) and labels.items() <= have.items()
    )


class Stepper:
    def __init__(self, fleet, proxy, redis_server):
        self.redis = redis_server.redis
        self.client = Client(redis_server.url)
        self._installation = Installation(proxy.api(), self.redis, "stepper")
        self.runner = runner_for(CONTROLLER, self._installation)
        self.ledger = self.runner.ledger
        self.rebuild()

    def rebuild(self):
        """What a watcher does at the start of its term, but for the mirror, so that every read is live."""
        term = Term(self.ledger)
        CONTROLLER.rebuild(self._installation.api, term)
        term.resume()

    def step(self, command_id):
        if not self.redis.hexists(self.ledger.entries_key, command_id):
            self.ledger.wake([command_id])
        return self.runner.run(command_id, make_due(self.ledger, command_id))

    def settle(self, command_id):
        """Runs passes for as long as each asks for the next at once. Returns the status."""
        for _ in range(20):
            message = self.step(command_id).message
            if message is None or message.countdown:
                return self.client.get(command_id)
        raise AssertionError(f"{command_id} never came to rest")

    def start(self, command_id="c", **fields):
        self.client.submit(id=command_id, **fields)
        return self.settle(command_id)

    def finish(self, command_id="c"):
        eventually(lambda: self.settle(command_id).phase.is_final)
        return self.client.get(command_id)

    def metric(self, name, suffix="_total", **labels):
        return metric(self.redis, f"orchestrator_{name}", suffix, **labels)

    def claims(self):
        return self.redis.hgetall(store.key("disruption", "claims"))
