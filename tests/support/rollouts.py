"""Runs a rollout and its commands one pass at a time."""

from orchestrator.api.disruption.rollout import RolloutStatus
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from tests.support.fleet import moved_back
from tests.support.waiting import eventually


class Rollout:
    def __init__(self, fleet, stepper, name="r"):
        self.fleet, self.stepper, self.name = fleet, stepper, name

    def start(self, **spec):
        self.fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": self.name}, spec=spec))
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
        """Gives the rollout and its commands several turns. Returns each node's stage."""
        for _ in range(4):
            self.stepper.step(f"rollout/{self.name}")
            for command in self.stepper.client.list(only_open=True):
                self.stepper.settle(command.id)
        self.stepper.step(f"rollout/{self.name}")
        return self.stages

    def until(self, reached):
        eventually(lambda: self.advance() is not None and reached(self.status))
        return self.status

    def finish(self):
        return self.until(lambda status: "finishedAt" in status)["phase"]

    def age(self, **by):
        record = self.fleet.api.get(NODE_ROLLOUT, self.name)
        self.fleet.api.set_status(NODE_ROLLOUT, record, moved_back(record["status"], **by))
