"""Safe must not mean stuck: what most clusters run is rotated by real workers, with one option and no outage."""

import pytest

from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.objects.kinds import DAEMON_SET, DEPLOYMENT, JOB, STATEFUL_SET, Kind
from orchestrator.kube.objects.meta import is_deleting, is_true, name_of
from orchestrator.kube.objects.nodes import ZONE
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.peer import ZONE_A, ZONE_B, ZONE_C
from tests.controllers.disruption.eviction.conftest import SLOW, apps, operators  # noqa: F401
from tests.support.operators import Postgres, is_primary

CRON_JOB = Kind("batch/v1", "CronJob", "cronjobs")
HPA = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
ZONES = (ZONE_A, ZONE_B, ZONE_C)


def run_deployments(fleet, workloads, size):
    """Returns how many replicas each has."""
    replicas = {"web": size, "api": max(2, size // 2), "scaled": 2, "admin": 1, "billing": 1}
    for name, count in replicas.items():
        workloads.run(name, count, annotations=SLOW, cpu="250m", wait=False)
    dns = {
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
    }
    strategy = {"rollingUpdate": {"maxUnavailable": 1}}
    workloads.run("coredns", 2, annotations=SLOW, pod=dns, namespace="kube-system", strategy=strategy)
    for name, count in replicas.items():
        workloads.await_ready(name, count)
    fleet.pdb("web", maxUnavailable=1)
    fleet.pdb("billing", minAvailable=1)
    target = {"apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.name, "name": "scaled"}
    workloads.create(HPA, "scaled", spec={"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 4})
    return replicas | {"coredns": 2}


def run_stateful_set(workloads, name):
    """Each member has a volume in a zone of its own."""
    for number, zone in enumerate(ZONES):
        workloads.network_disk(f"data-{name}-{number}", {ZONE: zone})
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}}
    workloads.run(name, 3, STATEFUL_SET, SLOW, volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}])


def run_cron_job(workloads):
    pod = {
        "metadata": {"labels": {"app": "report"}, "annotations": {PREFIX + "duration": "10s"}},
        "spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "simulated"}]},
    }
    workloads.create(CRON_JOB, "report", spec={"schedule": "* * * * *", "jobTemplate": {"spec": {"template": pod}}})


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_ordinary_fleet_rotates_to_the_end_with_no_outage_and_each_pod_moving_once(
    fleet,
    peer,
    apps,  # noqa: F811
    operators,  # noqa: F811
    stack,
):
    size = 12 if peer.is_real else 3
    peer.pool(zones=ZONES)
    old = {node for zone in ZONES for node in peer.nodes(size // len(ZONES), zone=zone)}
    for name in ("network", "logs"):
        apps.run(name, size, DAEMON_SET, SLOW, pod={"tolerations": [{"operator": "Exists"}]})
    deployments = run_deployments(fleet, apps, size)
    for name in ("queue", "search"):
        run_stateful_set(apps, name)
    fleet.pdb("search", maxUnavailable=1)
    run_cron_job(apps)
    operators.start(Postgres, "db")
    stack.start()

    started = stack.cli("rollout", "start", "--name=r", "--nodepool=default", "--delete-emptydir-data", "--yes")
    assert started.returncode == 0, started.stdout + started.stderr
    status = eventually(
        lambda: "finishedAt" in (found := fleet.api.get(NODE_ROLLOUT, "r").get("status", {})) and found, 100 * size
    )

    assert (status["phase"], status["progress"]) == ("Succeeded", f"{size}/{size}"), status["message"]
    assert not old & set(peer.await_nodes(size)) and len(peer.bought()) == size
    assert {name: apps.least_ready(name, of=count) for name, count in deployments.items()} == deployments
    members = dict.fromkeys(("queue", "search", "db"), 3)
    assert {name: apps.least_ready(name, of=3) for name in members} == dict.fromkeys(members, 2)
    assert not any(is_primary(pod) and is_deleting(pod) for pod, _ in apps.changes("db"))
    for name, count in (deployments | members).items():
        apps.await_ready(name, count)
        assert [node in old for node in apps.homes_ever(name)] == [True] * count + [False] * count, name
    assert [name_of(job) for job in fleet.api.items(JOB) if is_true(job, "Failed")] == []
    assert {each["metadata"]["generation"] for each in fleet.api.items(DEPLOYMENT)} == {1}
    eventually(lambda: (fleet.marked(), fleet.cordoned(), fleet.placeholders()) == ([], [], []))
