"""While frozen, nothing is admitted, committed or evicted, and no deadline runs."""

from orchestrator import Phase
from orchestrator.api.disruption.freeze import FreezeSpec
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.kube.objects.kinds import JOB, PDB, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import is_true, name_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.clients import kube_transport


def freeze(fleet):
    return kube_transport(fleet.api).freeze(FreezeSpec(reason="incident"))


def unfreeze(fleet):
    kube_transport(fleet.api).unfreeze()


def test_new_command_is_refused_and_told_who_froze_and_why(fleet, stepper):
    fleet.plain("a")
    name = freeze(fleet).freeze.requested_by

    assert stepper.refusal(candidates=["a"]) == ("Frozen", f"frozen by {name}: incident")


def test_ready_command_does_not_commit_though_the_cache_is_behind_and_outlasts_its_deadline(fleet, stepper):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    stepper.start(candidates=["a"], replacements=["b-claim"])
    stepper.freeze_cache(only=FREEZE)

    assert freeze(fleet).unconfirmed == ["c"]
    fleet.initialize("b-claim")
    status = stepper.settle("c")
    assert (status.committed_at, status.remedy, freeze(fleet).unconfirmed) == (None, "orchestrator unfreeze", [])

    stepper.thaw_cache()
    fleet.set_ready("b", "False")
    stepper.advance(hours=5)
    assert stepper.settle("c").phase is Phase.WAITING
    unfreeze(fleet)
    assert stepper.settle("c").phase is Phase.WAITING
    fleet.set_ready("b", "True")
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_drain_evicts_nothing_more_and_goes_on_afterwards(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.workload("web", kind=STATEFUL_SET)
    fleet.pdb("web", minAvailable=1)
    fleet.plain("b")
    stepper.start(candidates=["a"], action="reboot")
    stepper.until(lambda status: "cannot evict pod default/web-0" in status.message)

    freeze(fleet)
    asked = proxy.evictions()
    fleet.api.delete(PDB, fleet.api.get(PDB, "web", "default"))
    stepper.settle("c")
    stepper.advance(hours=5)
    assert stepper.settle("c").phase is Phase.TERMINATING
    assert (proxy.evictions(), fleet.homes("web"), fleet.api.items(JOB)) == (asked, ["a"], [])

    unfreeze(fleet)
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_time_that_a_successor_is_given_does_not_run(fleet, stepper):
    def let_start():
        for pod in eventually(lambda: fleet.pods("web")):
            fleet.annotate(POD, name_of(pod), {PREFIX + "start-delay": None}, "default")

    fleet.plain("a")
    fleet.workload("web", annotations={PREFIX + "start-delay": "1h"}, wait=False)
    let_start()
    eventually(lambda: is_true(fleet.pods("web")[0], "Ready"))
    fleet.plain("b")
    stepper.start(candidates=["a"])
    stepper.until(lambda status: "is not Ready on b" in status.message)

    freeze(fleet)
    stepper.settle("c")
    stepper.advance(hours=5)
    unfreeze(fleet)

    assert stepper.settle("c").activity == "Retiring"
    let_start()
    assert (stepper.finish().phase, fleet.homes("web")) == (Phase.SUCCEEDED, ["b"])


def test_node_that_karpenter_is_draining_is_listed_and_its_command_still_ends(fleet, stepper):
    fleet.nodes("a")
    fleet.block_drain("a")
    stepper.start(candidates=["a"])

    assert freeze(fleet).draining == ["a"]
    fleet.unblock_drain("a")

    assert stepper.finish().phase is Phase.SUCCEEDED


def test_gate_gets_its_whole_time_again_and_a_frozen_command_can_be_cancelled(fleet, stepper):
    fleet.plain("a", "b")
    fleet.gate("person", "beforeCommit", approval={})
    for name in "ab":
        stepper.start(name, candidates=[name], gates=["person"])

    freeze(fleet)
    stepper.client.cancel("b", 0)
    assert stepper.finish("b").phase is Phase.CANCELLED
    stepper.settle("a")
    stepper.advance(hours=5)
    unfreeze(fleet)

    assert stepper.settle("a").remedy == "orchestrator approve a person"
    stepper.advance(minutes=11)
    assert stepper.finish("a").reason == "GateFailed"


def test_rollout_waits_without_refused_commands_or_failed_nodes(fleet, stepper, rollout):
    fleet.plain("a", "b", role="metal")
    rollout.start(selector="role=metal", action="drain")
    fleet.set_ready("a", "False")
    rollout.advance()

    freeze(fleet)
    rollout.advance()
    stepper.advance(hours=5)
    assert (rollout.advance(), rollout.status["hold"]) == ({"a": "Drained", "b": "Queued"}, "Frozen")
    unfreeze(fleet)

    assert rollout.advance() == {"a": "Drained", "b": "Queued"}
    assert len(stepper.client.list()) == 1


def test_drained_node_can_be_released(fleet, stepper):
    fleet.plain("a")
    stepper.start(candidates=["a"], action="drain")
    stepper.finish()
    freeze(fleet)

    stepper.start("back", candidates=["a"], action="release")

    assert (stepper.finish("back").phase, fleet.cordoned()) == (Phase.SUCCEEDED, [])
