"""A command that has lost its rights or its record leaves its marks, which must hold up no later command."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.providers.cluster_api.marks import HOOKS
from orchestrator.kube.objects.meta import annotations_of, name_of
from orchestrator.sandbox.providers.cluster_api.api import MACHINE_DEPLOYMENT, MACHINE_SET, PAUSED
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import NAME

pytestmark = pytest.mark.providers("cluster-api")


def abandon_pauses(owner):
    for name, kind in ((NAME, MACHINE_DEPLOYMENT), *((name_of(each), MACHINE_SET) for each in owner.machine_sets())):
        owner.annotate(name, {PAUSED: "orchestrator.dev/gone"}, kind)
        owner.await_condition(name, "Paused", kind, status="True")


@pytest.mark.parametrize(
    ("fields", "size"),
    [
        pytest.param({"launch": True}, 2, id="replace"),
        pytest.param({"launch": True, "terminate_first": True}, 2, id="first", marks=pytest.mark.thorough),
        pytest.param({}, 1, id="delete", marks=pytest.mark.thorough),
    ],
)
def test_later_command_lifts_the_pauses_of_one_that_has_gone(site, owner, stepper, marks, fields, size):
    chosen, other = owner.add_group(2)
    abandon_pauses(owner)

    stepper.start(candidates=["workers-1"], **fields)

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert owner.names() & {chosen, other} == {other}
    assert (site.size(NAME), len(owner.names())) == (size, size)
    eventually(lambda: not marks())


def test_later_command_ends_a_machine_that_was_left_at_our_hooks_in_a_paused_group(site, owner, stepper, marks):
    chosen, other = owner.add_group(2)
    owner.edit_template("v1.34.1")
    owner.annotate(chosen, dict.fromkeys(HOOKS, "gone"))
    owner.delete(chosen)
    abandon_pauses(owner)

    stepper.start(candidates=["workers-1"])

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert (owner.names(), site.size(NAME)) == ({other}, 1)
    eventually(lambda: not marks())


def test_pause_of_a_command_that_is_still_open_is_waited_for(site, owner, stepper, marks):
    *_, other = owner.add_group(3)
    owner.edit_template("v1.34.1")

    def pause():
        return annotations_of(owner.get(NAME, MACHINE_DEPLOYMENT)).get(PAUSED)

    stepper.client.submit(id="first", candidates=["workers-1"])
    stepper.until(lambda _: pause(), "first")
    stepper.start("second", candidates=["workers-2"])

    stepper.until(lambda status: "waiting for command first" in status.message, "second")
    assert pause() == "orchestrator.dev/first"
    assert [stepper.finish(each).phase for each in ("first", "second")] == [Phase.SUCCEEDED] * 2
    assert (owner.names(), site.size(NAME)) == ({other}, 1)
    eventually(lambda: not marks())
