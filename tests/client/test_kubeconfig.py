"""The command line with only a kubeconfig: each person's rights, `doctor`, and the dashboard's sign-in."""

import json
import os
from datetime import timedelta

import pytest
import urllib3

from orchestrator import processes
from orchestrator.api.errors import Unauthenticated
from orchestrator.client import queries
from orchestrator.client.identity import describe_user
from orchestrator.controllers.disruption.storage.queries import QUERY
from orchestrator.controllers.disruption.storage.record import CANCELLED_BY, DISRUPTION
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import Kind
from orchestrator.sdk.testing.waiting import eventually
from orchestrator.settings import Settings
from orchestrator.web import access
from tests.support import forks
from tests.support.accounts import Account
from tests.support.stack import cli


class Person(Account):
    def __init__(self, site, folder, *rights):
        super().__init__(site.plane, *rights)
        self.env = {"KUBECONFIG": self.kubeconfig(folder)}
        self.api = KubeApi(Credentials.discover(kubeconfig=self.env["KUBECONFIG"]))

    def cli(self, *arguments):
        return cli(*arguments, env=self.env)


@pytest.fixture
def person(site, tmp_path):
    return lambda *rights: Person(site, tmp_path, *rights)


def test_each_verb_takes_the_right_that_it_takes_over_http(site, person, nodes, own):
    reader, submitter = person("read"), person("read", "submit")
    gated = ("drain", nodes[0], "--gate=sign-off", f"--id={own}")
    rollout = ("rollout", "start", f"--selector=test={own}", "--action=drain", "--dry-run")

    assert nodes[0] in reader.cli("nodes").stdout
    assert [reader.cli(*each).returncode for each in (gated, (*gated, "--dry-run"), rollout)] == [3, 3, 3]
    assert [submitter.cli(*each).returncode for each in ((*gated, "--dry-run"), rollout, gated)] == [0, 0, 0]
    for waiver in ("--override=pdb", "--no-placement"):
        for verb in (("drain", nodes[1]), ("drain", nodes[1], "--dry-run"), rollout):
            refused = submitter.cli(*verb, waiver)
            assert (refused.returncode, "the verb 'override'" in refused.stderr) == (3, True)
    assert (person("submit").cli("nodes").returncode, submitter.cli("cancel", own).returncode) == (3, 3)

    assert "the verb 'list' on nodes" in person("submit").cli(*rollout).stderr
    unseen = person("submit").cli("drain", "no-such-node")
    assert (unseen.returncode, "is submitted" in unseen.stderr) == (1, True)

    canceller = person("read", "cancel")
    with pytest.raises(KubeError, match="cancelling for another"):
        canceller.api.merge(DISRUPTION, site.fleet.record(own), {"metadata": {"annotations": {CANCELLED_BY: "x"}}})
    status = json.loads(canceller.cli("cancel", own, "-ojson").stdout)
    assert (status["phase"], status["requestedBy"]) == ("Cancelled", submitter.user)
    assert canceller.user in status["message"]


def test_refusal_that_only_redis_has_is_found(site, person, own):
    site.stack.client.verdict(site.stack.client.submit(id=own, candidates=[own]).id, 60)

    assert json.loads(person("read").cli("get", own, "-ojson").stdout)["reason"] == "UnknownNode"


def test_doctor_passes_a_healthy_installation_that_is_not_this_machines(site, person):
    for env in ({"KUBECONFIG": str(site.plane.kubeconfig)}, person("read").env):
        result = cli("doctor", "-ojson", env=env)

        findings = {(each["result"], each["check"]) for each in json.loads(result.stdout)}
        assert result.returncode == 0, result.stdout
        assert {("ok", "redis"), ("ok", "workers"), ("ok", "watcher"), ("ok", "rbac")} <= findings


def test_sign_in_gives_the_persons_own_rights_and_no_other_name(site, person):
    reader = person("read")
    http, honest = site.http.using(queries.sign_in(reader.api)), describe_user(reader.api)

    assert http.get("/v1/commands").status == 200
    assert reader.user in http.request("PUT", "/v1/freeze").json()["message"]
    assert site.http.using("sign-in-guessed").get("/v1/commands").status == 401
    for change in ({"username": "admin"}, {"groups": ["system:masters"]}, {"extra": {}}, {"uid": "0"}):
        with pytest.raises(KubeError, match="its creator exactly"):
            reader.api.create(QUERY, QUERY.new({"generateName": "q-"}, spec={"signIn": honest | change}))


def test_sign_in_counts_only_while_it_is_new_and_a_policy_checks_it(site, person, monkeypatch):
    def refusal():
        try:
            access.Access(Settings(), site.stack.redis, site.plane.api).identify(f"Bearer {token}")
        except Unauthenticated as error:
            return str(error)

    token = queries.sign_in(person("read").api)
    assert refusal() is None
    with monkeypatch.context() as later:
        later.setattr(access, "LIFETIME", timedelta(0))
        assert "has ended" in refusal()

    bindings = Kind("admissionregistration.k8s.io/v1", "", "validatingadmissionpolicybindings")
    binding = site.plane.api.get(bindings, "orchestrator-queries")
    lax = site.plane.api.merge(bindings, binding, {"spec": {"validationActions": ["Audit"]}})
    try:
        assert "no admission policy" in eventually(refusal)
    finally:
        site.plane.api.merge(bindings, lax, {"spec": {"validationActions": ["Deny"]}})
        eventually(lambda: refusal() is None)


def test_dashboard_is_relayed_signed_in_to_whoever_has_the_printed_address(site, person, nodes, tmp_path):
    browser, opened, log = tmp_path / "browser", tmp_path / "opened", tmp_path / "log"
    browser.write_text(f'#!/bin/sh\necho "$1" >{opened}\n')
    browser.chmod(0o700)
    env = os.environ | person("read").env | {"BROWSER": str(browser)}
    process = forks.Fork(forks.CLI, ["dashboard", f"--server={site.http.url}"], env, log)
    try:
        given = eventually(lambda: opened.exists() and opened.read_text().strip())
        link = urllib3.request("GET", given, redirect=False).headers["Location"]
        url, _, token = link.partition("#token=")

        def get(path, token=token):
            return urllib3.request("GET", url + path, headers={"Authorization": f"Bearer {token}"})

        assert link in log.read_text() and token not in given
        assert b"Sign in" in urllib3.request("GET", url, headers={"Accept": "text/html"}).data
        eventually(lambda: nodes[0].encode() in get("ui/fleet").data)
        statuses = [get("ui/fleet", "other").status, urllib3.request("GET", given).status, get("%2e%2e/x").status]
        assert statuses == [401, 401, 400]
    finally:
        processes.stop([process])
