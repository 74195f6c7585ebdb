"""What a command and a rollout record of the harm to each workload."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Command
from orchestrator.api.disruption import account
from orchestrator.api.disruption.account import Entry, Outage
from orchestrator.api.disruption.rollout import RolloutStatus
from orchestrator.api.disruption.status import Requester, Status
from orchestrator.controllers.disruption.command import accounting
from orchestrator.controllers.disruption.pods.workloads import Group
from orchestrator.kube.objects.kinds import NAMESPACE, PDB, STATEFUL_SET
from orchestrator.sandbox.simulation import PREFIX

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def entry(name="web", **fields):
    return Entry(**{"kind": "Deployment", "namespace": "shop", "name": name, "replicas": 1, "fewest_ready": 1} | fields)


def down(began, ended):
    found = entry(moves=1, fewest_ready=0)
    found.add_outage(Outage(began_at=NOON + timedelta(seconds=began), ended_at=NOON + timedelta(seconds=ended)))
    return found


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 20)), min_size=1, max_size=10))
def test_second_that_two_commands_saw_is_counted_once(outages):
    total = []
    for began, length in outages:
        total = account.joined(total, [down(began, began + length)])

    seconds = {second for began, length in outages for second in range(began, began + length)}
    assert [(each.moves, each.seconds_unavailable) for each in total] == [(len(outages), len(seconds))]


def test_seconds_of_outages_that_are_no_longer_listed_still_count():
    (total,) = account.joined([], [down(10 * number, 10 * number + 2) for number in range(30)])

    assert (total.seconds_unavailable, len(total.outages)) == (60, 10)


def test_account_of_a_large_rollout_keeps_every_move_and_outage_and_fits_in_its_object():
    labels = {f"example.com/label-{number}": f"value-{number}" for number in range(20)}
    many = [entry(f"app-{number}", moves=2, labels=labels | {"app": f"app-{number}"}) for number in range(6000)]
    status = RolloutStatus(started_at=NOON, account=account.joined([], [*many, down(0, 5)]))

    stored = status.stored()

    assert len(str(stored)) < 200_000
    read = RolloutStatus.parse(stored).account
    assert sum(each.moves for each in read) == 12_001
    assert [(each.name, each.seconds_unavailable) for each in read if each.outages] == [("web", 5)]


def test_workloads_past_every_limit_have_their_outages_summed_and_stay_down_if_one_does():
    listed = [down(0, 1).model_copy(update={"name": f"app-{number}"}) for number in range(5000)]
    late = [down(0, 5).model_copy(update={"name": "x", "down_since": NOON}), down(0, 5), entry("well", moves=1)]

    others = account.joined([], [*listed, *late])[-1]

    assert (others.kind, others.moves, others.seconds_unavailable, others.down_since) == ("Others", 3, 10, NOON)


def test_workload_that_is_scaled_between_commands_is_charged_with_its_least_share():
    def lowest(*seen):
        (total,) = account.joined([], [entry(fewest_ready=ready, replicas=replicas) for ready, replicas in seen])
        return total.fewest_ready, total.replicas

    assert lowest((24, 24), (4, 4)) == (24, 24)
    assert lowest((23, 24), (3, 4), (30, 32)) == (3, 4)
    assert lowest((0, 0), (3, 8)) == lowest((3, 8), (0, 0)) == (3, 8)


@pytest.mark.parametrize(
    ("ready", "wanted", "lowest"), [(4, 4, (8, 8)), (3, 4, (3, 4)), (8, 24, (8, 8)), (7, 24, (7, 8))]
)
def test_scaling_during_a_command_is_not_charged_to_it(ready, wanted, lowest):
    status = Status.submitted("c", Command(candidates=["a"]), NOON, Requester(None, ""))
    status.account = [web := entry(replicas=8, fewest_ready=8)]
    pod = {"metadata": {}, "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}

    accounting.note_groups(status, {web.title: Group([pod] * ready, wanted)}, NOON)

    assert (web.fewest_ready, web.replicas) == lowest


def test_eviction_whose_answer_was_lost_is_counted_once(fleet, proxy, apps, stepper):
    fleet.plain("a")
    apps.run("web", 2)
    apps.run("ledger", kind=STATEFUL_SET)
    fleet.plain("b")
    lost = [proxy.on(f"POST .*/{name}-.*/eviction", times=1, lose_answer=True) for name in ("web", "ledger")]

    stepper.start(candidates=["a"], action="drain")

    assert {each.name: each.moves for each in stepper.finish().account} == {"web": 2, "ledger": 1}
    assert [each.hits for each in lost] == [1, 1]


def test_eviction_that_was_denied_and_then_lost_its_answer_is_counted(fleet, proxy, apps, stepper):
    fleet.plain("a")
    apps.run("ledger", kind=STATEFUL_SET)
    fleet.pdb("ledger", minAvailable=1)
    fleet.plain("b")
    stepper.start(candidates=["a"], action="drain")
    stepper.until(lambda status: "cannot evict pod" in status.message)
    fleet.api.delete(PDB, fleet.api.get(PDB, "ledger", "default"))
    lost = proxy.on("POST .*/eviction", times=1, lose_answer=True)

    stepper.until(lambda _: lost.hits)
    apps.await_ready("ledger", 1)

    assert [each.moves for each in stepper.finish().account] == [1]


def test_rollout_accounts_for_each_workloads_moves_fewest_pods_and_outage(fleet, apps, rollout):
    fleet.patch(NAMESPACE, "default", {"metadata": {"labels": {"team": "platform"}}})
    fleet.nodes("a", "b")
    apps.run("web", 2, labels={"team": "shop"})
    apps.run("queue", 2, kind=STATEFUL_SET)
    apps.run("ledger", kind=STATEFUL_SET, annotations={PREFIX + "start-delay": "1s"})

    try:
        rollout.start(nodePool="default")
        assert rollout.finish() == "Succeeded"
    finally:
        fleet.patch(NAMESPACE, "default", {"metadata": {"labels": {"team": None}}})

    entries = {each.name: each for each in RolloutStatus.parse(rollout.status).account}
    assert {name: (each.moves, each.fewest_ready, each.labels["team"]) for name, each in entries.items()} == {
        "web": (2, 2, "shop"),
        "queue": (2, 1, "platform"),
        "ledger": (1, 0, "platform"),
    }
    assert entries["web"].seconds_unavailable == entries["queue"].seconds_unavailable == 0
    assert entries["ledger"].seconds_unavailable >= 0.9 and entries["ledger"].down_since is None


def test_workload_that_a_command_leaves_down_is_charged_until_the_end(fleet, apps, stepper):
    fleet.plain("a")
    apps.run("ledger", kind=STATEFUL_SET)
    stepper.start(candidates=["a"], action="drain", placement=False)

    (found,) = stepper.finish().account

    assert (found.fewest_ready, found.moves) == (0, 1)
    assert found.down_since == found.outages[0].began_at
