"""Gates in the life of a command."""

import json
import re

import pytest

from orchestrator import Phase, Refused
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import DAEMON_SET, JOB, POD, RESOURCE_QUOTA
from orchestrator.kube.objects.meta import is_true, labels_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.clients import kube_transport
from tests.support.examples import apply, example
from tests.support.manifests.rules import apart_from


def states(status):
    return [(each.name, each.state) for each in status.gates]


def decide(fleet, gate, approved=True, subject="c", **more):
    return kube_transport(fleet.api).decide(ApprovalSpec(subject=subject, gate=gate, approved=approved, **more))


def is_at(gate):
    return lambda status: (gate, "Running") in states(status)


def job_pods(fleet):
    return fleet.api.items(POD, labelSelector="batch.kubernetes.io/job-name")


def test_gates_run_at_their_points_in_order_and_are_told_of_the_nodes(fleet, stepper, receiver):
    fleet.nodes("a", labels={"rack": "r1"})
    points = ["afterNode", "beforeCommit", "onNewNode", "beforeLaunch"]
    for point in points:
        fleet.gate(point.lower(), point, http={"url": receiver.url, "method": "POST"})

    stepper.start(candidates=["a"], launch=True, gates=[each.lower() for each in points])
    status = stepper.finish()

    first, new, _, last = asked = receiver.accepted()
    assert [each["at"] for each in asked] == points[::-1]
    assert (status.phase, {state for _, state in states(status)}) == (Phase.SUCCEEDED, {"Passed"})
    assert (first["node"], first["nodeLabels"]["rack"], first["newNodes"]) == ("a", "r1", [])
    assert [new["node"]] == last["newNodes"] == [status.nodes[1].node]
    assert fleet.cordoned() == fleet.marked() == []


def test_first_gate_holds_the_command_with_its_node_untouched_and_fails_closed_in_time(fleet, stepper, receiver):
    fleet.nodes("a")
    fleet.secret("hook", header="Bearer long-and-secret\n")
    receiver.status, receiver.answer = 503, "no: long-and-secret"
    check = {"url": receiver.url, "secretHeaders": {"Authorization": {"name": "hook", "key": "header"}}}
    fleet.gate("ok", "beforeLaunch", timeout="1h", http=check)

    status = stepper.start(candidates=["a"], launch=True, gates=["ok"])
    assert (status.reason, status.message) == ("WaitingForGates", "gate ok: answered 503: no: (secret)")
    assert (fleet.marked(), fleet.claim_names()) == ([], ["a-claim"])
    headers = receiver.requests[0].headers
    assert (headers["Authorization"], headers["X-Gate-Nodes"]) == ("Bearer long-and-secret", "a")

    stepper.advance(minutes=59)
    assert stepper.settle("c").phase is Phase.WAITING
    stepper.advance(minutes=2)
    status = stepper.finish()
    assert (status.phase, status.reason) == (Phase.FAILED, "GateFailed")
    assert "not passed within 1h" in status.message and fleet.is_alive("a")


@pytest.mark.parametrize(
    ("fault", "words"), [("redirect", "answered 302"), ("closed", "no answer"), ("secret", "there is no Secret")]
)
def test_gate_that_cannot_be_asked_does_not_pass(fleet, stepper, receiver, fault, words):
    fleet.plain("a")
    secrets = {"Authorization": {"name": "missing", "key": "k"}} if fault == "secret" else {}
    fleet.gate("ok", "beforeCommit", http={"url": receiver.url, "secretHeaders": secrets})
    if fault == "redirect":
        receiver.status, receiver.answer_headers = 302, {"Location": f"{receiver.url}/elsewhere"}
    if fault == "closed":
        receiver.close()

    status = stepper.start(candidates=["a"], gates=["ok"])
    assert status.committed_at is None and words in status.message
    assert all(each.path == "/" for each in receiver.requests)

    fleet.api.delete(GATE, fleet.api.get(GATE, "ok"))
    assert stepper.finish().message == "gate ok failed: it was deleted; rolled back"


@pytest.mark.parametrize(
    ("gate", "change", "words"),
    [("now", "edit", "was edited"), ("last", "edit", "was edited"), ("last", "delete", "was deleted")],
)
def test_gate_that_changes_while_it_is_needed_stops_the_command_before_its_commit(
    fleet, stepper, receiver, gate, change, words
):
    fleet.plain("a")
    fleet.gate("now", "beforeCommit", http={"url": receiver.url})
    fleet.gate("last", "afterNode", http={"url": receiver.url})
    receiver.status = 503
    stepper.start(candidates=["a"], action="drain", gates=["now", "last"])
    fleet.patch(GATE, gate, {"spec": {"timeout": "1h"}})
    assert stepper.settle("c").phase is Phase.WAITING

    if change == "edit":
        fleet.patch(GATE, gate, {"spec": {"http": {"url": f"{receiver.url}/lenient"}}})
    else:
        fleet.api.delete(GATE, fleet.api.get(GATE, gate))
    receiver.status = 200

    status = stepper.finish()
    assert (status.reason, status.committed_at) == ("GateFailed", None)
    assert status.message.startswith(f"gate {gate} failed: it {words}")


def test_gates_that_cannot_be_read_let_nothing_begin_or_commit(fleet, proxy, stepper, receiver):
    fleet.plain("a", "b")
    fleet.gate("ok", "beforeCommit", http={"url": receiver.url}, selector={})
    receiver.status = 503
    stepper.start(candidates=["a"], action="drain")

    proxy.on("GET .*/gates", status=403)
    receiver.status = 200

    begun, new = stepper.settle("c"), stepper.start("new", candidates=["b"], action="drain")
    assert (begun.committed_at, new.phase) == (None, Phase.PENDING)
    assert "/gates/ok answered 403" in begun.last_error and "/gates answered 403" in new.last_error


def test_gate_that_cannot_be_honoured_is_refused_with_the_cluster_untouched(fleet, stepper):
    fleet.plain("a", role="db")
    fleet.gate("first", "beforeRollout", approval={})
    fleet.gate("new", "onNewNode", approval={})

    assert (
        "there is no Gate frist; the cluster has first, new"
        in stepper.refusal("1", candidates=["a"], gates=["frist"])[1]
    )
    assert "this is no rollout" in stepper.refusal("2", candidates=["a"], gates=["first"])[1]
    assert "brings no new node" in stepper.refusal("3", candidates=["a"], gates=["new"])[1]

    fleet.gate("broken", "beforeCommit", job={"template": {}}, selector={"matchLabels": {"role": "db"}})
    fleet.plain("b")
    assert stepper.refusal("4", candidates=["a"])[0] == "GateFailed"
    assert stepper.start(candidates=["b"]).committed_at


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"approval": {}, "selecter": {}}, "unknown field spec.selecter"),
        ({"http": {"url": "http://127.0.0.1", "secretHeader": {}}}, "unknown field spec.http.secretHeader"),
        ({"approval": {}, "http": {"url": "http://127.0.0.1"}}, "exactly one of"),
        ({"prometheus": {"url": "http://127.0.0.1", "query": "up"}}, "passIf"),
        ({"http": {"url": "http://me:password@127.0.0.1"}}, "spec.http.url"),
        ({"approval": {}, "timeout": "10"}, "spec.timeout"),
    ],
)
def test_faulty_gate_is_refused_when_it_is_applied(fleet, spec, words):
    with pytest.raises(KubeError, match=words):
        fleet.gate("g", "beforeCommit", **spec)


def test_approval_applies_by_selector_outlasts_the_commands_timeout_and_is_recorded(fleet, stepper):
    fleet.nodes("a", pool="databases")
    fleet.nodes("b")
    apply(fleet.api, example("approval"))
    assert [each.name for each in stepper.plan(candidates=["a"]).plan.gates] == ["dba"]
    assert stepper.start("other", candidates=["b"]).gates is None

    assert stepper.start(candidates=["a"]).remedy == "orchestrator approve c dba"
    stepper.advance(hours=7)
    assert stepper.settle("c").phase is Phase.WAITING
    name = decide(fleet, "dba", comment="backed up").decided_by

    (gate,) = (status := stepper.finish()).gates
    assert (status.phase, gate.decided_by, gate.second_person) == (Phase.SUCCEEDED, name, False)
    assert gate.message == f"approved by {name}: backed up; no second person was proved"
    with pytest.raises(Refused, match="it is Passed"):
        decide(fleet, "dba")


def test_rejection_rolls_back(fleet, stepper):
    fleet.nodes("a")
    fleet.gate("person", "beforeCommit", approval={})
    stepper.start(candidates=["a"], launch=True, gates=["person"])
    stepper.until(is_at("person"))

    decide(fleet, "person", approved=False)

    assert stepper.finish().reason == "GateFailed"
    assert (fleet.claim_names(), fleet.marked()) == (["a-claim"], [])


def test_check_that_passed_before_a_long_approval_is_asked_again_at_the_commit(fleet, stepper, receiver):
    fleet.plain("a")
    fleet.gate("healthy", "beforeCommit", http={"url": receiver.url})
    fleet.gate("person", "beforeCommit", approval={})
    stepper.start(candidates=["a"], gates=["healthy", "person"])

    receiver.status = 500
    decide(fleet, "person")
    status = stepper.settle("c")
    assert (status.committed_at, states(status)) == (None, [("healthy", "Running"), ("person", "Passed")])

    receiver.status = 204
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_failed_burn_in_leaves_the_old_node_serving_and_no_workload_ever_on_the_new_one(fleet, stepper, record_changes):
    fleet.nodes("a", pool="gpu")
    fleet.workload("web")
    fleet.workload("agent", kind=DAEMON_SET)
    # It would take any open node the moment that one came.
    fleet.workload("eager", pod=apart_from("web"), wait=False)
    apply(fleet.api, example("burn_in", script=("echo testing; sleep 1; exit 0", "echo GPU 3 is bad; sleep 1; exit 1")))
    seen = record_changes(POD)

    stepper.start(candidates=["a"], launch=True)
    status = stepper.finish()

    new, (gate,) = status.nodes[1], status.gates
    assert (status.reason, gate.node, gate.log, new.state) == ("GateFailed", new.node, "GPU 3 is bad\n", "Removed")
    assert "GPU 3 is bad" in status.message
    landed = {labels_of(pod).get("app", "job") for pod in seen if pod["spec"].get("nodeName") == new.node}
    assert landed == {"agent", "job"}
    assert fleet.homes("web") == ["a"] and is_true(fleet.pods("web")[0], "Ready") and fleet.taints("a") == {}


def test_callers_replacement_that_fails_its_gate_stays_cordoned_until_it_is_released(fleet, stepper):
    fleet.nodes("a", "b")
    fleet.job_gate("test", "onNewNode", "exit 1")

    assert stepper.start(candidates=["a"], replacements=["b-claim"], gates=["test"]).warnings is None

    assert stepper.finish().nodes[1].message == "stays cordoned, since it has not passed its gates"
    assert fleet.cordoned() == ["b"] and markers.is_drained(fleet.node("b"))


def test_untested_node_stays_closed_however_the_command_ends_and_opens_when_a_later_one_passes_it(fleet, stepper):
    fleet.nodes("a", "b", "serving")
    fleet.pod("tenant", "serving")
    fleet.gate("test", "onNewNode", approval={})
    stepper.start(candidates=["a"], replacements=["b-claim", "serving-claim"], gates=["test"])

    stepper.client.cancel("c", 0)
    stepper.finish()
    assert fleet.cordoned() == ["b"]

    stepper.start("again", candidates=["a"], replacements=["b-claim"], gates=["test"])
    decide(fleet, "test", subject="again")
    assert (stepper.finish("again").phase, fleet.cordoned()) == (Phase.SUCCEEDED, [])


def test_machine_that_no_gate_will_test_any_more_is_deleted_after_terminate_first(fleet, stepper):
    fleet.nodes("a")
    fleet.gate("test", "onNewNode", approval={})
    stepper.start(candidates=["a"], launch=True, terminate_first=True, gates=["test"], expect={"kernelVersion": "9"})

    assert (stepper.finish().reason, fleet.claim_names()) == ("ExpectationNotMet", [])


def test_gate_for_new_nodes_selects_by_what_they_will_be(fleet, stepper):
    fleet.nodes("cpu")
    fleet.nodes("gpu", pool="gpu")
    apply(fleet.api, example("burn_in"))

    assert stepper.plan(candidates=["cpu"], launch=True, to_node_pool="gpu").plan.gates[0].name == "burn-in"
    assert stepper.plan(candidates=["gpu"], launch=True, to_node_pool="default").plan.gates == []


def test_job_runs_once_although_answers_are_lost_and_gets_its_facts_as_variables(fleet, proxy, stepper, record_changes):
    fleet.plain("a", "b", rack="r1")
    fleet.job_gate("save", "beforeLaunch", "echo saved")
    proxy.on("POST .*/jobs", lose_answer=True, times=1)
    proxy.on("PATCH .*/jobs", lose_answer=True, times=1)
    seen = record_changes(POD)

    stepper.start(candidates=["a"], gates=["save"])
    (gate,) = stepper.finish().gates

    assert (gate.state, gate.log) == ("Passed", "saved\n")
    (pod,) = {each["metadata"]["uid"]: each for each in seen}.values()
    variables = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"] if "value" in each}
    assert (variables["GATE_NODE"], json.loads(variables["GATE_NODE_LABELS"])["rack"]) == ("a", "r1")
    assert pod["spec"]["containers"][0]["command"] == ["sh", "-c", "echo saved"]


def test_job_that_is_deleted_before_its_result_was_seen_fails_and_does_not_run_again(fleet, proxy, stepper):
    fleet.plain("a", "b")
    fleet.job_gate("save", "beforeCommit", "sleep 3600")
    stepper.start(candidates=["a"], gates=["save"])

    fleet.api.delete(JOB, fleet.api.items(JOB)[0], propagationPolicy="Background")

    assert "was deleted before its result was seen" in stepper.finish().message
    assert len(proxy.seen("POST .*/jobs")) == 1


@pytest.mark.parametrize("ending", ["Failed", "Cancelled"])
def test_job_that_nothing_waits_for_any_more_is_stopped_and_its_log_kept(fleet, stepper, ending):
    fleet.plain("a", "b")
    fleet.job_gate("slow", "beforeCommit", "echo halfway; sleep 3600")
    stepper.start(candidates=["a"], gates=["slow"])
    eventually(lambda: any(is_true(pod, "Ready") for pod in job_pods(fleet)))

    stepper.advance(minutes=11) if ending == "Failed" else stepper.client.cancel("c", 0)

    status = stepper.finish()
    assert (status.phase, status.gates[0].log, fleet.api.items(JOB)) == (ending, "halfway\n", [])


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [("quota", "cannot create its pod: .*exceeded quota: no-pods"), ("room", "has no node for its pod: .*selector")],
)
def test_job_whose_pod_cannot_run_says_why(fleet, stepper, request, obstacle, words):
    fleet.plain("a")
    pod = {"containers": [{"name": "main", "image": "simulated"}], "nodeSelector": {"no": "such"}}
    fleet.gate("save", "beforeLaunch", job={"template": {"spec": pod}})
    if obstacle == "quota":
        metadata = {"name": "no-pods", "namespace": "kube-system"}
        quota = fleet.api.create(RESOURCE_QUOTA, RESOURCE_QUOTA.new(metadata, spec={"hard": {"pods": "0"}}))
        request.addfinalizer(lambda: fleet.api.delete(RESOURCE_QUOTA, quota))
        full = {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}
        fleet.patch(RESOURCE_QUOTA, "no-pods", full, "kube-system", "status")
    stepper.start(candidates=["a"], action="drain", gates=["save"])

    stepper.until(lambda status: re.search(words, status.message))
    stepper.advance(minutes=11)

    assert re.search(f"not passed within 10m: Job .* {words}", stepper.finish().message)


def test_last_gate_waits_for_the_pods_and_its_failure_rolls_nothing_back(fleet, stepper, receiver):
    fleet.plain("a")
    fleet.workload("web", annotations={"sandbox.orchestrator.dev/start-delay": "500ms"})
    fleet.plain("b")
    fleet.gate("smoke", "afterNode", http={"url": receiver.url})
    receiver.status = 500
    stepper.start(candidates=["a"], gates=["smoke"])

    stepper.until(is_at("smoke"))
    assert is_true(fleet.pods("web")[0], "Ready")
    stepper.advance(minutes=11)

    status = stepper.finish()
    assert (status.phase, status.reason, fleet.node("a")) == (Phase.FAILED, "GateFailed", None)
    assert status.message.endswith("It had retired a, and nothing was rolled back")


def test_prometheus_is_asked_as_written_and_an_empty_answer_means_what_the_gate_says(fleet, stepper, prometheus):
    def answer(name, **check):
        fleet.plain(name)
        fleet.gate(name, "beforeCommit", prometheus={"url": prometheus.url, **check})
        (gate,) = stepper.start(name, candidates=[name], gates=[name]).gates
        return gate.state, gate.message

    prometheus.fire("sick")

    assert answer("a", query="no_such_metric", passIf="empty") == ("Passed", "the query gives no series")
    assert answer("b", query="no_such_metric", passIf="notEmpty") == ("Running", "the query gives no series")
    assert answer("c", query="up == 1", passIf="notEmpty")[0] == "Passed"
    assert answer("well", query="ALERTS", passIf="empty", nodeLabel="node")[0] == "Passed"
    assert 'alertname="ShopIsDown"' in answer("sick", query="ALERTS", passIf="empty", nodeLabel="node")[1]
    fleet.plain("quiet")
    fleet.gate(
        "each",
        "beforeLaunch",
        prometheus={"url": prometheus.url, "query": "ALERTS", "passIf": "notEmpty", "nodeLabel": "node"},
    )
    stepper.client.cancel("sick", 0), stepper.finish("sick")
    assert stepper.start("both", candidates=["sick", "quiet"], gates=["each"]).message.endswith("no series for quiet")
    assert answer("f", query="up * 0 / 0", passIf="notEmpty")[1].endswith("which proves nothing")
    assert "parse error" in answer("d", query="ALERTS{", passIf="empty")[1]
    assert "not an instant vector" in answer("e", query="0", passIf="notEmpty")[1]
