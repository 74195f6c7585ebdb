"""Our own drain, against the real Eviction API, scheduler and disruption controller."""

import json
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator import Phase, pki
from orchestrator.controllers.disruption.nodes.markers import DRAINED
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.admission import VALIDATING
from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, PDB, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import annotations_of, is_true, name_of, uid_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.repeats import thorough
from tests.support.fleet import STOP_DELAY

EMPTY_DIR = {"volumes": [{"name": "tmp", "emptyDir": {}}]}


def pods_on(fleet, node):
    return sorted(name_of(pod).split("-")[0] for pod in fleet.api.items(POD, fieldSelector=f"spec.nodeName={node}"))


def test_drain_evicts_ordinary_and_finished_pods_and_leaves_the_node_cordoned_until_it_is_released(
    fleet, proxy, stepper
):
    fleet.plain("a")
    fleet.workload("daemon", kind=DAEMON_SET, pod=EMPTY_DIR)
    fleet.workload("web")
    fleet.pod("mirror", "a", {"kubernetes.io/config.mirror": "x"})
    fleet.pod("finished", "a", {PREFIX + "exit-code": "0"}, **EMPTY_DIR)
    eventually(lambda: fleet.api.get(POD, "finished", "default")["status"]["phase"] == "Succeeded")

    stepper.start(candidates=["a"], action="drain", placement=False)
    status = stepper.finish()

    assert (status.phase, status.nodes[0].state) == (Phase.SUCCEEDED, "Drained")
    assert pods_on(fleet, "a") == ["daemon", "mirror"]
    assert [name.split("-")[0] for name in status.nodes[0].evicted] == ["default/finished", "default/web"]
    assert proxy.seen("DELETE") == []
    assert (fleet.cordoned(), fleet.marked(), stepper.claims()) == (["a"], [], {})

    assert stepper.start("back", candidates=["a"], action="release").phase is Phase.SUCCEEDED
    assert fleet.cordoned() == []
    assert DRAINED not in annotations_of(fleet.node("a"))
    eventually(lambda: "web" in pods_on(fleet, "a"))


def test_release_lifts_only_our_cordon(fleet, stepper):
    fleet.plain("a")
    fleet.patch(NODE, "a", {"spec": {"unschedulable": True}})
    assert stepper.refusal(candidates=["a"], action="release")[0] == "NotDrained"
    stepper.start(candidates=["a"], action="drain")

    assert stepper.start("back", candidates=["a"], action="release").message == "a keeps a cordon that is not ours"
    assert fleet.cordoned() == ["a"]


def test_delete_of_a_plain_node_drains_it_first_and_drain_of_a_karpenter_node_deletes_nothing(fleet, stepper):
    fleet.plain("plain")
    fleet.workload("web", annotations={STOP_DELAY: "1h"})
    (pod,) = fleet.pods("web")
    fleet.nodes("managed")

    stepper.start(candidates=["plain"])
    assert stepper.until(lambda status: "to stop" in status.message).nodes[0].state == "Draining"
    assert fleet.cordoned() == ["plain"]
    fleet.annotate(POD, name_of(pod), {STOP_DELAY: None}, "default")
    assert stepper.finish().phase is Phase.SUCCEEDED
    assert fleet.node("plain") is None

    assert stepper.start("d", candidates=["managed"], action="drain", grace_period=0, placement=False).committed_at
    assert stepper.finish("d").phase is Phase.SUCCEEDED
    assert fleet.is_alive("managed")


def test_blocker_that_arrives_after_the_commit_stops_that_nodes_evictions(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.workload("web")
    stepper.client.submit(id="c", candidates=["a"], action="drain", placement=False)
    stepper.step("c")
    stepper.step("c")
    fleet.pod("late", "a")

    assert "evicting nothing, because pod default/late" in stepper.settle("c").message
    assert (proxy.seen("eviction"), proxy.seen("PATCH .*/pods/")) == ([], [])


def test_eviction_denied_by_a_pdb_is_retried_until_the_deadline_and_then_only_our_cordon_is_lifted(
    fleet, proxy, stepper
):
    fleet.plain("ours", "theirs", "empty")
    fleet.patch(NODE, "theirs", {"spec": {"unschedulable": True}})
    for node in ("ours", "theirs"):
        fleet.pod(f"db-{node}", node, labels={"app": "db"})
    fleet.pod("free", "ours")
    fleet.pdb("db", minAvailable=2)

    # Or a change of a pod could wake it, which begins its backoff anew.
    stepper.lose_cache()
    stepper.start(candidates=["ours", "theirs", "empty"], action="drain", force=True)
    # By now the quick looks at a move that has just begun are over.
    stepper.advance(minutes=1)
    proxy.requests.clear()
    assert round(stepper.step("c").delay) >= 2
    assert len(proxy.seen("db-ours/eviction")) == 1
    assert fleet.cordoned() == ["empty", "ours", "theirs"]
    stepper.advance(minutes=61)
    status = stepper.settle("c")

    assert (status.phase, status.reason) == (Phase.FAILED, "StuckAfterCommit")
    assert "default/db-ours" in status.message
    assert "disruption budget db needs 2" in status.message
    assert status.nodes[0].evicted == ["default/free"]
    assert (fleet.cordoned(), fleet.marked()) == (["empty", "theirs"], [])


def test_stuck_drain_ends_though_one_node_refuses_to_be_uncordoned_and_that_is_swept_later(fleet, proxy, stepper):
    fleet.plain("a", "b")
    for node in "ab":
        fleet.block_drain(node)
    stepper.start(candidates=["a", "b"], action="drain", force=True)
    proxy.on("^PATCH /api/v1/nodes/a", status=403)

    stepper.advance(minutes=61)
    stepper.until(lambda status: status.ending and fleet.cordoned() == ["a"])
    stepper.advance(minutes=1)

    assert (stepper.finish().reason, fleet.cordoned()) == ("StuckAfterCommit", ["a"])
    proxy.heal()
    stepper.settle("c")
    assert (fleet.cordoned(), fleet.marked()) == ([], [])


def test_stuck_drain_of_more_nodes_than_a_slice_of_writes_ends(fleet, stepper, monkeypatch):
    monkeypatch.setattr("orchestrator.kube.client.limits.SERIAL_WRITES", 2)
    fleet.plain(*"abc")
    for node in "abc":
        fleet.block_drain(node)
    stepper.start(candidates=list("abc"), action="drain", force=True)

    stepper.advance(minutes=61)

    assert stepper.settle("c").reason == "StuckAfterCommit"
    assert (fleet.cordoned(), fleet.marked()) == ([], [])


def test_pod_under_several_pdbs_is_named_as_such_and_goes_once_a_person_has_fixed_that(fleet, stepper):
    fleet.plain("a")
    fleet.pod("db", "a", labels={"app": "db"})
    for name in ("one", "two"):
        fleet.pdb(name, app="db", minAvailable=0)

    fields = {"candidates": ["a"], "action": "drain", "force": True}
    assert "one and two, so it can never be evicted" in stepper.plan(**fields).plan.blockers[0].message
    assert stepper.refusal(**fields)[0] == "Blocked"

    message = stepper.start(**fields, override=["pdb"]).message
    assert "more than one PodDisruptionBudget" in message
    assert "Only a person can fix this" in message

    fleet.api.delete(PDB, fleet.api.get(PDB, "two", "default"))
    assert stepper.finish().phase is Phase.SUCCEEDED


@pytest.fixture
def webhook(fleet, tmp_path):
    """Denies evictions with the code in `verdict`, and allows them once that is gone."""
    verdict = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            preflight = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = {"uid": preflight.pop("request")["uid"], "allowed": not verdict, "status": verdict}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(preflight | {"response": answer}).encode())

    authority = pki.issue("CN=test-ca")
    identity = pki.issue("CN=webhook", authority)
    (tmp_path / "webhook.pem").write_text(identity.certificate_pem + identity.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "webhook.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bundle = b64encode(authority.certificate_pem.encode()).decode()
        hook = {
            "name": "migrations.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": bundle},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
        }
        fleet.api.create(VALIDATING, VALIDATING.new({"name": "test"}, webhooks=[hook]))
        yield verdict
        server.shutdown()


@pytest.mark.parametrize("code", [403, *thorough(429)])
def test_eviction_denied_by_a_webhook_is_retried(fleet, stepper, webhook, code):
    fleet.plain("a")
    fleet.workload("vm")
    fleet.plain("b")
    webhook.update(code=code, message="migration in progress")

    def webhook_is_in_force():
        try:
            fleet.api.evict({"metadata": {"name": "nobody", "namespace": "default", "uid": "x"}})
        except KubeError as error:
            return error.status == code

    eventually(webhook_is_in_force)

    stepper.start(candidates=["a"], action="drain")
    status = stepper.until(lambda status: "migration in progress" in status.message)
    assert status.last_error is None

    webhook.clear()
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_stateful_pod_recreated_elsewhere_under_its_name_is_untouched(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.workload("db", kind=STATEFUL_SET)
    fleet.plain("b")
    (old,) = fleet.pods("db")
    reborn = []

    def moves_first(_):
        fleet.api.delete(POD, old)
        reborn.extend(eventually(lambda: [pod for pod in fleet.pods("db") if is_true(pod, "Ready")]))

    proxy.on("eviction", times=1, before=moves_first)
    stepper.start(candidates=["a"], action="drain")

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert [uid_of(pod) for pod in fleet.pods("db")] == [uid_of(reborn[0])] != [uid_of(old)]


@pytest.mark.parametrize(("ready", "phase"), [("False", Phase.SUCCEEDED), ("True", Phase.TERMINATING)])
def test_by_default_only_a_dead_nodes_pod_is_given_up_and_only_some_time_after_its_grace(fleet, stepper, ready, phase):
    fleet.plain("a")
    fleet.pod("slow", "a", {STOP_DELAY: "1h"}, terminationGracePeriodSeconds=30)
    fleet.set_ready("a", ready)
    stepper.start(candidates=["a"], action="drain", force=True)
    assert stepper.settle("c").message == "waiting for pod default/slow to stop"

    stepper.advance(minutes=2)

    assert stepper.settle("c").phase is phase


def test_pod_selector_limits_a_drain_and_a_bad_selector_is_malformed(fleet, stepper):
    fleet.plain("a")
    fleet.workload("web")
    fleet.pod("bare", "a")
    fleet.plain("b")
    assert stepper.refusal(candidates=["a"], action="drain", pod_selector="app in web")[0] == "Malformed"

    stepper.start(candidates=["a"], action="drain", pod_selector="app in (web)")

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert pods_on(fleet, "a") == ["bare"]


def test_cluster_without_karpenter_can_be_drained(fleet, proxy, stepper):
    proxy.on("/karpenter.sh/", status=404)
    fleet.api.create(NODE, NODE.new({"name": "a"}, spec={"providerID": "metal://a"}))

    stepper.start(candidates=["metal://a"], action="drain")

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert stepper.step("c").message is None
    assert fleet.cordoned() == ["a"]


def test_drained_node_uses_up_its_pools_budget_until_it_is_released(fleet, stepper):
    fleet.pool(budgets=[{"nodes": "1"}])
    fleet.nodes("a", "b")
    stepper.start(candidates=["a"], action="drain")

    assert stepper.refusal(candidates=["b"], action="drain")[0] == "BudgetExceeded"
    stepper.start("back", candidates=["a"], action="release")
    assert stepper.start("next", candidates=["b"], action="drain").phase is Phase.SUCCEEDED


def test_node_that_someone_uncordons_is_no_longer_noted_as_drained(fleet, stepper):
    fleet.plain("a")
    stepper.start(candidates=["a"], action="drain")
    fleet.patch(NODE, "a", {"spec": {"unschedulable": None}})

    stepper.settle("c")

    assert DRAINED not in annotations_of(fleet.node("a"))


def test_pdb_is_asked_once_a_pass_for_the_pods_of_one_workload(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.workload("db", replicas=3)
    fleet.pdb("db", minAvailable=3)
    stepper.client.submit(id="c", candidates=["a"], action="drain", placement=False, surge=False)

    # Pass by pass, since an event that arrives during one brings another at once.
    eventually(lambda: stepper.step("c") and proxy.seen("eviction"))

    assert len(proxy.seen("eviction")) == 1
