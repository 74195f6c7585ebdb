"""Canaries, the soak, windows, and a rollout's own gates."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator import Refused
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.api.disruption.status import Requester
from orchestrator.kube.objects.kinds import NODE
from orchestrator.sandbox.simulation import PREFIX
from tests.controllers.disruption.repeats import thorough
from tests.support.clients import kube_transport
from tests.support.examples import apply, example
from tests.support.rollouts import Rollout

ALWAYS = {"schedule": "* * * * *", "duration": "1h"}


def closed_window():
    return {"schedule": f"0 {(datetime.now(UTC) + timedelta(hours=12)).hour} * * *", "duration": "1h"}


def is_soaking(status):
    return status.get("hold") == "Soak"


@pytest.mark.parametrize("count", [3, *thorough(30)])
def test_alert_that_begins_during_the_canarys_soak_leaves_the_other_nodes_untouched(fleet, stepper, prometheus, count):
    names = [f"n{number:02}" for number in range(count)]
    fleet.nodes(*names)
    fleet.workload("web", count)
    pods = {pod["metadata"]["uid"] for pod in fleet.pods("web") if pod["spec"]["nodeName"] != names[0]}
    apply(fleet.api, example("canary", url=("http://prometheus.monitoring.svc:9090", prometheus.url)))
    rollout = Rollout(fleet, stepper, "new-image")
    assert rollout.until(is_soaking)["progress"] == f"1/{count}"

    prometheus.fire("any")

    assert (rollout.finish(), rollout.status["reason"]) == ("Failed", "GateFailed")
    assert "ShopIsDown" in rollout.status["message"]
    assert list(rollout.stages.values()) == ["Done", *["Skipped"] * (count - 1)]
    assert all(map(fleet.is_alive, names[1:])) and pods <= {pod["metadata"]["uid"] for pod in fleet.pods("web")}
    assert (len(stepper.client.list()), fleet.marked(), fleet.cordoned()) == (1, [], [])


def test_quiet_soak_lets_the_rest_go_and_time_that_went_unwatched_does_not_count(fleet, rollout, receiver, stepper):
    fleet.plain("a", "b", "c", role="metal")
    fleet.secret("hook", token="t")
    check = {"url": receiver.url, "secretHeaders": {"Authorization": {"name": "hook", "key": "token"}}}
    fleet.gate("healthy", "afterNode", timeout="2h", http=check, selector={})
    rollout.start(selector="role=metal", action="reboot", canary=2, soak="30m", maxParallel=3)
    assert rollout.until(is_soaking)["timeLeft"].startswith("30m")
    assert rollout.stages == {"a": "Done", "b": "Done", "c": "Queued"}

    fleet.secret("hook", other="t")
    rollout.advance()
    stepper.advance(minutes=31)
    assert rollout.advance()["c"] == "Queued" and "has no key token" in rollout.status["message"]

    fleet.secret("hook", token="t")
    assert rollout.advance()["c"] == "Queued" and "soaking until" in rollout.status["message"]

    rollout.change(soak="1ms")
    assert rollout.finish() == "Succeeded"


@pytest.mark.parametrize("cause", ["NodeFailed", "GateFailed"])
def test_failed_canary_or_last_gate_stops_the_rollout_whatever_failures_it_allows(fleet, rollout, cause):
    fleet.plain("a", "b", role="metal")
    fleet.job_gate("smoke", "afterNode", "exit 1")
    fault = (
        {"gates": ["smoke"]} if cause == "GateFailed" else {"canary": 1, "command": {"expect": {"kernelVersion": "9"}}}
    )
    rollout.start(selector="role=metal", action="reboot", maxFailures=5, **fault)

    assert (rollout.finish(), rollout.status["reason"]) == ("Failed", cause)
    assert rollout.stages == {"a": "Failed", "b": "Skipped"}


def test_nothing_begins_or_is_tainted_outside_the_window_and_a_late_command_does_not_commit(fleet, stepper, rollout):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    assert rollout.start(nodePool="default", window=closed_window()) == {"a": "Queued"}
    assert (rollout.status["hold"], fleet.taints("a"), stepper.client.list()) == ("WindowClosed", {}, [])

    rollout.change(window=ALWAYS)
    rollout.advance()
    (command,) = stepper.client.list()
    rollout.change(window=closed_window())
    fleet.initialize(command.nodes[1].name)

    assert stepper.finish(command.id).reason == "WindowClosed"
    assert rollout.advance() == {"a": "Queued"} and fleet.is_alive("a") and fleet.taints("a") == {}


def test_own_gates_come_first_and_last_and_its_name_approves_for_its_commands(fleet, rollout, receiver, stepper):
    def approve(gate):
        decision = ApprovalSpec(subject="r", gate=gate, approved=True)
        with pytest.raises(Refused, match="needs a second person"):
            kube_transport(fleet.api).decide(decision)
        return kube_transport(fleet.api, Requester("bob", "http")).decide(decision).subjects

    fleet.plain("a", role="metal")
    fleet.gate("start", "beforeRollout", approval={})
    fleet.gate("each", "beforeCommit", approval={})
    fleet.gate("end", "afterRollout", http={"url": receiver.url, "method": "POST"})
    receiver.status = 500

    assert rollout.start(selector="role=metal", action="reboot", gates=["end", "each", "start"]) == {"a": "Queued"}
    assert rollout.status["remedy"] == "orchestrator approve r start" and approve("start") == ["r"]
    command = rollout.until(lambda status: "each" in status.get("remedy", ""))["nodes"][0]["command"]
    assert approve("each") == [command] and receiver.requests == []
    rollout.until(lambda status: status["message"].startswith("gate end"))
    stepper.advance(minutes=11)

    assert (rollout.finish(), rollout.status["reason"], rollout.stages) == ("Failed", "GateFailed", {"a": "Done"})
    assert [each["name"] for each in rollout.status["nodes"][0]["approvals"]] == ["each"]


def test_machine_that_hangs_in_a_reboot_rollout_stops_it(fleet, stepper, rollout):
    fleet.plain("a", "b", role="metal")
    fleet.annotate(NODE, "a", {PREFIX + "reboot": "hang"})
    rollout.start(selector="role=metal", action="reboot")
    rollout.until(lambda status: status["message"] == "a: a is down")

    stepper.advance(minutes=11)

    assert (rollout.finish(), rollout.stages) == ("Failed", {"a": "Failed", "b": "Skipped"})
