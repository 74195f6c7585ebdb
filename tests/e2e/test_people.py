"""After `helm install`, a kubeconfig is all that a person needs."""

import subprocess

import pytest
import urllib3

from orchestrator import processes
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e import applications
from tests.support.stack import BIN

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1800)]


def person(cluster, name, *rights):
    for right in rights:
        binding = (f"{name}-{right}", f"--clusterrole=orchestrator-{right}", f"--user={name}")
        cluster.kubectl("create", "clusterrolebinding", *binding)
    return cluster.kubeconfig_of(name)


def test_each_person_works_under_their_own_rights_and_drains_our_own_node(cluster, release):
    (ours,) = cluster.add_nodes(1)
    release.install()
    (other,) = cluster.add_nodes(1)
    applications.deploy(cluster, "single", 1)
    reader, operator = person(cluster, "reader", "read"), person(cluster, "operator", "read", "submit", "cancel")

    # Only a command that names it uses the webhook provider.
    assert [each["check"] for each in release.json("doctor") if each["result"] != "ok"] == ["disruption"]
    release.cli("doctor", kubeconfig=reader)
    assert [each["name"] for each in release.json("nodes", kubeconfig=reader)] == [ours, other]
    for verb in (["drain", ours], ["drain", ours, "--dry-run"], ["rollout", "start", f"--node={ours}", "--dry-run"]):
        release.cli(*verb, kubeconfig=reader, expect=3)
    release.cli("rollout", "start", "--selector=pool=e2e", "--provider=webhook", "--dry-run", kubeconfig=operator)
    status = release.json("drain", ours, "--wait", kubeconfig=operator)
    assert (status["phase"], status["requestedBy"]) == ("Succeeded", "operator")
    assert {pod["spec"]["nodeName"] for pod in cluster.pods("orchestrator")} == {other}
    release.cli("release", ours, kubeconfig=operator)

    command, env = [BIN / "orchestrator", "dashboard", "--no-browser"], release.environment(reader)
    dashboard = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
    try:
        url, _, token = dashboard.stdout.readline().split()[-1].partition("#token=")

        def ask(method, path):
            return urllib3.request(method, url + path, headers={"Authorization": f"Bearer {token}"}, timeout=30)

        assert b"<title>Orchestrator" in urllib3.request("GET", url, headers={"Accept": "text/html"}).data
        eventually(lambda: other.encode() in ask("GET", "ui/fleet").data)
        refusal = ask("PUT", "v1/freeze")
        assert (refusal.status, refusal.json()["message"].split()[0]) == (403, "reader")
    finally:
        processes.stop([dashboard])

    release.uninstall()
    assert "orchestrator" not in cluster.kubectl("get", "leases", "-nkube-system")
