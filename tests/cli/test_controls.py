"""Approving, freezing, `status` and `report`, on real workers, with a kubeconfig and through a server."""

import csv
import io
import json

import pytest

from orchestrator.controllers.disruption.gates.record import APPROVAL
from orchestrator.controllers.disruption.storage.notifiers import NOTIFIER
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.record import REQUESTED_BY
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from orchestrator.sdk.testing.waiting import eventually
from tests.support.accounts import RULES, Account, grant
from tests.support.http import Http


@pytest.mark.parametrize("way", ["server", pytest.param("kubeconfig", marks=pytest.mark.thorough)])
def test_operators_night_from_the_command_line(fleet, plane, stack, receiver, tmp_path, way):
    def run(account, *arguments, code=0):
        env = {"KUBECONFIG": account.kubeconfig(tmp_path)} | ({"ORCHESTRATOR_SERVER": http.url} if http else {})
        result = stack.cli(*arguments, env=env)
        assert result.returncode == code, result.stderr
        return result.stdout + result.stderr

    fleet.plain("a", role="metal")
    fleet.gate("person", "beforeCommit", approval={})
    # A receiver that never answers must delay nothing.
    receiver.is_answering.clear()
    fleet.api.create(NOTIFIER, NOTIFIER.new({"name": "n"}, spec={"cloudEvents": {"url": receiver.url}}))
    asker, boss, server = (
        Account(plane, "read", "submit", "override"),
        Account(plane, "approve", "freeze"),
        Account(plane),
    )
    grant(plane.api, asker.user, {"cluster": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]})
    grant(plane.api, server.user, RULES["server"]["always"], RULES["server"]["disruption"])
    stack.start(workers=1)
    http = Http.serve(stack, KUBECONFIG=server.kubeconfig(tmp_path)) if way == "server" else None
    start = ["rollout", "start", "--name=r", "--node=a", "--action=reboot", "--gate=person", "--override=pdb"]

    run(asker, *start)
    eventually(lambda: "to unblock: orchestrator approve" in run(asker, "status"))
    assert "approvals" in run(Account(plane, "read"), "approve", "r", "person", code=3)
    assert "freezes" in run(asker, "freeze", code=3)

    assert f"is frozen by {boss.user}: on fire" in run(boss, "freeze", "--reason=on fire")
    run(boss, "approve", "r", "person", "-m", "=1|<b>")
    flight = json.loads(run(asker, "status", "-o", "json"))
    assert (flight["freeze"]["reason"], [each["kind"] for each in flight["items"]]) == (
        "on fire",
        ["rollout", "command"],
    )
    assert fleet.cordoned() == []

    run(boss, "unfreeze")
    assert "r  Succeeded  1/1" in run(asker, *start, "--wait")
    markdown = run(asker, "report", "r")
    assert f"**Requested by:** {asker.user}" in markdown and rf"person approved by {boss.user}: =1\|\<b\>" in markdown
    (row,) = csv.DictReader(io.StringIO(run(asker, "report", "r", "-o", "csv")))
    assert (row["Node"], row["Result"], row["Overrides"], row["After"]) == ("a", "Done", "overrides: pdb", "6.1.0")
    assert receiver.requests and run(asker, "status") == "Nothing is in flight.\n"


def test_nobody_approves_under_another_name_or_gets_more_rights_through_a_policy(fleet, plane, tmp_path):
    account = Account(plane, "approve")
    policies = {"apiGroups": [NODE_POLICY.group], "resources": [NODE_POLICY.plural], "verbs": ["create"]}
    grant(plane.api, account.user, {"cluster": [policies]})
    api = KubeApi(Credentials.discover(kubeconfig=account.kubeconfig(tmp_path)))
    decision = {"subject": "c", "gate": "g", "approved": True}

    def create_policy(**command):
        spec = {"selector": "a=b", "when": {"drifted": True}, "rollout": {"command": command}}
        return api.create(NODE_POLICY, NODE_POLICY.new({"name": "p"}, spec=spec))

    with pytest.raises(KubeError, match="naming another requester"):
        api.create(APPROVAL, APPROVAL.new({"name": "x", "annotations": {REQUESTED_BY: "the-boss"}}, spec=decision))
    signed = api.create(APPROVAL, APPROVAL.new({"name": "x"}, spec=decision))
    assert signed["metadata"]["annotations"][REQUESTED_BY] == account.user

    with pytest.raises(KubeError, match="needs the verb 'create'"):
        create_policy()
    grant(plane.api, account.user, RULES["rights"]["submit"])
    for waiver in ({"override": ["pdb"]}, {"placement": False}):
        with pytest.raises(KubeError, match="needs the verb 'override'"):
            create_policy(**waiver)
    assert create_policy(surge=True)
