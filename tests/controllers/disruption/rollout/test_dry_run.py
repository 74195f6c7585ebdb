"""A rollout's dry run and its start, from the command line to a worker and back."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import typer

from orchestrator import Client, Unavailable
from orchestrator.api.disruption.rollout import RolloutRequest
from orchestrator.cli.commands import rollout as verbs
from orchestrator.cli.flags.common import Format
from orchestrator.client import waiting
from orchestrator.controllers.disruption.rollout import reading
from orchestrator.engine import presence
from orchestrator.kube.objects.kinds import STATEFUL_SET
from orchestrator.sdk.testing.waiting import eventually
from tests.support.clients import kube_transport

REQUEST = RolloutRequest(selector="role=metal", action="drain")


@pytest.fixture
def client(fleet, redis_server):
    return Client(transport=kube_transport(fleet.api, redis_url=redis_server.url))


@pytest.fixture
def preview(client, stepper, capsys):
    """Runs a single pass. Returns the exit code and what was printed."""

    def run(output=Format.TEXT, request=REQUEST):
        presence.announce(stepper.redis, "disruption", "stepper")
        stepper.sync()
        earlier = set(stepper.redis.hkeys(stepper.work_queue.entries_key))
        with ThreadPoolExecutor(1) as caller:
            asked = caller.submit(verbs.preview_rollout, client, request, output)
            (key,) = eventually(lambda: set(stepper.redis.hkeys(stepper.work_queue.entries_key)) - earlier)
            capsys.readouterr()
            stepper.step(key)
            try:
                asked.result()
            except typer.Exit as stopped:
                return stopped.exit_code, capsys.readouterr().out
        return 0, capsys.readouterr().out

    return run


def test_one_pass_plans_every_node_and_leaves_nothing_behind(fleet, stepper, preview):
    fleet.plain("a", "b", "c", role="metal")
    before = stepper.writes()

    code, text = preview()

    assert (code, text.splitlines()[0]) == (0, "Nodes, in order: a, b, c")
    assert (stepper.writes(), stepper.redis.keys("*:plan:*")) == (before, [])


def test_it_exits_with_3_for_a_blocker(fleet, preview):
    fleet.plain("a", role="metal")
    fleet.pod("bare", "a")

    code, text = preview(Format.JSON)

    assert (code, '"reason": "Blocked"' in text) == (3, True)


def test_it_ends_with_the_outages_the_blockers_and_a_forecast_that_names_what_is_not_measured(fleet, preview):
    fleet.plain("a", role="metal")
    fleet.workload("db", kind=STATEFUL_SET)
    fleet.pod("bare", "a")
    fleet.plain("spare")

    _, text = preview()

    ending = " ".join(text.partition("Expected outages:")[2].split())
    assert re.match("WORKLOAD .* StatefulSet default/db .* Blockers: .*default/bare.* Forecast: ", ending)
    for words in ("Duration: at least", "Outages: StatefulSet default/db", "Blockers: 1,", "how long each node stays"):
        assert words in ending.partition("Forecast:")[2]


def test_forecast_lends_no_budget_the_room_of_another_nor_of_a_node_that_needs_none(fleet, preview):
    def plan(**fields):
        request = RolloutRequest(selector="karpenter.sh/nodepool", action="drain", max_parallel=9, **fields)
        return json.loads(preview(Format.JSON, request)[1])["plan"]

    fleet.pool("tight", budgets=[{"nodes": "1"}])
    fleet.nodes("a", "b", "c", "d", pool="tight")
    fleet.pool("wide", budgets=[{"nodes": "10"}])
    fleet.nodes("e", pool="wide")
    fleet.nodes("f")

    both, tight = plan(), plan(node_pool="tight")

    assert "budgets allow only 3 of its nodes at a time, and not 9" in both["warnings"]
    assert both["forecast"]["seconds"] == tight["forecast"]["seconds"]


def test_forecast_takes_nodes_side_by_side_though_time_ran_out_before_they_were_read(fleet, preview, monkeypatch):
    def plan():
        request = RolloutRequest(selector="karpenter.sh/nodepool", action="drain", max_parallel=4)
        return json.loads(preview(Format.JSON, request)[1])["plan"]

    fleet.pool("wide", budgets=[{"nodes": "10"}])
    fleet.nodes("a", "b", "c", "d", pool="wide")
    whole, preflights = plan(), reading.preflights
    monkeypatch.setattr(reading, "preflights", lambda *args, **named: list(preflights(*args, **named))[:1])

    cut_short = plan()

    assert any(each.startswith("only 1 of the 4 nodes") for each in cut_short["warnings"])
    assert cut_short["forecast"]["seconds"] == whole["forecast"]["seconds"] > 0


def test_start_goes_on_waiting_while_a_worker_puts_the_nodes_in_order(fleet, stepper, client, monkeypatch, capsys):
    def count_workers_and_let_one_finish():
        stepper.step("rollout/r")
        return 1

    fleet.plain("a", role="metal")
    monkeypatch.setattr(verbs, "VERDICT_SECONDS", 0)
    monkeypatch.setattr(client, "workers", count_workers_and_let_one_finish)

    verbs._begin(client, REQUEST.model_copy(update={"name": "r"}), Format.TEXT, wait=False, yes=True)

    printed = capsys.readouterr()
    assert "r  Running" in printed.out and "no worker" not in printed.err


def test_with_no_worker_it_says_so_and_withdraws_its_request(client, redis_server, monkeypatch):
    monkeypatch.setattr(waiting, "NO_WORKER_SECONDS", 0)

    with pytest.raises(Unavailable, match="no worker made the plan"):
        client.rollouts.plan(REQUEST)

    assert redis_server.redis.keys("*request:plan:*") == []
