"""Who may approve what."""

import pytest

from orchestrator import Phase, Refused
from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.api.disruption.status import Requester
from orchestrator.client.identity import local_user, own_api, user_of
from orchestrator.client.redis import RedisConnection, RedisTransport
from orchestrator.controllers.disruption.gates.record import APPROVAL, object_name
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.runtime.installation import Installation
from tests.support.accounts import Account
from tests.support.clients import kube_transport

DRAIN = {"candidates": ["a"], "action": "drain", "gates": ["person"]}


def decide(fleet, name=None, approved=True, subject="c"):
    """Through a server if there is a name, and else as the administrator."""
    controls = kube_transport(fleet.api, Requester(name, "http") if name else None)
    return controls.decide(ApprovalSpec(subject=subject, gate="person", approved=approved))


@pytest.fixture
def submit(fleet, stepper, redis_server):
    def submit(via, name=None, **approval):
        fleet.plain("a")
        fleet.gate("person", "beforeCommit", approval=approval)
        requester = Requester(name, via) if name else local_user(via)
        RedisTransport(requester, lambda: RedisConnection(redis_server.url), own_api).submit("c", Command(**DRAIN))
        return stepper.settle("c")

    return submit


def test_own_approval_does_not_count_however_it_is_made_and_leaves_the_decision_to_another(fleet, stepper):
    fleet.plain("a")
    fleet.gate("person", "beforeCommit", approval={})
    record = fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "c"}, spec=DRAIN))
    (gate,) = stepper.settle("c").gates

    for name in (None, user_of(fleet.api)):
        with pytest.raises(Refused, match="needs a second person"):
            decide(fleet, name)
    decision = {"subject": "c", "gate": "person", "approved": True}
    fleet.api.create(APPROVAL, APPROVAL.new({"name": object_name(record, gate)}, spec=decision))
    for _ in range(2):
        status = stepper.settle("c")
        assert status.committed_at is None and "who asked, does not count" in status.message

    decide(fleet, "bob")
    (gate,) = (status := stepper.finish()).gates
    assert (status.phase, gate.second_person, gate.message) == (Phase.SUCCEEDED, True, "approved by bob")


def test_one_may_reject_ones_own_request(fleet, stepper, submit):
    submit("http", "ann")

    decide(fleet, "ann", approved=False)

    assert stepper.finish().message == "gate person failed: rejected by ann; rolled back"


@pytest.mark.parametrize(
    ("requester", "approver", "approval"),
    [("ann", "ann", {"allowRequester": True}), ("api-token", "api-token", {}), ("ann", "api-token", {})],
)
def test_approval_that_counts_without_a_second_person_says_so(fleet, stepper, submit, requester, approver, approval):
    submit("http", requester, **approval)

    decide(fleet, approver)

    (gate,) = (status := stepper.finish()).gates
    assert (status.phase, gate.second_person) == (Phase.SUCCEEDED, False)
    assert gate.message == f"approved by {approver}; no second person was proved"


def test_command_line_signs_with_its_kubeconfigs_user(fleet, plane, stepper, submit, monkeypatch, tmp_path):
    account = Account(plane, "read")
    Installation(fleet.api, stepper.redis, "stepper").bind_redis()
    monkeypatch.setenv("KUBECONFIG", account.kubeconfig(tmp_path))

    status = submit("cli")

    assert (status.requested_by, status.via) == (account.user, "cli")
    with pytest.raises(Refused, match="needs a second person"):
        decide(fleet, account.user)
    decide(fleet)
    assert stepper.finish().gates[0].second_person


def test_command_line_without_a_kubeconfig_still_submits(fleet, stepper, submit, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))

    assert submit("cli").requested_by == local_user("cli").name

    decide(fleet)
    assert stepper.finish().gates[0].second_person is False


def test_python_client_does_not_approve_what_it_has_submitted_over_redis(
    fleet, plane, stepper, submit, monkeypatch, tmp_path
):
    Installation(fleet.api, stepper.redis, "stepper").bind_redis()
    monkeypatch.setenv("KUBECONFIG", Account(plane, "read", "approve").kubeconfig(tmp_path))
    submit("python")

    with pytest.raises(Refused, match="needs a second person"):
        stepper.client.approve("c", "person")

    assert fleet.api.items(APPROVAL) == []
