"""Conditions as kubectl reads them, and the examples' health rules on real records.

Argo CD's rules are Lua 5.1, which Redis runs too. Flux's are CEL, which the API server runs too.
"""

import json
from datetime import timedelta

import pytest
import yaml

from orchestrator.api.durations import parse_go_duration
from orchestrator.api.scheduling import parse_selector
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.install import policies
from orchestrator.kube.objects.kinds import ACCESS_REVIEW
from orchestrator.kube.objects.selectors import matches
from orchestrator.sdk.testing.waiting import eventually
from tests.support.accounts import RULES
from tests.support.examples import apply, example
from tests.support.kubectl import kubectl

LUA = yaml.safe_load(example("gitops/argocd_health"))["data"]
CEL = {each["kind"]: each for each in yaml.safe_load(example("gitops/flux_health"))["spec"]["healthCheckExprs"]}
(STEP,) = (each["resource"] for each in yaml.safe_load(example("gitops/argo_workflow"))["spec"]["templates"])
ASKS = "example.com/health"


@pytest.fixture
def argo_cd(redis_server):
    def health(obj):
        rule = LUA[f"resource.customizations.health.orchestrator.dev_{obj['kind']}"]
        script = f"local obj = cjson.decode(ARGV[1]); return (function() {rule} end)().status"
        return redis_server.redis.eval(script, 0, json.dumps(obj))

    return health


@pytest.fixture
def flux(plane):
    """A policy refuses a marked dry run, with the values of both expressions as its message."""
    installed = []
    for kind in (DISRUPTION, NODE_ROLLOUT):
        values = "({current} ? 'is current' : {failed} ? 'is failed' : 'is neither')".format(**CEL[kind.name])
        rule = {"expression": f"!object.metadata.?annotations[?'{ASKS}'].hasValue()"}
        rule["messageExpression"] = f"[object.status].map(status, {values})[0]"
        installed += policies.validating(f"flux-{kind.plural}", kind, "UPDATE", {}, [rule])
    made = [
        (kind := plane.api.discover(each["apiVersion"], each["kind"]), plane.api.create(kind, each))
        for each in installed
    ]

    def ask(kind, name):
        marked = {"metadata": {"annotations": {ASKS: "?"}}}
        try:
            plane.api.request("PATCH", kind.path(name), marked, {"dryRun": "All"}, "application/merge-patch+json")
        except KubeError as error:
            return str(error).rpartition("is ")[2]

    yield lambda kind, name: eventually(lambda: ask(kind, name))
    for kind, obj in made:
        plane.api.delete(kind, obj)


def argo_step(rollout):
    fields = {"status.phase": rollout["status"]["phase"]}
    return [
        name for name in ("success", "failure") if matches(parse_selector(STEP[f"{name}Condition"]).document(), fields)
    ]


def test_each_tool_can_tell_work_that_goes_on_from_work_that_has_succeeded_or_failed(
    plane, fleet, stepper, rollout, argo_cd, flux
):
    def verdicts(kind, name):
        obj = fleet.api.get(kind, name)
        conditions = {each["type"]: each["status"] for each in obj["status"]["conditions"]}
        assert obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
        assert conditions.keys() == {"Complete", "Failed"}
        return [name for name, value in conditions.items() if value == "True"], argo_cd(obj), flux(kind, name)

    fleet.nodes("a")
    fleet.plain("p", "q", rack="r")
    stepper.start("c", candidates=["p"], wait_for_nodes=["never"])
    assert verdicts(DISRUPTION, "c") == ([], "Progressing", "neither")
    stepper.client.cancel("c", 0)
    stepper.finish("c")
    assert verdicts(DISRUPTION, "c") == (["Failed"], "Degraded", "failed")
    stepper.start("d", candidates=["p"])
    stepper.finish("d")
    assert verdicts(DISRUPTION, "d") == (["Complete"], "Healthy", "current")

    apply(fleet.api, STEP["manifest"].replace("{{workflow.name}}", "r"))
    assert argo_cd(fleet.api.get(NODE_ROLLOUT, "r")) == "Progressing"
    rollout.change(paused=True)
    rollout.advance()
    assert verdicts(NODE_ROLLOUT, "r") == ([], "Suspended", "neither")
    rollout.change(paused=False)
    assert (argo_cd(record := fleet.api.get(NODE_ROLLOUT, "r")), argo_step(record)) == ("Progressing", [])
    rollout.finish()
    assert verdicts(NODE_ROLLOUT, "r") == (["Complete"], "Healthy", "current")
    assert argo_step(fleet.api.get(NODE_ROLLOUT, "r")) == ["success"]
    rollout.name = "empty"
    rollout.start(selector="rack=none")
    assert verdicts(NODE_ROLLOUT, "empty") == (["Failed"], "Degraded", "failed")
    assert argo_step(fleet.api.get(NODE_ROLLOUT, "empty")) == ["failure"]

    kubectl(plane, "wait", "--for=condition=Complete", "--timeout=0", "disruption/d", "noderollout/r")
    kubectl(plane, "wait", "--for=condition=Failed", "--timeout=0", "disruption/c", "noderollout/empty")

    for name, schedule, health in (("sound", "0 0 1 1 *", "Healthy"), ("faulty", "0 2 * * 5-MON", "Degraded")):
        spec = {"selector": "rack=none", "schedule": schedule}
        assert argo_cd(fleet.api.create(NODE_POLICY, NODE_POLICY.new({"name": name}, spec=spec))) == "Progressing"
        stepper.rest(f"policy/{name}")
        assert argo_cd(fleet.api.get(NODE_POLICY, name)) == health


def test_flux_waits_for_health_so_briefly_that_a_pause_or_a_revert_reaches_a_running_rollout():
    """Flux takes up a new commit only between two waits, and after one that ran out, sleeps for `retryInterval`."""
    spec = yaml.safe_load(example("gitops/flux_health"))["spec"]

    assert parse_go_duration(spec["timeout"]) <= timedelta(seconds=30) and spec["prune"]
    assert parse_go_duration(spec["retryInterval"]) <= timedelta(minutes=1)


def test_account_of_the_argo_workflow_may_report_its_step_and_start_and_follow_a_rollout(plane):
    workflow = yaml.safe_load(example("gitops/argo_workflow"))
    namespace = workflow["metadata"]["namespace"]
    user = f"system:serviceaccount:{namespace}:{workflow['spec']['serviceAccountName']}"
    roles = [
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": RULES["rights"][name]["cluster"]}
        | {"metadata": {"name": f"orchestrator-{name}"}}
        for name in ("read", "submit")
    ]
    manifests = yaml.safe_dump_all([*roles, *yaml.safe_load_all(example("gitops/argo_workflow_rights"))])
    needs = [
        *(("argoproj.io", "workflowtaskresults", verb, namespace) for verb in ("create", "patch")),
        *((NODE_ROLLOUT.group, NODE_ROLLOUT.plural, verb, None) for verb in ("get", "create", "patch")),
        (DISRUPTION.group, DISRUPTION.plural, "create", None),
    ]

    def may(need):
        target = dict(zip(("group", "resource", "verb", "namespace"), need, strict=True))
        review = ACCESS_REVIEW.new({}, spec={"user": user, "resourceAttributes": target})
        return plane.api.create(ACCESS_REVIEW, review)["status"]["allowed"]

    kubectl(plane, "create", "namespace", namespace)
    kubectl(plane, "apply", "-f", "-", stdin=manifests)
    try:
        eventually(lambda: all(map(may, needs)))
    finally:
        kubectl(plane, "delete", "--wait=false", "-f", "-", stdin=manifests)
        kubectl(plane, "delete", "--wait=false", "namespace", namespace)
