"""Answering those who have only a kubeconfig."""

import uuid

import pytest

from orchestrator import InvalidInput
from orchestrator.api.disruption.filters import NodeFilter
from orchestrator.api.disruption.plan import Plan, PlannedPod
from orchestrator.api.disruption.rollout import RolloutPlan, RolloutRequest
from orchestrator.client import queries
from orchestrator.client.identity import local_user
from orchestrator.client.kubeconfig import KubeconfigTransport
from orchestrator.controllers.disruption import answering
from orchestrator.controllers.disruption.storage.queries import PREFIX, QUERY
from tests.support.stack import cli


def test_query_is_answered_once_and_deleted_after_two_minutes(fleet, stepper, clock):
    fleet.api.create(QUERY, QUERY.new({"name": "asked"}, spec={}))
    stepper.rest(PREFIX + "asked")
    answered = fleet.api.get(QUERY, "asked")

    stepper.rest(PREFIX + "asked")
    assert answered["status"]["answer"] and fleet.api.get(QUERY, "asked") == answered

    clock.advance(minutes=2, seconds=1)
    stepper.rest(PREFIX + "asked")
    assert fleet.api.get(QUERY, "asked") is None


@pytest.fixture
def transport(fleet, stepper, monkeypatch):
    def answer_at_once(api, name, seconds):
        stepper.rest(PREFIX + name)
        return api.get(QUERY, name)["status"]["answer"]

    monkeypatch.setattr(queries, "_await_answer", answer_at_once)
    return KubeconfigTransport(local_user("cli"), lambda: fleet.api)


@pytest.mark.parametrize("limit", ["_NODES_IN_A_PAGE", "_OBJECT_BYTES"])
def test_nodes_come_page_by_page(fleet, transport, monkeypatch, limit):
    monkeypatch.setattr(answering, limit, 2)
    fleet.plain(*"abcde")

    assert [each.name for each in transport.nodes(NodeFilter())] == list("abcde")


def test_plan_that_is_too_large_for_an_object_loses_only_pods_or_else_is_an_error(fleet, transport, monkeypatch):
    fleet.plain("a", role="metal")
    fleet.pod("bare", "a")
    request = RolloutRequest(selector="role=metal", action="drain")
    whole = transport.plan_rollout(request).plan
    template = Plan(node_claims=[], pods=[], outages=[], blockers=whole.blockers, forecast=whole.forecast)
    template.pods = [PlannedPod(node="a", pod=uuid.uuid4().hex, fate="evicted") for _ in range(100_000)]
    monkeypatch.setattr(answering, "plan_rollout", lambda *_: RolloutPlan(nodes=["a"], plan=template.model_copy()))

    cut = transport.plan_rollout(request).plan

    assert (cut.blockers, cut.forecast) == (whole.blockers, whole.forecast)
    assert cut.warnings[0].startswith(f"only {len(cut.pods)} of the 100000 pods are listed")
    monkeypatch.setattr(answering, "_OBJECT_BYTES", 100)
    template.pods = []
    with pytest.raises(InvalidInput, match="ask with --server"):
        transport.plan_rollout(request)


def test_with_no_worker_a_command_is_kept_in_the_cluster_and_a_question_says_why_it_has_no_answer(plane, fleet):
    env = {"KUBECONFIG": str(plane.kubeconfig)}

    submitted, asked = cli("drain", "a", "--id=kept", env=env), cli("nodes", env=env)

    assert (submitted.returncode, "no worker is running" in submitted.stderr) == (0, True)
    assert fleet.record("kept")["spec"] == {"id": "kept", "candidates": ["a"], "action": "drain"}
    assert (asked.returncode, "no worker answers" in asked.stderr) == (4, True)
