"""Answering those who have only a kubeconfig."""

from orchestrator.api.disruption.filters import NodeFilter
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


def test_nodes_come_page_by_page(fleet, stepper, monkeypatch):
    def answer_at_once(api, name, seconds):
        stepper.rest(PREFIX + name)
        return api.get(QUERY, name)["status"]["answer"]

    monkeypatch.setattr(answering, "_NODES_IN_A_PAGE", 2)
    monkeypatch.setattr(queries, "_await_answer", answer_at_once)
    fleet.plain(*"abcde")

    found = KubeconfigTransport(local_user("cli"), lambda: fleet.api).nodes(NodeFilter())

    assert [each.name for each in found] == list("abcde")


def test_with_no_worker_a_command_is_kept_in_the_cluster_and_a_question_says_why_it_has_no_answer(plane, fleet):
    env = {"KUBECONFIG": str(plane.kubeconfig)}

    submitted, asked = cli("drain", "a", "--id=kept", env=env), cli("nodes", env=env)

    assert (submitted.returncode, "no worker is running" in submitted.stderr) == (0, True)
    assert fleet.record("kept")["spec"] == {"id": "kept", "candidates": ["a"], "action": "drain"}
    assert (asked.returncode, "no worker answers" in asked.stderr) == (4, True)
