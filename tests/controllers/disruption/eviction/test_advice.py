"""Whoever does what a message says gets further, and is never told to take away somebody else's protection."""

import json
import re
import shlex

import pytest

from orchestrator.api.disruption.rollout import RolloutStatus
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.objects.kinds import NODE, STATEFUL_SET
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.eviction.conftest import SCRATCH, assert_succeeded
from tests.controllers.disruption.repeats import thorough
from tests.support.kubectl import kubectl
from tests.support.operators import Postgres, node_of
from tests.support.stack import cli

FLAG = r"(?<![\w-])--[a-z][-a-z]*"
REFUSED = 3
# These need a value that only the reader knows, or are followed as overrides.
NOT_SWITCHES = {"--wait-for-pods", "--override"}
EVICTION_FLAGS = {
    "--force",
    "--delete-emptydir-data",
    "--grace-period",
    "--skip-wait-for-delete-timeout",
    "--surge",
    "--no-surge",
    "--placement",
    "--no-placement",
    "--wait-for-pods",
    "--wait-for-pods-timeout",
    "--override",
    "--timeout",
    "--drain-timeout",
}


def flags_of(verb):
    command = [word for word in verb.split() if not word.startswith("--")]
    return set(re.findall(FLAG, cli(*command, "--help", env={"COLUMNS": "200"}).stdout))


@pytest.mark.parametrize("verb", ["replace", "drain", "reboot", "rollout start"])
def test_every_verb_that_evicts_takes_the_same_flags(verb):
    assert EVICTION_FLAGS - flags_of(verb) == set()


def try_command(stack, verb, node, flags):
    """Returns the message and the remedy of its refusal, or None once it has succeeded."""
    result = stack.cli(*verb.split(), node, *flags, "--yes", "--wait", "--output=json")
    assert result.returncode in (0, REFUSED), result.stdout + result.stderr
    status = json.loads(result.stdout)
    return (status["message"], status.get("remedy")) if result.returncode else None


def try_rollout(stack, fleet, node, flags):
    """A rollout waits where a command is refused, so this one is then cancelled."""
    name = f"try-{len(fleet.api.items(NODE_ROLLOUT))}"

    def status_once(reached):
        stored = fleet.api.get(NODE_ROLLOUT, name).get("status")
        status = RolloutStatus.parse(stored) if stored else None
        return status if status and (status.phase.is_final or reached(status)) else None

    result = stack.cli("rollout", "start", f"--name={name}", f"--node={node}", *flags, "--yes")
    assert result.returncode == 0, result.stdout + result.stderr
    status = eventually(lambda: status_once(lambda status: status.nodes and status.nodes[0].blocked_at))
    if status.phase.is_final:
        assert status.phase == "Succeeded", status.message
        return None
    fleet.patch(NODE_ROLLOUT, name, {"spec": {"cancelled": True}})
    eventually(lambda: status_once(lambda _: False))
    return status.nodes[0].message, status.nodes[0].remedy


@pytest.mark.parametrize("verb", ["replace", "rollout start", *thorough("drain", "reboot", "drain --delete")])
def test_following_each_refusals_advice_gets_a_node_emptied(plane, fleet, machines, apps, stack, verb):
    (node,) = machines.start()
    fleet.annotate(NODE, node, {DO_NOT_DISRUPT: "true"})
    fleet.pod("bare", node)
    apps.run("mesh", pod=SCRATCH)
    apps.run("guarded", annotations={DO_NOT_DISRUPT: "true"})
    apps.job("training", backoffLimit=0)
    expected = {"--force", "--delete-emptydir-data", "--override=do-not-disrupt", "--override=job"}
    if verb not in ("drain", "reboot"):
        apps.run("db", kind=STATEFUL_SET, pod=apps.local_disk("ledger", node))
        expected.add("--override=local-data")
    machines.add()
    stack.start(workers=1)
    offered, naming = flags_of(verb), [f"--provider={name}" for name in machines.naming.values()]
    flags, remedies = set(), []

    def attempt():
        if verb == "rollout start":
            return try_rollout(stack, fleet, node, [*naming, *flags])
        return try_command(stack, verb, node, [*naming, *flags])

    while refusal := attempt():
        message, remedy = refusal
        named = set(re.findall(FLAG, message))
        assert named <= offered, message
        if remedy:
            assert remedy not in remedies, f"it did not help: {remedy}"
            program, *arguments = shlex.split(remedy)
            assert program == "kubectl"
            kubectl(plane, *arguments)
            remedies.append(remedy)
        else:
            overrides = {f"--override={check}" for check in re.findall(r"override[ =]`?([-a-z]+)", message)}
            advised = (named - NOT_SWITCHES) | overrides
            assert advised - flags, f"it advises nothing new: {message}"
            flags |= advised

    assert flags == expected
    assert not any(" pod " in each for each in remedies)
    assert node not in [*fleet.homes("mesh"), *fleet.homes("guarded")]


def assert_advises_patience(message, remedy, owner):
    assert "wait" in message.lower() and owner in message, message
    assert not re.search(r"kubectl (edit|patch|delete) pdb|kubectl annotate pod|relax|remove", f"{message} {remedy}")


def test_advice_for_a_guarded_pod_is_to_wait_and_waiting_works(machines, apps, stepper):
    (old,) = machines.start()
    pod = apps.job("training", {DO_NOT_DISRUPT: "true"})

    machines.refusal("replace", old)
    refused = stepper.client.get("refused")
    assert_advises_patience(refused.message, refused.remedy, "Job")
    assert "--wait-for-pods" in refused.message

    assert machines.begin("replace", old, wait_for_pods="app=training").reason == "WaitingForPods"
    apps.assert_untouched(pod)
    apps.complete(pod)
    assert_succeeded(stepper.finish())


def test_advice_for_an_operators_budget_is_to_wait_for_that_operator(machines, operators, proxy, stepper):
    machines.start(4)
    primary = operators.start(Postgres, "db", switches_over=False).primary()

    machines.begin("drain", node_of(primary), delete_emptydir_data=True)
    machines.until(lambda _: proxy.evictions())

    status = stepper.settle("c")
    assert "db-primary" in status.message
    assert_advises_patience(status.message, status.remedy, "Application")
