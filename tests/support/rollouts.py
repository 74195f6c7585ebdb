"""Runs a rollout and its commands one pass at a time."""

from orchestrator.api.disruption.rollout import RolloutStatus
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.engine.outcomes import Retry


class Rollout:
    def __init__(self, fleet, stepper, name="r"):
        self.fleet, self.stepper, self.name = fleet, stepper, name

    def create(self, **spec):
        self.fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": self.name}, spec=spec))

    def start(self, **spec):
        self.create(**spec)
        return self.advance()

    def change(self, **spec):
        self.fleet.patch(NODE_ROLLOUT, self.name, {"spec": spec})

    @property
    def status(self):
        status = self.fleet.api.get(NODE_ROLLOUT, self.name).get("status")
        return RolloutStatus.parse(status).document() if status else {"nodes": []}

    @property
    def stages(self):
        return {node["name"]: node["stage"] for node in self.status["nodes"]}

    def advance(self):
        """Gives the rollout and its commands several turns, unless they come to rest. Returns each node's stage."""
        stepper, key = self.stepper, f"rollout/{self.name}"
        for _ in range(4):
            before, commands = stepper.writes(), stepper.client.list(only_open=True)
            result = stepper.step(key)
            is_busy = isinstance(result.outcome, Retry) or (result.message and not result.message.countdown)
            settled = [stepper.settle(each.id) for each in stepper.client.list(only_open=True)]
            if (before, commands) == (stepper.writes(), settled) and not is_busy:
                return self.stages
        stepper.step(key)
        return self.stages

    def until(self, reached):
        self.stepper.repeat(lambda: self.advance() is not None and reached(self.status))
        return self.status

    def finish(self):
        return self.until(lambda status: "finishedAt" in status)["phase"]
