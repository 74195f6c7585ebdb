"""`orchestrator doctor`, and the permissions that it checks for."""

import json

import pytest

from orchestrator.kube.objects.kinds import POD, PRIORITY_CLASS
from tests.support.accounts import RULES, Account, grant
from tests.support.stack import cli


def problems(result):
    return {each["check"]: each["detail"] for each in json.loads(result.stdout) if each["result"] not in ("ok", "warn")}


def test_doctor_reports_both_redis_and_the_cluster_being_out_of_reach():
    result = cli("doctor", "-o", "json")

    assert (result.returncode, problems(result).keys()) == (4, {"redis", "cluster"})


def test_doctor_finds_missing_processes_namespace_crds_an_unsafe_redis_and_another_installation(proxy, stack):
    stack.cli("install", "--take-over", "--installation=helm")
    stack.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    proxy.on("/noderollouts", status=404)

    result = stack.cli("doctor", "-o", "json", env={"ORCHESTRATOR_NAMESPACE": "deleted"})

    assert result.returncode == 1
    assert problems(result).keys() == {"redis", "workers", "watcher", "namespace", "crds", "rivals"}
    assert "namespace deleted does not exist" in problems(result)["namespace"]
    assert "'helm'" in problems(result)["rivals"]


def test_doctor_finds_a_missing_priority_class_and_an_autoscaler_that_does_not_know_our_taint(fleet, stack):
    def warns_of(name, *flags):
        container = {"name": "main", "image": "simulated", "command": ["./cluster-autoscaler", *flags]}
        pod = POD.new({"name": name, "namespace": "kube-system"}, spec={"containers": [container]})
        fleet.api.create(POD, pod)
        return "--status-taint=orchestrator.dev/disrupting" in stack.cli("doctor").stdout

    assert not warns_of("told", "--status-taint", "orchestrator.dev/disrupting")
    assert warns_of("untold")

    fleet.api.request("DELETE", PRIORITY_CLASS.path("orchestrator-capacity-request"))
    try:
        assert "orchestrator-capacity-request is missing" in problems(stack.cli("doctor", "-o", "json"))["priority"]
    finally:
        assert "priorityclass/orchestrator-capacity-request created" in stack.cli("install").stdout


@pytest.mark.thorough
def test_permissions_that_doctor_asks_for_are_enough_for_a_rollout_with_surge_and_a_drain(
    plane, fleet, stack, tmp_path
):
    account = Account(plane)
    fleet.nodes("a")
    fleet.workload("solo")
    admin = {"KUBECONFIG": stack.env["KUBECONFIG"]}
    stack.env["KUBECONFIG"] = account.kubeconfig(tmp_path)
    assert "create pods/eviction" in problems(stack.cli("doctor", "-o", "json"))["rbac"]

    grant(plane.api, account.user, RULES["controllers"]["disruption"])
    stack.start(workers=1)
    assert stack.cli("doctor").returncode == 0

    plan = stack.cli("replace", "a", "--no-surge", "--dry-run")
    assert (plan.returncode, "Deployment solo in default" in plan.stdout) == (0, True)
    for flags, outages in ([], []), (["--no-surge"], ["Deployment solo in default"]):
        answer = json.loads(stack.cli("rollout", "start", "--nodepool=default", "--dry-run", "-ojson", *flags).stdout)
        assert (answer["nodes"], answer["plan"]["outages"]) == (["a"], outages)
    assert stack.cli("rollout", "start", "--nodepool=default", "--surge", "--wait", env=admin).returncode == 0
    fleet.nodes("spare")
    assert stack.cli("drain", fleet.pods("solo")[0]["spec"]["nodeName"], "--wait").returncode == 0
    assert "answered 403" not in stack.log()


def test_with_only_a_kubeconfig_doctor_judges_a_drop_in_controller_by_its_lease(plane, stack):
    def doctor():
        return problems(cli("doctor", "--controllers=workflow", "-ojson", env={"KUBECONFIG": str(plane.kubeconfig)}))

    assert doctor() == {"watcher": "none is running for workflow"}

    stack.serve("workflow", workers=0)

    assert doctor() == {}
