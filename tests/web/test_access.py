"""Who may do what, through HTTP and through the Kubernetes API."""

import re

import pytest

from orchestrator import processes
from orchestrator.controllers.disruption.storage.record import DISRUPTION, FINALIZER, REQUESTED_BY, VIA, requester_of
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.engine import store
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from tests.support.accounts import Account
from tests.support.http import Http, cause
from tests.support.servers.proxy import write_kubeconfig
from tests.support.stack import cli

RIGHTS = ("read", "submit", "cancel", "override")


def test_only_health_and_metrics_are_open_and_each_right_opens_only_its_own_routes(plane, fleet, stack, http, tmp_path):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    stack.waiting("c", candidates=["a"], launch=True)
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method.upper(), re.sub("{.*?}", "c", path)) for path in paths for method in paths[path]]
    routes += [
        ("GET", path) for path in ("/", "/ui/", "/ui/commands/c", "/openapi.json", "/docs", "/healthz/", "//metrics")
    ]
    assert len(routes) > 15
    for token in (None, "wrong", http.token[:-1], "\xe9"):
        for method, path in [*routes, ("POST", "/metrics")]:
            assert cause(http.using(token).request(method, path)) == (401, "Unauthenticated"), (token, path)
    assert [http.using(None).get(path).status for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3

    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
    ):
        assert cause(http.post("/v1/commands/c/cancel", headers=headers)) == (403, "Forbidden")

    plain, rollout = {"candidates": ["nowhere"]}, {"selector": "matches=nothing"}
    requests = [
        ({"read"}, "GET", "/v1/commands", None),
        ({"read"}, "GET", "/v1/commands/c", None),
        ({"read"}, "GET", "/v1/nodes/a", None),
        ({"read"}, "GET", "/v1/rollouts", None),
        ({"read"}, "GET", "/v1/rollouts/r", None),
        ({"read"}, "GET", "/v1/events?seconds=0", None),
        ({"read"}, "GET", "/v1/overview", None),
        *(({"read"}, "GET", f"/ui/{page}", None) for page in ("", "commands", "commands/c", "rollouts")),
        ({"submit"}, "POST", "/v1/commands?wait=0", plain),
        ({"submit"}, "POST", "/v1/rollouts", rollout),
        ({"submit"}, "POST", "/v1/rollouts/r/resume", None),
        ({"submit", "override"}, "POST", "/v1/commands?wait=0", plain | {"override": ["pdb"]}),
        ({"submit", "override"}, "POST", "/v1/rollouts", rollout | {"command": {"override": ["pdb"]}}),
        ({"submit", "override"}, "POST", "/v1/commands?wait=0", plain | {"placement": False}),
        ({"submit", "override"}, "POST", "/v1/commands?wait=0", plain | {"launch": True, "placement": False}),
        ({"submit", "override"}, "POST", "/v1/rollouts", rollout | {"command": {"placement": False}}),
        ({"cancel"}, "POST", "/v1/commands/nothing/cancel", None),
        ({"cancel"}, "POST", "/v1/rollouts/r/pause", None),
        ({"cancel"}, "POST", "/v1/rollouts/r/cancel", None),
    ]
    for lacking in RIGHTS:
        account = Account(plane, *(each for each in RIGHTS if each != lacking))
        for needed, method, path, body in requests:
            response = http.using(account.token).request(method, path, body)
            assert (response.status == 403) == (lacking in needed) and response.status < 500, (
                lacking,
                path,
                response.data,
            )
    assert stack.client.get("c").phase == "Waiting"

    by_kubeconfig = cli(
        "replace", "nowhere", "--id=mine", "--server", http.url, env={"KUBECONFIG": account.kubeconfig(tmp_path)}
    )
    assert (by_kubeconfig.returncode, stack.client.get("mine").requested_by) == (3, account.user)
    stream = http.using(account.token).events()
    next(stream)
    account.delete()
    assert list(stream) == []
    assert cause(http.using(account.token).get("/v1/commands")) == (401, "Unauthenticated")


def test_token_is_trusted_only_for_our_audience_and_from_the_cluster_that_redis_serves(plane, stack, serve):
    http, account = serve(ORCHESTRATOR_TOKEN_AUDIENCE="orchestrator"), Account(plane, "read")
    ours = http.using(account.new_token(audiences=["orchestrator"]))
    assert cause(ours.get("/v1/commands")) == (503, "Unavailable")
    stack.redis.hset(store.BINDING, "cluster", "another")
    assert "another cluster" in ours.get("/v1/commands").json()["message"]

    stack.redis.hset(
        store.BINDING, "cluster", plane.api.request("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
    )

    assert ours.get("/v1/commands").json() == {"items": []}
    assert cause(http.using(account.token).get("/v1/commands")) == (401, "Unauthenticated")


def test_server_without_a_cluster_takes_commands_by_the_api_token_alone(stack, redis_server, tmp_path):
    http = Http.serve(stack, KUBECONFIG=str(tmp_path / "missing"))

    assert (
        http.post("/v1/commands", {"candidates": ["a"]}).status,
        http.using("other").get("/v1/commands").status,
    ) == (202, 401)
    assert cause(http.get("/v1/rollouts")) == (503, "Unavailable")
    redis_server.kill()
    assert [cause(http.get(path)) for path in ("/v1/commands", "/v1/commands/c")] == [(503, "Unavailable")] * 2
    assert (page := http.get("/ui/")).status == 503 and b"Redis" in page.data


def test_kubeconfigs_token_is_not_sent_over_plain_http_to_another_host():
    result = cli("list", "--server=http://orchestrator.invalid")

    assert (result.returncode, "not sent over plain HTTP" in result.stderr) == (3, True)


def test_kubeconfigs_token_is_not_sent_when_it_is_meant_to_act_as_another_user(tmp_path):
    (port,) = processes.free_ports(1)
    user = {"token": "an administrator's", "as": "reader"}
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", {"server": f"https://127.0.0.1:{port}"}, user)

    result = cli("list", f"--server=http://127.0.0.1:{port}", env={"KUBECONFIG": str(kubeconfig)})

    assert (result.returncode, "acts as another user" in result.stderr) == (3, True)


def test_kubernetes_api_holds_callers_to_the_same_rights_and_names_them(plane, fleet, tmp_path):
    def connect(*rights):
        account = Account(plane, "read", *rights)
        return account, KubeApi(Credentials.discover(kubeconfig=account.kubeconfig(tmp_path)))

    def patch(api, spec=None, **metadata):
        body = {"spec": spec or {}, "metadata": metadata}
        return api.request("PATCH", NODE_ROLLOUT.path("r"), body, content_type="application/merge-patch+json")

    def denied(right):
        return pytest.raises(KubeError, match=f"403.*needs the verb '{right}'")

    (submitter, submits), (canceller, cancels), (_, overrides) = (
        connect("submit"),
        connect("cancel"),
        connect("submit", "override"),
    )
    overriding = DISRUPTION.new({"name": "forced"}, spec={"candidates": ["a"], "override": ["pdb"]})
    plain = {"candidates": ["a"]}

    with denied("override"):
        submits.create(DISRUPTION, overriding)
    overrides.create(DISRUPTION, overriding)
    for awaited in ({}, {"launch": True}, {"wait_for_nodes": ["b"]}, {"waitForNewNodes": {"selector": "b"}}):
        with denied("override"):
            submits.create(DISRUPTION, DISRUPTION.new({"name": "blind"}, spec=plain | awaited | {"placement": False}))
    overrides.create(DISRUPTION, DISRUPTION.new({"name": "blind"}, spec=plain | {"placement": False}))
    for annotations in ({REQUESTED_BY: "the-boss"}, {VIA: "http"}):
        with denied("delegate"):
            submits.create(DISRUPTION, DISRUPTION.new({"name": "posed", "annotations": annotations}, spec=plain))
    record = submits.create(DISRUPTION, DISRUPTION.new({"name": "plain"}, spec=plain))
    assert requester_of(record) == (submitter.user, "kubernetes")
    del record["metadata"]["annotations"]
    assert requester_of(record).name == "an unnamed user of orchestrator"

    with denied("override"):
        submits.create(
            NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec={"nodePool": "p", "command": {"override": ["pdb"]}})
        )
    submits.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec={"nodePool": "p"}))
    for api, right, spec in [
        (submits, "override", {"command": {"override": ["pdb"]}}),
        (submits, "override", {"command": {"placement": False}}),
        (submits, "override", {"action": "drain", "command": {"placement": False}}),
        (submits, "delete", {"paused": True}),
        (submits, "delete", {"cancelled": True}),
        (cancels, "create", {"maxParallel": 50}),
        (cancels, "create", {"max_parallel": 50}),
        (cancels, "create", {"nodePool": "other"}),
        (cancels, "create", {"nodePool": None}),
        (cancels, "create", {"command": {"force": True}}),
    ]:
        with denied(right):
            patch(api, spec)
    patch(plane.api, finalizers=[FINALIZER])
    for metadata in ({"annotations": {REQUESTED_BY: canceller.user}}, {"annotations": None}, {"finalizers": None}):
        with denied("delegate"):
            patch(cancels, **metadata)
    with denied("delete"):
        patch(submits, ownerReferences=[{"apiVersion": "v1", "kind": "Node", "name": "none", "uid": "none"}])
    patch(cancels, {"paused": True})
    with denied("create"):
        patch(cancels, {"paused": False})
    assert patch(submits, {"paused": False, "maxParallel": 2})["spec"]["maxParallel"] == 2
    cancels.request("DELETE", NODE_ROLLOUT.path("r"))


def test_server_refuses_a_kubernetes_token_as_its_api_token(plane):
    result = cli("serve", env={"ORCHESTRATOR_API_TOKEN": Account(plane).token})

    assert (result.returncode, "every right" in result.stderr) == (2, True)
