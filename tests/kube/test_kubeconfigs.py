"""A kubeconfig that works with kubectl works here."""

import json

import pytest
import yaml

from orchestrator.kube.client import credentials
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import Kind
from tests.support.accounts import Account
from tests.support.servers.proxy import write_kubeconfig

REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
EXPIRED = "2000-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def no_pause_between_refreshes(monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_CHECK_SECONDS", 0)
    monkeypatch.setattr(credentials, "_RELOAD_SECONDS", 0)


@pytest.fixture
def connect(plane, tmp_path):
    def connect(user):
        cluster = {"server": plane.api.host, "certificate-authority": str(plane.folder / "ca.crt")}
        return KubeApi(Credentials.discover(kubeconfig=write_kubeconfig(tmp_path / "config", cluster, user)))

    return connect


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path / "answer")


class Plugin:
    """Fails until it is given an answer."""

    VERSION = "client.authentication.k8s.io/v1"

    def __init__(self, path):
        self._path = path
        script = f'cat "{path}" 2>/dev/null || {{ echo "log in first" >&2; exit 1; }}'
        self.user = {"exec": {"apiVersion": self.VERSION, "command": "sh", "args": ["-c", script]}}

    def answer(self, **status):
        self._path.write_text(json.dumps({"apiVersion": self.VERSION, "kind": "ExecCredential", "status": status}))

    def fail(self):
        self._path.unlink()


def identity(api):
    return api.create(REVIEW, REVIEW.new({}))["status"]["userInfo"]


def test_plugin_that_fails_at_the_start_is_reported_and_run_again(plane, connect, plugin):
    api, account = connect(plugin.user), Account(plane)
    with pytest.raises(KubeError, match=r"exec plugin.*log in first"):
        identity(api)

    plugin.answer(token=account.token)

    assert identity(api)["username"] == account.user


def test_plugin_that_fails_after_a_rejected_token_is_run_again(plane, connect, plugin):
    plugin.answer(token="revoked")
    api, account = connect(plugin.user), Account(plane)
    plugin.fail()
    with pytest.raises(KubeError, match="log in first"):
        identity(api)

    plugin.answer(token=account.token)

    assert identity(api)["username"] == account.user


def test_token_is_used_for_as_long_as_it_works_while_its_plugin_fails(plane, connect, plugin):
    account = Account(plane)
    plugin.answer(token=account.token, expirationTimestamp=EXPIRED)
    api = connect(plugin.user)

    plugin.fail()

    assert identity(api)["username"] == account.user


def test_token_file_that_is_empty_at_the_start_is_read_again(plane, connect, tmp_path):
    (tmp_path / "token").touch()
    api, account = connect({"tokenFile": "token"}), Account(plane)
    with pytest.raises(KubeError, match="tokenFile"):
        identity(api)

    (tmp_path / "token").write_text(account.token)

    assert identity(api)["username"] == account.user


def test_running_process_keeps_its_context_when_the_current_one_is_switched(plane, connect, plugin, tmp_path):
    plugin.answer(token="revoked")
    api, ours, other = connect(plugin.user), Account(plane), Account(plane)
    config = yaml.safe_load((tmp_path / "config").read_text())
    config["users"].append({"name": "other", "user": {"token": other.token}})
    config["contexts"].append({"name": "other", "context": config["contexts"][0]["context"] | {"user": "other"}})
    (tmp_path / "config").write_text(json.dumps(config | {"current-context": "other"}))

    plugin.answer(token=ours.token)

    assert identity(api)["username"] == ours.user


def test_context_that_the_kubeconfig_lacks_is_named(tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "config", {"server": "https://cluster.example.com"}, {"token": "any"})

    with pytest.raises(KubeError, match="has no context staging"):
        Credentials.discover("staging", kubeconfig)


def test_requests_are_made_as_whoever_the_kubeconfig_impersonates(plane, connect):
    admin = yaml.safe_load(plane.kubeconfig.read_text())["users"][0]["user"]
    extra = {"example.com/scopes": ["read", "write"]}

    found = identity(connect(admin | {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b,c"], "as-user-extra": extra}))

    assert found == {"username": "zoë", "uid": "7", "groups": ["a", "b,c", "system:authenticated"], "extra": extra}
