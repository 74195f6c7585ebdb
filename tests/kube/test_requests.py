"""Requests, credentials and Events, against the real API server."""

import json
import os
import sys
import threading
from datetime import UTC, datetime

import pytest
from kubernetes.config.incluster_config import InClusterConfigLoader

from orchestrator.kube.client import api as api_module
from orchestrator.kube.client import credentials
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import Conflict, KubeError, TooManyRequests
from orchestrator.kube.objects.kinds import NAMESPACE, NODE, Kind
from orchestrator.kube.objects.meta import name_of
from orchestrator.runtime import events
from orchestrator.sdk.testing.waiting import eventually
from tests.support.servers.proxy import write_kubeconfig

SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")


def whoami(api):
    return api.create(REVIEW, REVIEW.new({}))["status"]["userInfo"]["username"].split(":")[2]


@pytest.fixture
def token_for(plane):
    """A real token of the default service account in a namespace."""

    def issue(namespace):
        plane.wait_until(lambda: plane.api.get(SERVICE_ACCOUNT, "default", namespace), "a service account")
        return plane.api.request("POST", SERVICE_ACCOUNT.path("default", namespace, "token"), {})["status"]["token"]

    return issue


@pytest.fixture(autouse=True)
def no_pause_between_refreshes(monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_CHECK_SECONDS", 0)
    monkeypatch.setattr(credentials, "_RELOAD_SECONDS", 0)


def exec_plugin_api(plane, folder, **status):
    answer = folder / "answer.json"
    version = "client.authentication.k8s.io/v1"

    def answer_with(**fields):
        answer.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": fields}))

    answer_with(**status)
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print(open({str(answer)!r}).read())"]}
    cluster = {"server": plane.api.host, "certificate-authority": str(plane.folder / "ca.crt")}
    kubeconfig = write_kubeconfig(folder / "kubeconfig", cluster, {"exec": plugin})
    return KubeApi(Credentials.discover(kubeconfig=kubeconfig)), answer_with


def test_exec_plugin_runs_again_when_its_token_expires(plane, tmp_path, token_for):
    expired = "2000-01-01T00:00:00Z"
    api, answer_with = exec_plugin_api(plane, tmp_path, token=token_for("default"), expirationTimestamp=expired)
    assert whoami(api) == "default"

    answer_with(token=token_for("kube-public"))

    assert whoami(api) == "kube-public"


def test_exec_plugin_runs_again_when_its_token_is_rejected(plane, tmp_path, token_for):
    api, answer_with = exec_plugin_api(plane, tmp_path, token="revoked")
    with pytest.raises(KubeError, match="401"):
        whoami(api)

    answer_with(token=token_for("default"))

    assert whoami(api) == "default"


def test_exec_plugin_that_hangs_is_given_up_on(plane, tmp_path, token_for, monkeypatch):
    api, _ = exec_plugin_api(plane, tmp_path, token=token_for("default"), expirationTimestamp="2000-01-01T00:00:00Z")
    monkeypatch.setattr(credentials, "_PLUGIN_SECONDS", 0.5)
    (tmp_path / "answer.json").unlink()
    os.mkfifo(tmp_path / "answer.json")

    with pytest.raises(KubeError, match="exec plugin gave no token"):
        whoami(api)

    (tmp_path / "answer.json").write_text("{}")  # lets the plugin end


def test_rotated_service_account_token_is_picked_up(plane, tmp_path, token_for):
    token = tmp_path / "token"
    token.write_text(token_for("default"))
    environment = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": plane.api.host.split(":")[2]}
    loader = InClusterConfigLoader(str(token), str(plane.folder / "ca.crt"), environ=environment)
    api = KubeApi(Credentials(loader.load_and_set))
    assert whoami(api) == "default"

    token.write_text(token_for("kube-public"))
    loader.token_expires_at = datetime.min  # noqa: DTZ901 - the library keeps local time

    assert whoami(api) == "kube-public"


def test_broken_kubeconfig_is_reported_without_its_contents(tmp_path):
    (tmp_path / "config").write_text("users:\n- user: {token: hunter2\n")

    with pytest.raises(KubeError, match="cannot load") as raised:
        Credentials.discover(kubeconfig=tmp_path / "config")

    assert "hunter2" not in str(raised.value)


def test_request_that_gets_no_answer_times_out_and_is_not_repeated(proxy):
    release = threading.Event()
    hung = proxy.on("GET", before=lambda _: release.wait(60))

    with pytest.raises(KubeError, match="no answer"):
        proxy.api(timeout=1).get(NAMESPACE, "default")

    release.set()
    assert eventually(lambda: hung.hits) == 1


def test_throttling_is_reported_rather_than_slept_through(proxy):
    throttle = proxy.on("GET", status=429, retry_after=30)

    with pytest.raises(TooManyRequests) as raised:
        proxy.api().get(NAMESPACE, "default")

    assert (raised.value.retry_after, throttle.hits) == (30, 1)


def test_listed_node_leaves_out_its_images_and_writers(fleet):
    status = {"images": [{"names": ["example.com/web:1"]}]}
    created = fleet.api.create(NODE, NODE.new({"name": "n", "labels": {"a": "b"}}, status=status))

    (listed,) = fleet.api.items(NODE)

    assert created["status"]["images"] and created["metadata"]["managedFields"]
    assert "images" not in listed["status"] and "managedFields" not in listed["metadata"]


def test_list_follows_pages(fleet, proxy, monkeypatch):
    monkeypatch.setattr(api_module, "PAGE_SIZE", 2)
    names = [f"n{index}" for index in range(5)]
    for name in names:
        fleet.api.create(NODE, NODE.new({"name": name}))

    assert [name_of(node) for node in proxy.api().items(NODE)] == names
    assert len(proxy.requests) == 3


def test_write_from_an_old_read_conflicts(fleet):
    old = fleet.api.create(NODE, NODE.new({"name": "n"}))
    fleet.annotate(NODE, "n", {"changed": "yes"})

    with pytest.raises(Conflict):
        fleet.api.merge(NODE, old, {"spec": {"taints": []}})
    with pytest.raises(Conflict):
        fleet.api.set_status(NODE, old, {})


def test_event_is_sent_once_but_one_that_failed_is_tried_again(fleet, proxy, redis_server):
    node = fleet.api.create(NODE, NODE.new({"name": "n"}))
    proxy.on("POST", status=500, times=1)

    for reason in ("First", "First", "First", "Second"):
        events.emit(proxy.api(), redis_server.redis, events.Event(NODE, node, reason, "text"), datetime.now(UTC))

    assert fleet.events(node) == ["First", "Second"]
