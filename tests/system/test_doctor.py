"""`orchestrator doctor`, and the permissions that it checks for."""

import json
from contextlib import suppress

import pytest

from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.kube.errors import Conflict
from orchestrator.kube.objects import Kind
from tests.support.proxy import write_kubeconfig
from tests.support.stack import cli
from tests.support.waiting import eventually

ROLE = Kind("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles")
BINDING = Kind("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings")
ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")


def problems(result):
    return {each["check"]: each["detail"] for each in json.loads(result.stdout) if each["result"] not in ("ok", "warn")}


@pytest.fixture
def account(plane, tmp_path):
    """A kubeconfig for a service account that may do nothing yet."""
    with suppress(Conflict):
        plane.api.create(ACCOUNT, ACCOUNT.new({"name": "orchestrator", "namespace": "default"}))
    token = plane.api.request("POST", ACCOUNT.path("orchestrator", "default", "token"), {})["status"]["token"]
    cluster = {"server": plane.api.host, "certificate-authority": str(plane.folder / "ca.crt")}
    return str(write_kubeconfig(tmp_path / "account", cluster, {"token": token}))


def test_doctor_reports_both_redis_and_the_cluster_being_out_of_reach():
    result = cli("doctor", "-o", "json")

    assert (result.returncode, problems(result).keys()) == (4, {"redis", "cluster"})


def test_doctor_finds_missing_processes_crds_an_unsafe_redis_and_a_rival(proxy, stack):
    stack.cli("install", "--take-over", "--installation=helm")
    stack.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    proxy.on("/noderollouts", status=404)

    result = stack.cli("doctor", "-o", "json")

    assert (result.returncode, problems(result).keys()) == (1, {"redis", "workers", "watcher", "crds", "rivals"})
    assert "'helm'" in problems(result)["rivals"]


def test_permissions_that_doctor_asks_for_are_enough_for_a_rollout_with_surge_and_a_drain(fleet, stack, account):
    fleet.nodes("a")
    fleet.workload("solo")
    admin = {"KUBECONFIG": stack.env["KUBECONFIG"]}
    stack.env["KUBECONFIG"] = account
    assert "create pods/eviction" in problems(stack.cli("doctor", "-o", "json"))["rbac"]

    rules = [
        {
            "apiGroups": [each.kind.api_version.rpartition("/")[0]],
            "resources": ["/".join(filter(None, [each.kind.plural, each.subresource]))],
            "verbs": each.verbs.split(),
        }
        for each in CONTROLLER.all_permissions
    ]
    fleet.api.create(ROLE, ROLE.new({"name": "orchestrator"}, rules=rules))
    subjects = [{"kind": "ServiceAccount", "name": "orchestrator", "namespace": "default"}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "orchestrator"}
    fleet.api.create(BINDING, BINDING.new({"name": "orchestrator"}, subjects=subjects, roleRef=role))
    eventually(lambda: "rbac" not in problems(stack.cli("doctor", "-o", "json")))
    stack.start(workers=1)
    assert stack.cli("doctor").returncode == 0

    plan = stack.cli("replace", "a", "--dry-run")
    assert (plan.returncode, "Deployment solo in default" in plan.stdout) == (0, True)
    fleet_plan = json.loads(stack.cli("rollout", "start", "--nodepool=default", "--dry-run", "-o", "json").stdout)
    assert (fleet_plan["nodes"], fleet_plan["plan"]["outages"]) == (["a"], ["Deployment solo in default"])
    assert stack.cli("rollout", "start", "--nodepool=default", "--surge", "--wait", env=admin).returncode == 0
    assert stack.cli("drain", fleet.pods("solo")[0]["spec"]["nodeName"], "--wait").returncode == 0
    assert "answered 403" not in stack.log()
