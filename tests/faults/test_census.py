"""The count of machines must notice each way to leak or end one, and allow only what is promised."""

import pytest

from orchestrator.sandbox.providers.base import GROUP_LABEL
from tests.faults import census
from tests.faults.witness import Revision

HOOK = "pre-drain.delete.hook.machine.cluster.x-k8s.io/"


class Replacing:
    """The history of a group of `old` and `other`, each with a pod, to which a command has added `new`."""

    def __init__(self, provider="aws-asg", **spec):
        self._history, self._now = [], {}
        self.count = census.Count("g", provider, wanted=2, size=0, running=set(), theirs={"old", "other"})
        for node in ("old", "other"):
            self.start(node)
            self.pod(f"on-{node}", node)
        self.write("Disruption", "c", spec={"candidates": ["old"], "launch": True} | spec, status={"phase": "Waiting"})
        self.start("new")

    def write(self, kind, name, metadata=None, deleted=False, **fields):
        old = self._now.get((kind, name), {"metadata": {"name": name, "uid": name}})
        self._now[kind, name] = old | fields | {"metadata": old["metadata"] | (metadata or {})}
        self._history.append(Revision(len(self._history) + 1, kind, self._now[kind, name], deleted))

    def start(self, node):
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        self.write("Node", node, {"labels": {GROUP_LABEL: "g"}}, spec={"providerID": node}, status=status)
        self.count.running.add(node)
        self.count.size += 1

    def end(self, node):
        self.write("Node", node, deleted=True)
        self.count.running.remove(node)
        self.count.size -= 1

    def pod(self, name, node):
        owner = {"kind": "ReplicaSet", "name": "web-5d8f", "controller": True}
        self.write("Pod", name, {"ownerReferences": [owner]}, spec={"nodeName": node})

    def evict(self, node):
        self.write("Pod", f"on-{node}", deleted=True)

    def commit(self):
        self.write("Disruption", "c", status={"phase": "Terminating"})
        return self

    def rules_on(self, ending, message="", **new):
        old = {"role": "candidate", "name": "old", "providerId": "old", "state": "Gone"}
        new = {"role": "replacement", "name": "r", "replaces": "old", "providerId": "new", "state": "Ready"} | new
        status = {"phase": ending, "finishedAt": "then", "message": message, "nodes": [old, new]}
        self.write("Disruption", "c", status=status)
        return {each.partition(":")[0] for each in census.violations(self._history, [self.count])}


def test_emptied_candidate_or_unused_replacement_may_be_ended():
    success, failure = Replacing().commit(), Replacing().commit()
    success.evict("old")
    success.end("old")
    failure.end("new")

    assert (success.rules_on("Succeeded"), failure.rules_on("Failed")) == (set(), set())


def test_empty_machine_that_stays_is_a_leak_whatever_the_status_says():
    said = {"state": "Kept", "neededBy": ["Deployment default/web"], "message": "new stays for Deployment default/web"}

    assert Replacing().commit().rules_on("Failed") == Replacing().commit().rules_on("Failed", **said) == {"leak"}


@pytest.mark.parametrize(
    ("needed_by", "message", "rules"),
    [
        (["Deployment default/web"], "new stays for Deployment default/web", set()),
        (["Deployment default/web"], "new stays", {"leak"}),
        (["Deployment default/web"], "a machine stays for Deployment default/web", {"leak"}),
        (["Deployment default/db"], "new stays for Deployment default/db", {"leak"}),
        ([], "new stays for Deployment default/web", {"leak"}),
    ],
)
def test_extra_machine_must_be_named_with_a_workload_that_is_on_it(needed_by, message, rules):
    story = Replacing().commit()
    story.pod("tenant", "new")

    assert story.rules_on("Failed", message, state="Kept", neededBy=needed_by) == rules


def test_size_that_is_still_raised_or_was_lowered_twice_is_noticed():
    raised, lowered = Replacing(), Replacing().commit()
    raised.end("new")
    raised.count.size += 1
    lowered.evict("old")
    lowered.end("old")
    lowered.end("new")

    assert raised.rules_on("Failed") == lowered.rules_on("Succeeded") == {"leak"}


def test_machine_whose_node_alone_is_deleted_is_a_leak():
    story = Replacing()
    story.write("Node", "new", deleted=True)
    story.count.wanted += 1

    assert story.rules_on("Failed") == {"leak"}


@pytest.mark.parametrize("victim", ["old", "other"])
def test_before_the_commit_no_machine_of_the_group_s_own_may_end_even_if_it_is_empty(victim):
    story = Replacing()
    story.evict(victim)
    story.end(victim)

    assert story.rules_on("Failed") == {"bystander"}


@pytest.mark.parametrize("victim", ["old", "other", "new"])
def test_no_machine_may_end_under_a_pod_unless_the_test_ended_it(victim):
    story = Replacing().commit()
    story.pod("tenant", "new")
    story.end(victim)

    assert story.rules_on("Failed") == {"occupied"}
    story.count.lost.add(victim)
    assert story.rules_on("Failed") == set()


@pytest.mark.parametrize(("hook", "rules"), [(None, {"occupied"}), ("orchestrator", set()), ("storage", set())])
def test_provider_s_own_drain_does_not_count_as_ours(hook, rules):
    story = Replacing("cluster-api").commit()
    deleting = {"deletionTimestamp": "now", "annotations": {HOOK + hook: ""} if hook else {}}
    story.write("Machine", "m", deleting, spec={"providerID": "old"})
    story.evict("old")
    story.end("old")

    assert story.rules_on("Succeeded") == rules


def test_old_machine_may_go_first_if_it_is_dead_or_the_caller_said_so():
    dead, asked = Replacing().commit(), Replacing(terminateFirst=True).commit()
    dead.write("Node", "old", status={})
    for story in (dead, asked):
        story.end("old")

        assert story.rules_on("Succeeded") == set()


def test_replacement_is_the_group_s_own_once_its_command_has_succeeded():
    story = Replacing().commit()
    story.evict("old")
    story.end("old")
    story.rules_on("Succeeded")

    story.end("new")
    story.start("refill")

    assert story.rules_on("Succeeded") == {"bystander"}
