"""This code takes over from each release in the middle of its work, and offers all that the release did.

The tests share one run, in which real processes finish that work on a sandbox and a Redis of their own.
"""

import json

import pytest

from orchestrator.kube.objects.meta import annotations_of, name_of
from tests.formats import surface
from tests.formats.finishing import finished
from tests.formats.releases import RELEASES, commands_in, contains, load
from tests.formats.snapshot import KINDS
from tests.support.tools import ROOT
from tests.support.waiting import eventually

_AT_REST = ("python", "cli", "http", "settings", "celery", "crds", "reasons", "marker names")
_AT_WORK = ("redis keys", "metrics", "markers")


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def expected(release):
    return load(release, "ending")


@pytest.fixture(scope="module")
def run(release, expected, tmp_path_factory):
    installed, stored = load(release, "installed")["objects"], load(release, "stored")
    with finished(ROOT, tmp_path_factory.mktemp("upgrade"), installed, stored, expected["commands"]) as run:
        yield run


@pytest.fixture(scope="module")
def offered(run):
    return surface.at_rest(run.checkout) | run.surface


def test_commands_end_as_the_release_would_have_ended_them(run, expected):
    assert run.ending["commands"] == expected["commands"]
    for each in ("finished", "waiting", "unanswered", "surging", "draining", "deleting", "pending", "sent"):
        assert run.ending["commands"][each] == "Succeeded Completed"
    assert run.ending["commands"]["rolling-back"] == "Cancelled Cancelled"


def test_rollouts_frameworks_flows_and_workflows_end_as_the_release_would_have_ended_them(run, expected):
    assert run.ending["objects"] == expected["objects"]
    assert {each["status"]["phase"] for each in run.fleet.api.items(KINDS["NodeRollout"])} == {"Succeeded"}
    assert run.ending["objects"]["Framework/job"] == "Succeeded in attempt 0, with task attempts [0]"
    assert run.ending["objects"]["JobFlow/test"] == "Succeed"
    assert run.ending["objects"]["Workflow/wf"] == "Accomplished"


def test_nothing_is_made_twice_and_what_is_made_has_the_name_that_the_release_gives_it(run, expected):
    assert run.ending["made"] == expected["made"]


def test_the_replacements_that_the_release_launched_stay_and_their_candidates_go(run, expected):
    waited_for = {
        f"NodeClaim/{node['name']}"
        for status in commands_in(run.stored).values()
        for node in status["nodes"]
        if status["phase"] == "Waiting" and node["role"] == "replacement"
    }

    assert run.ending["machines"] == expected["machines"]
    assert waited_for and waited_for <= set(run.ending["machines"])


def test_finished_commands_read_back_whole_and_the_others_keep_their_history(run):
    for name, stored in commands_in(run.stored).items():
        status = run.checkout.http.get(f"/v1/commands/{name}").json()
        if "finishedAt" in stored:
            assert contains(status, stored), (status, stored)
        else:
            assert contains(status["history"][: len(stored["history"])], stored["history"]), (status, stored)


def test_no_queued_message_and_no_record_is_set_aside(run):
    pools = run.checkout.http.get("/v1/overview").json()["pools"]

    assert {pool["setAside"] for pool in pools} == {0}


def test_a_spread_counts_the_pod_that_was_placed_and_gives_up_the_one_that_never_came(run):
    api = run.fleet.api

    def counted():
        return api.get(KINDS["WorkloadSpread"], "ws", "default")["status"]["subsetStatuses"][0]

    query = {"fieldSelector": "involvedObject.name=ws,reason=CreatePodFailed"}
    events = eventually(lambda: api.request("GET", "/api/v1/namespaces/default/events", query=query)["items"])
    assert "pod reserved of subset a" in events[0]["message"]
    eventually(lambda: counted() == {"name": "a", "replicas": 1, "missingReplicas": 1})


def test_no_marker_is_left_once_the_drained_nodes_are_released(run):
    fleet = run.fleet

    def left():
        """By the release's names, since `Fleet.marked` would overlook a marker that this code no longer knows."""
        machines = [*fleet.api.items(KINDS["Node"]), *fleet.api.items(KINDS["NodeClaim"])]
        records = [*fleet.api.items(KINDS["Disruption"]), *fleet.api.items(KINDS["NodeRollout"])]
        texts = [(each, json.dumps([annotations_of(each), each["spec"]])) for each in machines]
        marked = [each for each, text in texts if '"orchestrator.dev/' in text]
        return [*map(name_of, marked), *(name_of(each) for each in records if each["metadata"].get("finalizers"))]

    assert fleet.cordoned() == ["drained", "draining"]
    run.checkout.cli("release", "drained", "draining")

    eventually(lambda: (fleet.marked(), left(), fleet.cordoned(), fleet.placeholders()) == ([], [], [], []))


@pytest.mark.parametrize("section", [*_AT_REST, *_AT_WORK])
def test_all_that_the_release_offered_is_still_offered(release, offered, section):
    promised = load(release, "surface")[section]

    assert promised
    assert surface.broken(promised, offered[section]) == []
