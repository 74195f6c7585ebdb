"""A committed command may turn back, and the checker must allow no more than that."""

import json

from tests.faults import checker
from tests.faults.witness import Revision

_READY = {"conditions": [{"type": each, "status": "True"} for each in ("Ready", "Initialized")]}
_EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}


class Committed:
    """The history of a command that replaces `old` by `new`, whose one pod has a successor there."""

    def __init__(self):
        self._history, self._now = [], {}
        self._machine("old")
        self.pod("first", "old", "web")
        self.write("Disruption", "c", spec={"candidates": ["old"], "launch": True}, status={"phase": "Waiting"})
        self._machine("new", annotations={checker.MARKER: json.dumps({"command": "c"})})
        self.write("NodeClaim", "new-claim", {"annotations": {}})
        self.enter("Terminating")
        self.pod("successor", "new", "web")

    def _machine(self, node, **metadata):
        self.write("NodeClaim", f"{node}-claim", metadata, spec={}, status=_READY | {"nodeName": node})
        self.write("Node", node, {"ownerReferences": [{"uid": f"{node}-claim"}]}, spec={}, status=_READY)

    def write(self, kind, name, metadata=None, deleted=False, **fields):
        old = self._now.get(name, {"metadata": {"name": name, "uid": name}})
        self._now[name] = old | fields | {"metadata": old["metadata"] | (metadata or {})}
        self._history.append(Revision(len(self._history), kind, self._now[name], deleted))

    def pod(self, name, node, workload):
        owner = {"kind": "StatefulSet", "uid": workload, "controller": True}
        self.write("Pod", name, {"ownerReferences": [owner]}, spec={"nodeName": node})

    def evict(self, pod):
        self.write("Pod", pod, status=_EVICTED, deleted=True)

    def end_machine(self, node):
        self.write("NodeClaim", f"{node}-claim", deleted=True)
        self.write("Node", node, deleted=True)

    def enter(self, phase):
        self.write("Disruption", "c", status={"phase": phase, "finishedAt": "then"})

    def rules_on(self, ending):
        self.enter(ending)
        return {each.partition(":")[0] for each in checker.violations(self._history)}


def test_command_may_evict_its_successor_and_remove_its_empty_replacement():
    for ending in ("Failed", "Cancelled"):
        story = Committed()
        story.evict("successor")
        story.end_machine("new")

        assert story.rules_on(ending) == set()


def test_command_may_not_evict_other_pods_from_a_node_that_stays():
    story = Committed()
    story.pod("bystander", "new", "other")
    story.evict("bystander")

    assert story.rules_on("Failed") == {"evicted"}


def test_replacement_goes_only_when_it_is_empty_and_then_it_must():
    occupied, empty = Committed(), Committed()
    occupied.end_machine("new")
    empty.evict("successor")

    assert (occupied.rules_on("Failed"), empty.rules_on("Failed")) == ({"deleted"}, {"idle"})


def test_there_is_no_way_back_once_the_machine_has_ended():
    story = Committed()
    story.evict("successor")
    story.end_machine("old")
    story.end_machine("new")

    assert story.rules_on("Cancelled") == {"phases", "deleted"}


def test_there_is_no_way_on_once_the_replacement_has_gone():
    story = Committed()
    story.evict("successor")
    story.end_machine("new")
    story.end_machine("old")

    assert story.rules_on("Succeeded") == {"deleted"}
