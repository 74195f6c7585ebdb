"""A queued node is guarded from autoscalers, by marks that a rollout shares with commands and other rollouts."""

from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT, NO_SCALE_DOWN
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of, pick
from tests.controllers.disruption.rollout.test_holds import closed_window

GUARDED = {DO_NOT_DISRUPT: "true", NO_SCALE_DOWN: "true"}
HOLDERS = {
    "command": (partial(markers.guard, command="c", is_plain=True), partial(markers.unmark, command="c")),
    **{
        name: (
            partial(markers.guard_queued, rollout=name, is_plain=True),
            partial(markers.unguard_queued, rollout=name),
        )
        for name in ("first", "second")
    },
}


def changed(node, *changes):
    for change in changes:
        patch = (change(node) or {}).get("metadata", {}).get("annotations", {})
        merged = {name: value for name, value in (annotations_of(node) | patch).items() if value is not None}
        node = {"metadata": {"annotations": merged}}
    return node


def guards(node):
    return pick(annotations_of(node), *GUARDED)


@given(
    st.fixed_dictionaries(
        {}, optional={DO_NOT_DISRUPT: st.sampled_from(["true", "false"]), NO_SCALE_DOWN: st.just("true")}
    ),
    st.lists(st.sampled_from(list(HOLDERS)), max_size=10),
)
def test_guards_last_while_anyone_holds_them_and_then_are_as_their_owner_had_them(theirs, turns):
    node, holding = {"metadata": {"annotations": theirs}}, set()

    for name in turns:
        take, let_go = HOLDERS[name]
        node = changed(node, let_go if name in holding else take)
        holding ^= {name}

        assert guards(node) == GUARDED if holding else annotations_of(node) == theirs
        assert markers.has_foreign_guard(node) == (theirs.get(DO_NOT_DISRUPT) == "true")
        assert markers.has_foreign_scale_down_guard(node) == (NO_SCALE_DOWN in theirs)
        assert all(HOLDERS[each][0](node) is None for each in holding)


def test_no_rollout_guards_a_node_that_a_command_has_left_to_its_autoscaler_until_that_command_ends():
    (mark, unmark), (first, _), (second, _) = HOLDERS.values()

    left = changed({"metadata": {}}, first, mark, partial(markers.unguard, command="c"), first, second)

    assert guards(left) == {}
    assert guards(changed(left, unmark, second)) == GUARDED


def test_nodes_are_guarded_outside_the_window_and_swept_even_if_the_rollout_is_removed_by_force(
    fleet, stepper, rollout
):
    fleet.nodes("pooled")
    fleet.plain("plain", "theirs")
    fleet.annotate(NODE, "theirs", {DO_NOT_DISRUPT: "true"})
    rollout.start(nodes=["pooled", "plain", "theirs"], action="reboot", window=closed_window())
    fleet.annotate(NODE, "plain", {DO_NOT_DISRUPT: None})
    rollout.advance()
    assert [guards(fleet.node(name)) for name in ("pooled", "plain")] == [{DO_NOT_DISRUPT: "true"}, GUARDED]

    fleet.patch(NODE_ROLLOUT, "r", {"metadata": {"finalizers": None}})
    fleet.api.delete(NODE_ROLLOUT, fleet.api.get(NODE_ROLLOUT, "r"))
    stepper.rest("rollout/r")

    assert fleet.marked() == ["theirs"] and guards(fleet.node("theirs")) == {DO_NOT_DISRUPT: "true"}
    assert markers.QUEUED not in annotations_of(fleet.node("theirs"))


def test_no_node_begins_while_one_cannot_be_guarded(fleet, proxy, rollout):
    fleet.plain("a", "b")
    proxy.on("PATCH .*/nodes/b", status=403)

    assert rollout.start(nodes=["a", "b"], action="reboot") == {"a": "Queued", "b": "Queued"}
    assert (rollout.status["hold"], rollout.status["message"][:19]) == ("Unguarded", "b cannot be guarded")

    proxy.heal()
    assert (rollout.finish(), fleet.marked()) == ("Succeeded", [])
