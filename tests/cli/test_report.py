"""The account in `orchestrator report`."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest

from orchestrator.api.disruption.account import Entry
from orchestrator.api.disruption.rollout import RolloutNode, RolloutStatus
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from tests.support.stack import cli

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def entry(full_name, team=None, replicas=2, **harm):
    namespace, name = full_name.split("/")
    fields = {"fewest_ready": replicas, "moves": 1, "labels": team and {"team": team}} | harm
    return Entry(kind="Deployment", namespace=namespace, name=name, replicas=replicas, **fields)


ACCOUNT = [
    entry("shop/web", "sales", replicas=4, moves=3),
    entry("shop/cart", "sales", fewest_ready=1),
    entry("data/ledger", "=1|<b>", replicas=1, fewest_ready=0, seconds_unavailable=12.5),
    entry("data/cache", replicas=1, fewest_ready=0, seconds_unavailable=3, down_since=NOON),
]


@pytest.fixture
def report(plane, fleet):
    def add(name, **fields):
        nodes = [RolloutNode(name="a", uid="1", stage="Done")]
        status = RolloutStatus(phase="Succeeded", started_at=NOON, finished_at=NOON, nodes=nodes, **fields)
        record = fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": name}, spec={"nodes": ["a"]}))
        fleet.api.set_status(NODE_ROLLOUT, record, status.stored())

    add("r", account=ACCOUNT)
    add("earlier", version=1)
    add("upgraded", account=ACCOUNT, is_account_partial=True)
    add("harmless")
    return lambda *arguments: cli("report", *arguments, env={"KUBECONFIG": str(plane.kubeconfig)})


def rows(result):
    return list(csv.reader(io.StringIO(result.stdout)))


def test_markdown_has_each_workload_namespace_and_label_with_the_worst_first(report):
    lines = report("r", "--group-by=team").stdout.splitlines()

    account = [
        each for each in lines[lines.index("## By team") : lines.index("## Nodes")] if each and "---" not in each
    ]
    assert account == [
        "## By team",
        "| team | Workloads | Moves | Fewest Ready | Seconds unavailable | Still down since |",
        "| (no team) | 1 | 1 | 0 of 1 | 3 | 2030-01-01T12:00:00Z |",
        r"| =1\|\<b\> | 1 | 1 | 0 of 1 | 12.5 |  |",
        "| sales | 2 | 4 | 5 of 6 | 0 |  |",
        "## Namespaces",
        "| Namespace | Workloads | Moves | Fewest Ready | Seconds unavailable | Still down since |",
        "| data | 2 | 2 | 0 of 2 | 15.5 | 2030-01-01T12:00:00Z |",
        "| shop | 2 | 4 | 5 of 6 | 0 |  |",
        "## Workloads",
        "| Workload | Moves | Fewest Ready | Seconds unavailable | Still down since |",
        "| Deployment data/cache | 1 | 0 of 1 | 3 | 2030-01-01T12:00:00Z |",
        "| Deployment data/ledger | 1 | 0 of 1 | 12.5 |  |",
        "| Deployment shop/cart | 1 | 1 of 2 | 0 |  |",
        "| Deployment shop/web | 3 | 4 of 4 | 0 |  |",
    ]


def test_json_has_the_sums_beside_the_rollouts_own_fields(report):
    document = json.loads(report("r", "--group-by=team", "-ojson").stdout)

    assert (document["name"], document["nodes"][0]["name"], document["account"][0]["name"]) == ("r", "a", "cache")
    assert [(each["name"], each["moves"]) for each in document["accountByNamespace"]] == [("data", 2), ("shop", 4)]
    assert [each.get("name") for each in document["accountByLabel"]] == [None, "=1|<b>", "sales"]


def test_csv_is_of_nodes_unless_the_account_is_asked_for_and_runs_no_formula(report):
    nodes, account, grouped = (
        rows(report("r", "-ocsv", *each)) for each in ([], ["--account"], ["--group-by", "team"])
    )

    assert [each[0] for each in nodes] == ["Node", "a"]
    assert [each[0] for each in account] == ["Scope", *["namespace"] * 2, *["workload"] * 4]
    assert ["workload", "data", "Deployment", "ledger", "1", "0", "1", "12.5", ""] in account
    assert [each[3] for each in grouped if each[0] == "label"] == ["(no team)", "'=1|<b>", "sales"]


def test_rollout_without_an_account_says_why(report):
    assert "an earlier release" in report("earlier").stdout
    assert "an earlier release" in json.loads(report("earlier", "-ojson").stdout)["accountMessage"]
    assert "an earlier release" in report("earlier", "-ocsv", "--account").stderr
    assert "No finished command has moved" in report("harmless").stdout


def test_account_that_an_upgrade_has_cut_short_says_so_beside_its_rows(report):
    markdown, document = report("upgraded").stdout, json.loads(report("upgraded", "-ojson").stdout)

    assert "is not counted" in markdown
    assert "| Deployment shop/web | 3 |" in markdown
    assert "is not counted" in document["accountMessage"]
    assert len(document["account"]) == len(ACCOUNT)
    assert "is not counted" in report("upgraded", "-ocsv", "--account").stderr
