from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.controllers.workflow.conditions import is_finished
from orchestrator.controllers.workflow.controller import CONTROLLER
from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.watches import key_of
from orchestrator.kube.objects.meta import condition, is_deleting, name_of, timestamp, version_of
from tests.support.manifests.workflows import workflow
from tests.support.stepper import Passes


class Tree:
    """Passes of the workflow controller, with the test in the place of Chaos Mesh's other controllers."""

    def __init__(self, space, proxy, redis_server):
        self.space = space
        self.passes = Passes(CONTROLLER, proxy, redis_server)
        space.also_wipe(WORKFLOW_NODE)

    def start(self, *templates, rest=True, **metadata):
        made = self.space.create(WORKFLOW, workflow(*templates, **metadata))
        if rest:
            self.rest()
        return made

    def step(self, obj):
        kind = WORKFLOW_NODE if obj["kind"] == WORKFLOW_NODE.name else WORKFLOW
        return self.passes.step(key_of(kind, self.space.name, name_of(obj))).outcome

    def rest(self):
        """Runs every key, until a whole round changes nothing."""
        before = None
        for _ in range(60):
            everything = [*self.space.items(WORKFLOW), *self.space.items(WORKFLOW_NODE)]
            if before == (before := list(map(version_of, everything))):
                return
            for obj in everything:
                self.step(obj)
        raise AssertionError("never came to rest")

    def nodes(self, template=None):
        found = [node for node in self.space.items(WORKFLOW_NODE) if template in (None, node["spec"]["templateName"])]
        return [node for node in found if not is_deleting(node)]

    def node(self, template):
        (only,) = self.nodes(template)
        return only

    def templates(self):
        return sorted(node["spec"]["templateName"] for node in self.nodes())

    def running(self):
        return sorted(node["spec"]["templateName"] for node in self.nodes() if not is_finished(node))

    def made(self, node_type="PodChaos"):
        return [obj for obj in self.space.items(MADE[node_type]) if not is_deleting(obj)]

    def expire(self, node, rest=True):
        past = timestamp(datetime.now(UTC) - timedelta(seconds=1))
        self.space.patch(
            WORKFLOW_NODE, name_of(self.node(node) if isinstance(node, str) else node), {"spec": {"deadline": past}}
        )
        if rest:
            self.rest()

    def report(self, node_type, at=None, **holding):
        """Sets conditions on the one object of a kind."""
        (obj,) = self.made(node_type)
        times = dict.fromkeys(("lastProbeTime", "lastTransitionTime"), at or timestamp(datetime.now(UTC)))
        conditions = [{"type": name, "status": str(value), "reason": "", **times} for name, value in holding.items()]
        status = {"conditions": conditions, "experiment": {}}
        self.space.patch(
            MADE[node_type], name_of(obj), {"status": status}, "status" * (node_type == "StatusCheck") or None
        )

    def holding(self, template):
        """The reasons of a node's true conditions."""
        conditions = self.node(template)["status"]["conditions"]
        return {each["type"]: each["reason"] for each in conditions if each["status"] == "True"}

    def ending(self, name="wf"):
        """None while the workflow runs."""
        accomplished = condition(self.space.get(WORKFLOW, name), "Accomplished")
        return accomplished["reason"] if accomplished["status"] == "True" else None


@pytest.fixture
def tree(space, proxy, redis_server, monkeypatch, long_leases):
    monkeypatch.setattr("orchestrator.runtime.tombstones.PATIENCE", timedelta(0))  # no watcher runs
    return Tree(space, proxy, redis_server)
