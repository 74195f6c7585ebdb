"""A NodePolicy, one pass at a time."""

import pytest

from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_POOL
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY, rollout_name
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of, is_true, name_of
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.clients import kube_transport
from tests.support.examples import apply, example
from tests.support.fleet import moved_back
from tests.support.rollouts import Rollout

POOL = "karpenter.sh/nodepool=default"
DEADLOCK = {"conditions": [{"type": "KernelDeadlock"}]}


class Policy:
    def __init__(self, fleet, stepper):
        self.fleet, self.stepper = fleet, stepper

    def create(self, selector=POOL, **spec):
        self.fleet.api.create(NODE_POLICY, NODE_POLICY.new({"name": "p"}, spec={"selector": selector, **spec}))

    @property
    def obj(self):
        return self.fleet.api.items(NODE_POLICY)[0]

    @property
    def rollouts(self):
        return [Rollout(self.fleet, self.stepper, name_of(each)) for each in self.fleet.api.items(NODE_ROLLOUT)]

    def look(self):
        """Returns its reason, or else its phase."""
        self.stepper.rest(f"policy/{name_of(self.obj)}")
        status = self.obj.get("status", {})
        return status.get("reason") or status.get("phase")

    def settle(self):
        """Until it has no rollout running."""

        def turn():
            self.look()
            running = [each for each in self.rollouts if "finishedAt" not in each.status]
            for each in running:
                self.stepper.step(f"rollout/{each.name}")
                for command in self.stepper.client.list(only_open=True):
                    self.stepper.settle(command.id)
            return not running

        self.stepper.repeat(turn)
        return self.look()

    def age(self, **by):
        self.fleet.api.set_status(NODE_POLICY, self.obj, moved_back(self.obj["status"], **by))


@pytest.fixture
def policy(fleet, stepper):
    return Policy(fleet, stepper)


def test_node_with_a_lasting_deadlock_is_replaced_and_half_a_pool_with_one_only_warns(fleet, proxy, policy):
    fleet.nodes(*"abcdef")
    apply(fleet.api, example("repair_policy"))
    fleet.set_condition("a", "KernelDeadlock", minutes=4)
    assert policy.look() == "Idle"

    fleet.set_condition("a", "KernelDeadlock", minutes=6)
    assert policy.settle() == "Idle"
    assert (fleet.node("a"), len(fleet.claim_names())) == (None, 6)
    assert policy.stepper.client.list()[0].requested_by == "NodePolicy repair"

    for name in "bcd":
        fleet.set_condition(name, "KernelDeadlock", minutes=6)
    before = len(proxy.writes())
    assert policy.settle() == "TooManyMatch"
    assert [line.split("/")[-1] for line in proxy.writes()[before:]] == ["status", "events"]
    assert fleet.events(policy.obj) == ["TooManyMatch"] and all(map(fleet.is_alive, "bcd"))

    for name in "cd":
        fleet.set_condition(name, "KernelDeadlock", "False")
    assert (policy.settle(), fleet.node("b")) == ("Idle", None)


def test_running_rollout_loses_a_node_that_recovers_and_ends_when_the_breaker_trips(fleet, policy):
    fleet.pool(launch="hold")
    fleet.nodes(*"abcd")
    for name in "ab":
        fleet.set_condition(name, "KernelDeadlock")
    policy.create(when=DEADLOCK, maxMatching=2)
    assert policy.look() == "Rolling"
    (rollout,) = policy.rollouts
    rollout.advance()

    fleet.set_condition("b", "KernelDeadlock", "False")
    policy.look()
    assert rollout.advance() == {"a": "Active", "b": "Skipped"}

    for name in "cd":
        fleet.set_condition(name, "KernelDeadlock")
    assert policy.settle() == "TooManyMatch"
    assert (rollout.status["phase"], rollout.status["history"][-1]["by"]) == ("Cancelled", "NodePolicy p")
    assert fleet.claim_names() == [f"{name}-claim" for name in "abcd"]


def test_replacement_that_matches_again_starts_no_loop_of_purchases(fleet, proxy, policy):
    fleet.nodes(*"abcd")
    policy.create(when={"nodeInfo": {"kernelVersion": "!9.*"}})

    assert policy.settle() == "ReplacementMatches"
    policy.age(days=3)

    assert policy.settle() == "ReplacementMatches"
    assert len(proxy.seen("POST .*/nodeclaims")) == 1 and all(map(fleet.is_alive, "bcd"))


def test_drifted_nodes_are_replaced_up_to_the_daily_cap_and_only_reported_before_that(fleet, policy):
    fleet.nodes("a", "b")
    policy.create(when={"drifted": True}, maxPerDay=1, mode="report")
    fleet.patch(NODE_POOL, "default", {"spec": {"template": {"metadata": {"labels": {"image": "new"}}}}})
    eventually(lambda: all(is_true(fleet.claim(name), "Drifted") for name in "ab"))
    assert (policy.settle(), policy.obj["status"]["nodes"], policy.rollouts) == ("Reporting", ["a", "b"], [])

    fleet.patch(NODE_POLICY, "p", {"spec": {"mode": "enforce"}})
    assert (policy.settle(), fleet.node("a"), fleet.is_alive("b")) == ("DailyCap", None, True)

    policy.age(hours=24)
    assert (policy.settle(), fleet.node("b")) == ("Idle", None)


def test_annotated_node_is_rebooted_once_and_not_while_frozen(fleet, policy):
    annotation = "example.com/reboot-required"
    fleet.plain("a", "b", **{"kubernetes.io/os": "linux"})
    boots = {name: boot_id_of(fleet.node(name)) for name in "ab"}
    fleet.annotate(NODE, "a", {annotation: "true"})
    freeze = fleet.api.create(FREEZE, FREEZE.new({"name": "cluster"}))
    apply(fleet.api, example("reboot_policy"))
    assert (policy.settle(), policy.rollouts) == ("Frozen", [])

    fleet.api.delete(FREEZE, freeze)

    assert policy.settle() == "Idle" and len(policy.rollouts) == 1
    assert [name for name in "ab" if boot_id_of(fleet.node(name)) != boots[name]] == ["a"]
    assert annotation not in annotations_of(fleet.node("a"))


def test_node_that_no_job_can_reboot_is_never_touched_and_does_not_keep_the_others_waiting(fleet, proxy, policy):
    fleet.plain("a", "rocket", role="metal")
    fleet.patch(NODE, "rocket", {"status": {"nodeInfo": {"osImage": "Bottlerocket OS 1.30.0"}}}, None, "status")
    for name in ("a", "rocket"):
        fleet.annotate(NODE, name, {"example.com/reboot": "true"})
    policy.create("role=metal", when={"annotation": "example.com/reboot"}, maxPerDay=2, rollout={"action": "reboot"})

    policy.settle()
    assert "on Bottlerocket; use --reboot-with provider" in policy.rollouts[0].status["message"]
    policy.age(hours=2)
    policy.settle()

    assert [each.stages for each in policy.rollouts] == [{"a": "Skipped", "rocket": "Failed"}, {"a": "Done"}]
    assert proxy.seen("PATCH /api/v1/nodes/rocket") == []


def test_rollout_that_was_made_and_not_noted_is_not_made_twice(fleet, proxy, policy):
    fleet.nodes("a")
    fleet.set_condition("a", "KernelDeadlock")
    policy.create(when=DEADLOCK)
    proxy.on("POST .*/noderollouts", lose_answer=True, times=1)
    proxy.on("PATCH .*/nodepolicies", status=500, times=1)

    policy.look(), policy.look()

    assert policy.settle() == "Idle"
    assert (len(policy.rollouts), [run["nodes"] for run in policy.obj["status"]["runs"]]) == (1, [1])


def test_failed_node_rests_and_a_gate_that_faults_what_was_done_halts_until_a_person_acts(fleet, proxy, policy):
    proxy.on("POST .*/nodeclaims", status=422)
    fleet.nodes("a", "b", "c")
    fleet.job_gate("check", "afterRollout", "exit 1")
    policy.create(when=DEADLOCK, maxMatching="100%", rollout={"gates": ["check"]})
    fleet.set_condition("a", "KernelDeadlock")
    assert policy.settle() == "Idle" and policy.rollouts[0].status["phase"] == "Failed"

    proxy.heal()
    fleet.set_condition("b", "KernelDeadlock")
    assert policy.settle() == "BackingOff"
    policy.age(minutes=61)
    assert (policy.settle(), fleet.node("b"), fleet.is_alive("a")) == ("GateFailed", None, True)

    fleet.set_condition("c", "KernelDeadlock")
    policy.age(days=3)
    assert policy.settle() == "GateFailed"
    fleet.api.request("DELETE", NODE_ROLLOUT.path(policy.obj["status"]["rollout"]))
    assert policy.look() == "Rolling"


def test_blocked_node_makes_way_after_the_last_gates_and_does_not_use_up_the_cap(fleet, policy, receiver, stepper):
    fleet.nodes("a", "b", "c")
    fleet.annotate(NODE, "b", {DO_NOT_DISRUPT: "true"})
    fleet.gate("check", "afterRollout", http={"url": receiver.url})
    for name in "abc":
        fleet.set_condition(name, "KernelDeadlock")
    policy.create(when=DEADLOCK, maxMatching="100%", maxPerDay=2, rollout={"gates": ["check"]})
    policy.look()
    (first,) = policy.rollouts
    first.until(lambda status: status["progress"] == "1/2" and "do-not-disrupt" in status["message"])

    stepper.advance(minutes=6)

    assert (policy.settle(), fleet.node("c"), len(receiver.requests)) == ("DailyCap", None, 2)
    assert first.stages == {"a": "Done", "b": "Skipped"}


def test_scheduled_reboots_take_turns_and_their_records_outlive_the_policy(fleet, policy):
    fleet.plain("a", "b", role="metal")
    policy.create("role=metal", schedule="* * * * *", maxPerDay=1, rollout={"action": "reboot"})
    fleet.patch(NODE_POLICY, "p", {"status": {"scheduledAt": "2020-01-01T00:00:00Z"}}, None, "status")
    policy.settle()
    policy.age(hours=25)
    policy.settle()

    assert [each.stages for each in policy.rollouts] == [{"a": "Done"}, {"b": "Done"}]
    assert not any("ownerReferences" in each["metadata"] for each in fleet.api.items(NODE_ROLLOUT))


def test_rollout_that_somebody_else_has_given_its_next_name_is_not_taken_for_its_own(fleet, policy):
    fleet.nodes("a")
    fleet.set_condition("a", "KernelDeadlock")
    policy.create(when=DEADLOCK)
    fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": rollout_name(policy.obj, 1)}, spec={"nodes": ["x"]}))

    assert policy.look() == "Rolling" and policy.obj["status"]["rollout"] == rollout_name(policy.obj, 2)


def test_malformed_policy_says_so_and_does_nothing(fleet, policy):
    fleet.nodes("a")
    policy.create(schedule="0 2 * * 5-MON")

    assert (policy.settle(), policy.rollouts) == ("Malformed", [])
    assert "not a cron schedule" in policy.obj["status"]["message"]


def test_rollout_that_the_breaker_ends_has_its_changes_checked_and_no_other_follows_at_once(fleet, policy):
    fleet.plain(*"abcd", role="metal")
    fleet.gate("check", "afterRollout", approval={})
    for name in "ab":
        fleet.set_condition(name, "KernelDeadlock")
    policy.create(
        "role=metal", when=DEADLOCK, maxMatching=2, rollout={"action": "reboot", "gates": ["check"], "settle": "1h"}
    )
    policy.look()
    (rollout,) = policy.rollouts
    rollout.until(lambda _: rollout.stages["a"] == "Settling")
    fleet.set_condition("a", "KernelDeadlock", "False")

    for name in "cd":
        fleet.set_condition(name, "KernelDeadlock")
    assert policy.look() == "TooManyMatch"
    rollout.advance()
    assert (rollout.status["phase"], rollout.status["gates"][0]["state"]) == ("Stopping", "Running")

    fleet.set_condition("d", "KernelDeadlock", "False")
    kube_transport(fleet.api).decide(ApprovalSpec(subject=rollout.name, gate="check", approved=True))
    assert (policy.settle(), len(policy.rollouts), rollout.status["phase"]) == ("BackingOff", 1, "Cancelled")
    policy.age(minutes=61)
    assert policy.look() == "Rolling"


def test_last_gate_that_fails_after_a_cancel_halts_the_policy(fleet, policy):
    fleet.plain("a", "b", role="metal")
    fleet.job_gate("check", "afterRollout", "exit 1")
    for name in "ab":
        fleet.annotate(NODE, name, {"example.com/reboot": "true"})
    template = {"action": "reboot", "gates": ["check"], "settle": "1h"}
    policy.create("role=metal", when={"annotation": "example.com/reboot"}, rollout=template)
    policy.look()
    (rollout,) = policy.rollouts
    rollout.until(lambda _: rollout.stages["a"] == "Settling")

    rollout.change(cancelled=True)

    assert (policy.settle(), rollout.stages["b"]) == ("GateFailed", "Skipped")


def test_next_rollout_does_not_begin_without_a_gate_that_the_last_one_had(fleet, policy, receiver):
    fleet.nodes("a", "b")
    fleet.gate("check", "beforeRollout", http={"url": receiver.url}, selector={})
    policy.create(when=DEADLOCK, maxMatching="100%")
    fleet.set_condition("a", "KernelDeadlock")
    assert (policy.settle(), fleet.node("a")) == ("Idle", None)

    fleet.api.delete(GATE, fleet.api.get(GATE, "check"))
    fleet.set_condition("b", "KernelDeadlock")

    assert (policy.settle(), len(policy.rollouts)) == ("GateMissing", 1)
    assert policy.obj["status"]["message"].startswith("Gate check was deleted; put it back, or")
    fleet.patch(NODE_POLICY, "p", {"spec": {"maxPerDay": 11}})
    assert policy.look() == "Rolling"
