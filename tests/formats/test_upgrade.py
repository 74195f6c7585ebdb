"""This code takes over from each release in the middle of its work.

The tests of a release share one run, in which real processes finish that work on a sandbox and a Redis of their own.
"""

import json

import pytest
from celery import Celery

from orchestrator import Client, Refused, Status
from orchestrator.kube.objects.meta import annotations_of, name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.formats.finishing import UNDECIDED, finished
from tests.formats.half_done import OUTDATED, REQUESTED_ROLLOUT
from tests.formats.releases import RELEASES, commands_in, contains, load
from tests.formats.snapshot import KINDS
from tests.support.http import TOKEN
from tests.support.tools import ROOT

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def expected(release):
    """The message `sent` was never admitted. It asks to delete a node with no provider, which is now refused."""
    ending = load(release, "ending")
    ending["commands"]["sent"] = "Refused CannotTerminate"
    ending["made"].remove("Disruption/sent")
    ending["machines"] = sorted([*ending["machines"], "Node/sent"])
    return ending


@pytest.fixture(scope="module")
def run(release, expected, tmp_path_factory):
    installed, stored = load(release, "installed")["objects"], load(release, "stored")
    with finished(ROOT, tmp_path_factory.mktemp("upgrade"), installed, stored, expected["commands"]) as run:
        yield run


@pytest.fixture
def past_the_first_release(release):
    if release == "662b6ac":
        pytest.skip("it had no gates, reboots or policies, and none of its pinned rollouts came from its client")


def test_commands_end_as_the_release_would_have_ended_them(run, expected):
    assert run.ending["commands"] == expected["commands"]
    for each in ("finished", "waiting", "unanswered", "surging", "draining", "deleting", "pending"):
        assert run.ending["commands"][each] == "Succeeded Completed"
    assert run.ending["commands"]["rolling-back"] == "Cancelled Cancelled"


def test_only_a_rollout_that_had_begun_a_node_has_a_partial_account(run):
    rollouts = run.fleet.api.items(KINDS["NodeRollout"])

    assert [each["metadata"]["name"] for each in rollouts if each["status"].get("isAccountPartial")] == ["active"]
    assert len(rollouts) > 1


def test_only_a_command_that_the_release_had_committed_has_a_partial_account(run):
    statuses = {name_of(each): each["status"] for each in run.fleet.api.items(KINDS["Disruption"])}

    assert statuses["draining"]["isAccountPartial"]
    assert "isAccountPartial" not in statuses["waiting"]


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


def test_what_the_release_cached_is_deleted(run):
    redis = run.redis_server.redis

    assert any(":mirror:" in key for key, *_ in run.stored["redis"])
    assert redis.keys("*:mirror:*") + redis.keys("*:held-by-pdb") == []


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

    drains = [each for each in commands_in(run.stored).values() if each["action"] == "drain"]
    drained = sorted(node for each in drains for node in each["candidates"])
    assert fleet.cordoned() == drained and {"drained", "draining"} <= set(drained)
    run.checkout.cli("release", *drained)

    eventually(lambda: (fleet.marked(), left(), fleet.cordoned(), fleet.placeholders()) == ([], [], [], []))


def test_commands_keep_the_options_that_they_were_given(run):
    before = commands_in(run.stored)
    with Client(run.redis_server.url) as client:
        after = {name: client.get(name) for name in before}

    assert {name: each.request() for name, each in after.items()} == {
        name: Status.parse(each).request() for name, each in before.items()
    }
    assert [name for name, each in after.items() if not each.earlier_defaults] == []
    assert [name for name, each in after.items() if each.surge is not False] == ["surging"]
    assert [name for name, each in after.items() if each.surged] == ["surging"]
    assert not any(each.checks_placement or each.proof for each in after.values() if not each.awaits_capacity)


def _by_redis(run, body):
    with Client(run.redis_server.url) as client:
        return _is_taken_for_the_same(lambda: client.submit(body))


def _by_http(run, body):
    with Client(run.checkout.http.url, token=TOKEN) as client:
        return _is_taken_for_the_same(lambda: client.submit(body))


def _by_celery(run, body):
    """Its sender hears nothing, and a refusal is stored under the task's id."""
    redis = run.redis_server.redis
    with Celery(broker=run.redis_server.url, set_as_current=False) as app:
        task = app.send_task("orchestrator.submit", [body], queue="disruption")
        # One queue hands its messages out in order, so the first has been taken once the second has had an effect.
        later = app.send_task("orchestrator.submit", [{}], queue="disruption")
    eventually(lambda: run.checkout.http.get(f"/v1/commands/{later.id}").status == 200)
    eventually(lambda: not any(task.id in each for each in redis.hvals("unacked")))
    return run.checkout.http.get(f"/v1/commands/{task.id}").status == 404


def _is_taken_for_the_same(submit):
    try:
        submit()
    except Refused as error:
        assert "a different" in str(error)
        return False
    return True


@pytest.mark.parametrize("is_same", [_by_redis, _by_http, _by_celery])
def test_the_same_id_and_body_are_still_the_same_command(run, is_same):
    replaced = {"id": "replaced", "candidates": ["replaced"], "launch": True}
    surging = {"id": "surging", "candidates": ["surging"], "timeout": "1h"}
    before = run.checkout.http.get("/v1/commands/replaced").json()

    assert is_same(run, replaced)
    assert is_same(run, replaced | {"surge": False})
    assert is_same(run, surging | {"surge": True})
    assert not is_same(run, replaced | {"surge": True})
    assert not is_same(run, surging)
    assert run.checkout.http.get("/v1/commands/replaced").json() == before


@pytest.mark.usefixtures("past_the_first_release")
def test_the_same_name_and_body_are_still_the_same_rollout(run):
    def start(**command):
        body = REQUESTED_ROLLOUT | {"command": REQUESTED_ROLLOUT["command"] | command}
        return run.checkout.http.post("/v1/rollouts", body).status

    assert run.fleet.api.get(KINDS["NodeRollout"], "requested")["spec"]["command"]["surge"] is False
    assert [start(), start(surge=False), start(surge=True), start(force=True)] == [200, 200, 409, 409]
    assert "requested" in run.checkout.cli(
        "rollout", "start", "--name=requested", "-l", "group=requested", "--timeout=1h"
    )


@pytest.mark.usefixtures("past_the_first_release")
def test_work_that_was_past_its_commit_or_waiting_for_a_person_succeeds(run):
    before = commands_in(run.stored)

    assert before["moving"]["proof"] and before["moving"]["phase"] == "Terminating"
    assert (before["rebooting"]["activity"], before["surging"]["activity"]) == ("Rebooting", "Surging")
    assert before["bare"]["phase"] == "Pending" and "placement" not in before["bare"]
    for each in ("moving", "rebooting", "bare", "approved", UNDECIDED):
        assert run.ending["commands"][each] == "Succeeded Completed"


@pytest.mark.usefixtures("past_the_first_release")
def test_a_standing_policy_starts_its_next_rollout_with_the_new_defaults(run):
    api = run.fleet.api

    def ended():
        started = api.items(KINDS["NodeRollout"], labelSelector="orchestrator.dev/policy=standing")
        return [each for each in started if each.get("status", {}).get("finishedAt")]

    run.fleet.annotate(KINDS["Node"], "watched", {OUTDATED: "true"})

    (rollout,) = eventually(ended)
    command = run.checkout.http.get(f"/v1/commands/{rollout['status']['nodes'][0]['command']}").json()
    assert (rollout["status"]["phase"], command["phase"]) == ("Succeeded", "Succeeded")
    assert "surge" not in rollout["spec"].get("command", {})
    assert not {"surge", "placement", "earlierDefaults"} & command.keys()
