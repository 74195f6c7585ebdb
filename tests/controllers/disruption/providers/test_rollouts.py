"""Rollouts on each provider, with real workers, from the command line."""

from contextlib import ExitStack

import pytest

from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.sandbox.providers import sites
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import LARGE, NAME
from tests.controllers.disruption.rollout.test_gates import approve
from tests.controllers.disruption.rollout.test_holds import ALWAYS, closed_window


@pytest.mark.thorough
@pytest.mark.timeout(900)
def test_twenty_nodes_are_each_replaced_once(source, site, fleet, stack):
    site.add_group(NAME, 20)
    fleet.workload("web", 20, needs=LARGE)
    fleet.pdb("web", maxUnavailable=5)
    before = set(site.machines(NAME))
    stack.start()
    naming = [f"--provider={source[0]}"] * (source[0] in ("autoscaler", "webhook"))

    assert (
        stack.cli("rollout", "start", "--name=r", f"--selector={GROUP_LABEL}", "--max-parallel=5", *naming).returncode
        == 0
    )

    status = eventually(lambda: "finishedAt" in (found := fleet.api.get(NODE_ROLLOUT, "r")["status"]) and found, 800)
    assert (status["phase"], status["progress"]) == ("Succeeded", "20/20"), status["message"]
    eventually(lambda: (len(site.machines(NAME)), site.size(NAME)) == (20, 20))
    assert (before & set(site.machines(NAME)), site.launched(NAME)) == (set(), 40)
    assert None not in fleet.homes("web")


@pytest.mark.thorough
def test_one_rollout_spans_providers_and_doctor_names_each(plane, fleet, stack):
    fleet.nodes("karpenters", labels={GROUP_LABEL: "pool"})
    with ExitStack() as cleanup:
        others = {name: cleanup.enter_context(sites.running(plane, name)) for name in ("cluster-api", "aws-asg")}
        for name, site in others.items():
            site.add_group(name, 1)
            stack.env |= site.env
        fleet.plain("plain")
        stack.start(workers=1)

        findings = [" ".join(line.split()) for line in stack.cli("doctor").stdout.splitlines() if " provider " in line]
        assert [each.partition(" for ")[0] for each in findings] == [
            *(f"ok disruption provider {name}" for name in ("aws-asg", "cluster-api", "karpenter")),
            "warn disruption provider none",
        ]
        result = stack.cli("rollout", "start", f"--selector={GROUP_LABEL}", "--max-parallel=3", "--wait")

        assert result.returncode == 0, result.stdout + result.stderr
        assert sorted(each.nodes[0].provider for each in stack.client.list()) == ["aws-asg", "cluster-api", "karpenter"]
        assert [(site.size(name), site.launched(name)) for name, site in others.items()] == [(1, 2), (1, 2)]


@pytest.mark.providers("karpenter", "cluster-api", "aws-asg", "webhook")
@pytest.mark.quick_on("aws-asg")
@pytest.mark.parametrize("by", ["itself", "another"])
def test_replacement_that_was_kept_is_taken_over_by_the_next_try_of_any_rollout(group, fleet, stepper, rollout, by):
    group.start()
    fleet.gate("dba", "beforeCommit", approval={"allowRequester": True})
    spec = {"nodes": [group.old], "command": group.naming}
    rollout.start(**spec, gates=["dba"], window=ALWAYS)
    command = rollout.until(lambda status: "approve" in status.get("remedy", ""))["nodes"][0]["command"]
    (kept,) = (each.node for each in stepper.client.get(command).with_role("replacement"))
    fleet.pod("squatter", kept)

    if by == "itself":
        rollout.change(window=closed_window())
        approve(fleet, rollout)
        rollout.until(lambda _: rollout.stages[group.old] == "Queued")
        rollout.change(window=ALWAYS)
        stepper.advance(seconds=6)
        approve(fleet, rollout)
    else:
        rollout.change(cancelled=True)
        assert rollout.finish() == "Cancelled" and "stays" in rollout.status["nodes"][0]["message"]
        rollout.name = "again"
        rollout.start(**spec)

    assert (rollout.finish(), rollout.status["nodes"][0]["newNodes"]) == ("Succeeded", [kept])
    group.assert_replaced()
