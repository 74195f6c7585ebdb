"""`helm upgrade` from the earlier release's chart, whose Redis has a volume."""

import json

import pytest

from orchestrator.kube.objects.kinds import SECRET
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e import applications
from tests.e2e.applications import Caller
from tests.e2e.images import EARLIER
from tests.e2e.release import NAMESPACE

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1800)]
GATE = {
    "apiVersion": "orchestrator.dev/v1alpha1",
    "kind": "Gate",
    "metadata": {"name": "sign-off"},
    "spec": {"at": "beforeCommit", "approval": {}},
}


def volume_on(cluster, node):
    folder = cluster.provider.machines[node].disk / "lib/redis-data"
    folder.mkdir()
    folder.chmod(0o777)
    spec = {
        "capacity": {"storage": "2Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/var/lib/redis-data"},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "redis"}, "spec": spec}


def test_upgrade_in_the_middle_of_a_command_loses_nothing(cluster, release):
    def earlier_cli(*arguments):
        """It needs Redis, so it runs in the server's pod."""
        script = 'orchestrator "$@" --output=json; true'
        pod = ("exec", f"-n{NAMESPACE}", "deployment/orchestrator-server")
        return json.loads(cluster.kubectl(*pod, "--", "sh", "-c", script, "-", *arguments))

    def passwords():
        return [cluster.api.get(SECRET, f"orchestrator-{each}", NAMESPACE)["data"] for each in ("redis", "flower")]

    (ours,) = cluster.add_nodes(1)
    cluster.apply(volume_on(cluster, ours))
    release.install(f"--set=image.tag={EARLIER}", chart=cluster.lab / EARLIER / "chart")
    cluster.kubectl("cordon", ours)
    (home,) = cluster.add_nodes(1)
    url, before = applications.deploy(cluster, "single", 1), passwords()
    cluster.kubectl("uncordon", ours)
    cluster.apply(GATE)
    refused = earlier_cli("drain", "no-such-node", "--id=refused")
    earlier_cli("replace", home, "--id=open", "--provider=webhook", "--gate=sign-off", "--surge", "--timeout=20m")
    eventually(lambda: earlier_cli("get", "open").get("remedy"), timeout=180, interval=2)
    # With no worker, these two stay in Redis alone.
    cluster.kubectl("scale", f"-n{NAMESPACE}", "deployment/orchestrator-disruption-worker", "--replicas=0")
    eventually(lambda: "disruption-worker" not in cluster.kubectl("get", f"-n{NAMESPACE}", "pods"))
    assert earlier_cli("drain", "another-node", "--id=pending")["phase"] == "Pending"
    send = (
        "from orchestrator.engine.broker import celery_app; from orchestrator.settings import Settings;"
        "celery_app(Settings.load().find_redis_url()).send_task("
        "'orchestrator.submit', [{'id': 'queued', 'candidates': ['a-third']}], queue='disruption')"
    )
    cluster.kubectl("exec", f"-n{NAMESPACE}", "deployment/orchestrator-server", "--", "python", "-c", send)

    with Caller(single=url) as caller:
        # The conflict is over the workers that were scaled down by hand.
        release.upgrade("--force-conflicts")
        release.await_healthy()
        release.cli("approve", "open", "sign-off")
        status = release.json("wait", "open")

    assert (status["phase"], caller.failures, passwords()) == ("Succeeded", {"single": 0}, before)
    assert len(cluster.provider.machines) == 3 and home not in cluster.provider.running()
    assert release.json("get", "refused")["submittedAt"] == refused["submittedAt"]
    assert [release.json("get", each)["reason"] for each in ("pending", "queued")] == ["UnknownNode"] * 2
    assert name_of(release.redis_pod()) != "orchestrator-redis-0"
    assert cluster.kubectl("get", "statefulsets", f"-n{NAMESPACE}") == ""
