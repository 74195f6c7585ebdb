"""The webhook provider's contract, as the sandbox and the example each keep it."""

import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import urllib3

from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.sandbox.manifests import plain_node
from orchestrator.sandbox.providers import webhook
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples/provider_webhook.py"
FOREIGN = {"name": "foreign", "providerID": "other://foreign", "labels": {}}


class Example:
    token = "example-token"

    def __init__(self, plane, state):
        self._command = [sys.executable, EXAMPLE, "--port", "0", "--state", state]
        self._env = {
            **os.environ,
            "KUBECONFIG": str(plane.kubeconfig),
            "ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN": self.token,
        }

    def start(self):
        self._process = subprocess.Popen(self._command, env=self._env, stdout=subprocess.PIPE, text=True)
        self.url = self._process.stdout.readline().split()[-1]

    def kill(self):
        self._process.kill()
        self._process.communicate()


class Caller:
    """Asks for a replacement of one Node, under one key."""

    def __init__(self, plane, url, token, old):
        self.api, self.url, self.token, self.old = plane.api, url, token, old
        self.key = str(uuid.uuid4())
        self.replaces = {"id": self.describe(old)["id"], "node": self.node(old)}

    def post(self, operation, body):
        headers = {"Authorization": f"Bearer {self.token}", "Idempotency-Key": self.key}
        return urllib3.request("POST", f"{self.url}/{operation}", json=body, headers=headers, retries=False, timeout=30)

    def call(self, operation, **body):
        response = self.post(operation, body)
        assert response.status == 200, response.data
        return response.json()

    def node(self, name):
        node = self.api.get(NODE, name)
        return {"name": name, "providerID": node["spec"].get("providerID"), "labels": labels_of(node)}

    def nodes(self):
        return {name_of(node) for node in self.api.items(NODE, labelSelector=f"{GROUP_LABEL}=web")}

    def describe(self, name):
        return self.call("describe", node=self.node(name))["machine"]

    def launch(self):
        return self.call("launch", key=self.key, replaces=self.replaces)

    def joined(self):
        eventually(lambda: self.launch()["machine"].get("node") in self.nodes())
        return self.launch()["machine"]

    def until_null(self, operation, **body):
        eventually(lambda: self.call(operation, **body)["machine"] is None)


@pytest.fixture(scope="module")
def example(sandbox_crds, tmp_path_factory):
    example = Example(sandbox_crds, tmp_path_factory.mktemp("example") / "launches.db")
    example.start()
    yield example
    example.kill()


@pytest.fixture
def site(plane):
    with webhook.running(plane) as site:
        yield site


@pytest.fixture
def of_site(plane, site):
    (old,) = site.add_group("web", 1, maximum=2)
    url, token = (site.env[f"ORCHESTRATOR_PROVIDER_WEBHOOK_{name}"] for name in ("URL", "TOKEN"))
    return Caller(plane, url, token, old)


@pytest.fixture
def of_example(plane, fleet, example):
    plane.api.create(NODE, plain_node("old", {GROUP_LABEL: "web"}))
    return Caller(plane, example.url, example.token, "old")


@pytest.fixture(params=["of_site", "of_example"])
def caller(request):
    return request.getfixturevalue(request.param)


def test_one_key_starts_one_machine(caller, plane):
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda _: caller.launch()["machine"]["id"], range(4)))

    machine = caller.joined()

    assert ids == {machine["id"]} == {caller.describe(machine["node"])["id"]}
    assert caller.nodes() == {caller.old, machine["node"]}
    plane.wait_for_condition(NODE, plane.api.get(NODE, machine["node"]), "Ready")


def test_cancel_ends_the_machine_for_good(caller):
    caller.joined()

    caller.until_null("cancel", key=caller.key)

    assert caller.launch()["machine"] is None
    assert caller.nodes() == {caller.old}


def test_launch_that_arrives_after_its_cancel_starts_nothing(caller):
    assert caller.call("cancel", key=caller.key)["machine"] is None
    assert caller.launch()["machine"] is None


def test_terminate_ends_only_that_machine_and_its_launch_has_then_failed(caller):
    machine = caller.joined()

    caller.until_null("terminate", id=caller.replaces["id"])
    assert caller.nodes() == {machine["node"]}

    caller.until_null("terminate", id=machine["id"])
    assert caller.launch()["machine"]["failed"]
    assert not caller.nodes()


def test_foreign_node_is_not_described_replaced_or_ended(caller, plane, fleet):
    plane.api.create(NODE, NODE.new({"name": "foreign"}, spec={"providerID": FOREIGN["providerID"]}))

    refusal = caller.post("launch", {"key": caller.key, "replaces": {"id": "foreign", "node": FOREIGN}})

    assert (refusal.status, list(refusal.json())) == (422, ["message"])
    assert caller.call("describe", node=FOREIGN)["machine"] is None
    assert caller.call("terminate", id="foreign")["machine"] is None
    assert caller.call("terminate", id="unknown")["machine"] is None
    assert plane.api.get(NODE, "foreign")


def test_bad_body_and_wrong_token_are_refused(caller):
    for operation in ("describe", "launch", "cancel", "terminate"):
        for body in (None, [], {"key": 1, "id": 1, "node": 1}):
            assert caller.post(operation, body).status == 400

    caller.token = "wrong"
    assert caller.post("terminate", {"id": caller.replaces["id"]}).status == 401
    assert caller.nodes() == {caller.old}


def test_example_remembers_its_launches_across_a_restart(of_example, example):
    machine = of_example.joined()
    of_example.call("cancel", key="cancelled")

    example.kill()
    example.start()
    of_example.url = example.url

    assert of_example.launch()["machine"] == machine
    assert of_example.call("launch", key="cancelled", replaces=of_example.replaces)["machine"] is None
    assert of_example.nodes() == {"old", machine["node"]}


def test_launch_waits_for_capacity_and_then_for_a_stalled_machine(of_site, site):
    site.set_launch_mode("web", "no-capacity")
    assert of_site.launch() == {"machine": None, "message": "there is no capacity for group web"}

    site.set_launch_mode("web", "stall")
    of_site.launch()
    site.add_group("later", 1)
    assert "node" not in of_site.launch()["machine"]

    site.set_launch_mode("web", "join")
    assert of_site.joined()["providerID"] == site.machines("web")[1]
    assert site.launched("web") == 2


def test_machine_that_something_else_ends_takes_its_node_and_is_not_made_again(of_site, site):
    site.end(*site.machines("web"))

    eventually(lambda: not of_site.nodes())
    assert (site.machines("web"), site.launched("web")) == ([], 1)


def test_owner_scales_the_group_and_a_full_one_launches_nothing(of_site, site):
    site.scale("web", 2)
    assert "maximum" in of_site.launch()["message"]

    site.scale("web", 1)
    eventually(lambda: len(nodes := of_site.nodes()) == 1 and of_site.old not in nodes)
    assert (site.size("web"), site.launched("web")) == (1, 2)

    site.wipe()
    assert not of_site.nodes()
