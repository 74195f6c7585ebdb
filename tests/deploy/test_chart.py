"""The Helm chart, installed on the sandbox. Its pods' commands run as local processes."""

import json
import os
import subprocess
import uuid

import pytest
import yaml

from orchestrator import controllers
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE
from orchestrator.controllers.workflow.kinds import WORKFLOW
from orchestrator.kube.objects.admission import MUTATING
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import ACCESS_REVIEW, DEPLOYMENT, LEASE, NAMESPACE, POD, SECRET, STATEFUL_SET
from orchestrator.kube.objects.meta import controller_of, is_true, name_of, uid_of
from orchestrator.kube.objects.spreads import SPREAD
from orchestrator.sandbox import manifests
from orchestrator.sdk.testing.waiting import eventually
from scripts import generate
from tests.support import tools
from tests.support.accounts import Account
from tests.support.host import PodRunner
from tests.support.http import Http
from tests.support.kubectl import kubectl
from tests.support.manifests import flows, frameworks, spreads, workflows
from tests.support.stack import cli

CHART = str(tools.ROOT / "chart")
EVERY = {"controllers": {name: {"enabled": True} for name in controllers.NAMES}}


class Release:
    def __init__(self, plane, folder):
        self.name = f"orchestrator-{uuid.uuid4().hex[:6]}"
        self._folder = folder
        self._env = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "HOME": str(folder)}
        strict = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        plane.api.create(NAMESPACE, NAMESPACE.new({"name": self.name, "labels": strict}))

    def helm(self, verb, values=None, *flags, check=True):
        if values is not None:
            (self._folder / "values").write_text(json.dumps({"image": {"repository": "simulated"}, **values}))
            flags = (CHART, f"--values={self._folder / 'values'}", *flags)
        return tools.run("helm", verb, self.name, *flags, f"--namespace={self.name}", env=self._env, check=check)


@pytest.fixture
def release(plane, fleet, tmp_path):
    return Release(plane, tmp_path)


@pytest.fixture
def runner(plane, release, host, tmp_path):
    runner = PodRunner(plane, release.name, host, tmp_path)
    yield runner
    runner.stop()


@pytest.mark.parametrize("path", generate.FILES)
def test_generated_file_is_current(path):
    assert (tools.ROOT / path).read_text() == generate.FILES[path](), "run `make generate`"


def test_every_option_renders_objects_that_a_restricted_namespace_accepts(plane, release):
    secrets = {"server": {"tlsSecret": "t", "apiTokenSecret": "a"}, "webhook": {"tlsSecret": "w"}}
    extras = {"frameworkConfig": {"workerNumber": 3}, "settings": {"MAX_WORKFLOW_NODES": 2000000, "LOG_LEVEL": "debug"}}
    extras |= {"nodeSelector": {"pool": "system"}, "tolerations": [{"key": "system", "operator": "Exists"}]}
    monitored = {"monitoring": dict.fromkeys(("serviceMonitor", "prometheusRule", "grafanaDashboard"), True)}
    scaled = {"controllers": {"disruption": {"workers": {"replicas": 3, "autoscaling": {"enabled": True}}}}}
    external = {"redis": {"url": "rediss://redis.example:6380/1", "existingSecret": "r", "tlsSecret": "c"}}
    foreign = {"ScaledObject", "ServiceMonitor", "PrometheusRule"}
    rendered = {}
    for name, values in {"every": EVERY | secrets | extras, "external": scaled | external | monitored}.items():
        objects = rendered[name] = list(filter(None, yaml.safe_load_all(release.helm("template", values).stdout)))
        listed = {
            "apiVersion": "v1",
            "kind": "List",
            "items": [each for each in objects if each["kind"] not in foreign],
        }
        kubectl(plane, "apply", "--dry-run=server", "--warnings-as-errors", "-f-", stdin=json.dumps(listed))

    assert '{"name": "ORCHESTRATOR_MAX_WORKFLOW_NODES", "value": "2000000"}' in json.dumps(rendered["every"])
    assert "emptyDir" not in json.dumps(rendered["every"])
    (policy,) = (each["spec"] for each in rendered["every"] if each["kind"] == "NetworkPolicy")
    allowed = policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"].items()
    for each in rendered["every"]:
        if template := each.get("spec", {}).get("template"):
            assert (allowed <= template["metadata"]["labels"].items()) == (each["kind"] == "Deployment")
    by_kind = {each["kind"]: each for each in rendered["external"]}
    assert foreign <= by_kind.keys() and "NetworkPolicy" not in by_kind
    assert f"{release.name}-redis" not in map(name_of, rendered["external"])
    assert by_kind["ScaledObject"]["spec"]["minReplicaCount"] == 3
    assert "enable" in release.helm("template", {"controllers": {"spread": {"enable": True}}}, check=False).stderr


def test_default_chart_renders_alike_each_time_and_needs_no_volume_and_nothing_in_kube_system():
    first, again = (tools.run("helm", "template", CHART, "--set=image.repository=x").stdout for _ in range(2))

    objects = list(filter(None, yaml.safe_load_all(first)))
    assert first == again and not {"Secret", "StatefulSet"} & {each["kind"] for each in objects}
    assert {each["metadata"].get("namespace") for each in objects} == {None, "default"}
    assert "persistentVolumeClaim" not in first


def test_hook_keeps_an_earlier_releases_passwords_and_its_redis_running(fleet, plane):
    def prepare():
        names = ("--redis=redis", "--redis-secret=redis", "--flower-secret=flower")
        result = cli("prepare-chart", *names, env={"KUBECONFIG": str(plane.kubeconfig), "ORCHESTRATOR_NAMESPACE": ours})
        assert result.returncode == 0, result.stderr
        return [plane.api.get(SECRET, each, ours) for each in ("redis", "flower")]

    ours = fleet.api.create(NAMESPACE, NAMESPACE.new({"generateName": "earlier-"}))["metadata"]["name"]
    fleet.plain("home")
    plane.api.create(SECRET, SECRET.new({"name": "redis", "namespace": ours}, data={"password": "b2xk"}))
    spec = manifests.deployment("redis", 1)["spec"]
    plane.api.create(STATEFUL_SET, STATEFUL_SET.new({"name": "redis", "namespace": ours}, spec=spec))
    pod = eventually(lambda: plane.api.get(POD, "redis-0", ours))

    (redis, flower), again = prepare(), prepare()

    assert [redis, flower] == again and redis["data"] == {"password": "b2xk"} and flower["data"]["login"]
    assert redis["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    eventually(lambda: controller_of(plane.api.get(POD, "redis-0", ours)))
    assert (list(map(uid_of, plane.api.items(POD, ours))), plane.api.items(STATEFUL_SET, ours)) == ([uid_of(pod)], [])
    plane.api.create(DEPLOYMENT, DEPLOYMENT.new({"name": "redis", "namespace": ours}, spec=spec))
    eventually(lambda: plane.api.get(POD, "redis-0", ours) is None)


def test_chart_refuses_the_namespace_of_the_clusters_own_service_accounts():
    def render(namespace):
        return tools.run("helm", "template", CHART, "--set=image.repository=x", f"--namespace={namespace}", check=False)

    assert render("orchestrator").returncode == 0
    assert "a namespace of its own" in render("kube-system").stderr


@pytest.mark.long
@pytest.mark.timeout(600)
def test_release_runs_every_controller_replaces_its_own_node_and_uninstalls(plane, fleet, space, release, runner, host):
    def serving():
        found = runner.of("server")
        http = len(found) == 1 and Http(f"http://127.0.0.1:{found[0][1].ports[8080]}", caller.token)
        return http if http and http.is_up("/readyz") else None

    def ended(command_id):
        response = (http := serving()) and http.get(f"/v1/commands/{command_id}")
        return response.json() if response and "finishedAt" in response.json() else None

    def may(component, verb, resource, group=""):
        target = {"verb": verb, "resource": resource, "group": group}
        spec = {
            "user": f"system:serviceaccount:{release.name}:{release.name}-{component}",
            "resourceAttributes": target,
        }
        return plane.api.create(ACCESS_REVIEW, ACCESS_REVIEW.new({}, spec=spec))["status"]["allowed"]

    fleet.nodes("home", labels={"zone": "a"})
    caller = Account(plane)
    single = {part: {"replicas": 1} for part in ("workers", "watchers", "server", "webhook")}
    release.helm("install", EVERY | single)
    for right in ("read", "submit", "cancel"):
        binding = (f"{release.name}-{right}", f"--clusterrole={release.name}-{right}", f"--user={caller.user}")
        kubectl(plane, "create", "clusterrolebinding", *binding)
    http = eventually(serving, timeout=180)

    space.create(FRAMEWORK, frameworks.framework(frameworks.role(sim={"exit-code": 0})))
    space.create(JOB_TEMPLATE, flows.template("a", flows.task(sim={"exit-code": 0}), plugins={"svc": []}))
    space.create(JOB_FLOW, flows.flow({"a": []}))
    space.create(WORKFLOW, workflows.workflow(workflows.task("entry", "echo done")))
    space.create(SPREAD, spreads.spread({"name": "a", "maxReplicas": 1}, {"name": "b"}))
    space.create(DEPLOYMENT, manifests.deployment("web", 2))
    eventually(lambda: space.get(FRAMEWORK, "job").get("status", {}).get("state") == "Completed")
    eventually(lambda: space.get(JOB_FLOW, "test").get("status", {}).get("state", {}).get("phase") == "Succeed")
    eventually(lambda: is_true(space.get(WORKFLOW, "wf"), "Accomplished"))
    eventually(
        lambda: (
            [each["replicas"] for each in space.get(SPREAD, "ws").get("status", {}).get("subsetStatuses", [])] == [1, 1]
        )
    )
    assert [name for name in (*controllers.NAMES, "server", "webhook") if may(name, "delete", "nodes")] == [
        "disruption"
    ]
    assert not any(may(name, "get", "secrets") for name in (*controllers.NAMES, "server", "webhook"))
    assert http.get("/ui/framework").status == 403
    for component in ("workflow-worker", "workflow-watcher", "flower"):
        ((pod, container),) = runner.of(component)
        probe = pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]
        Http(f"http://127.0.0.1:{container.ports[probe['port']]}", None).awaited(probe["path"])
    ((pod, redis),) = runner.of("redis")
    ready = pod["spec"]["containers"][0]["readinessProbe"]["exec"]["command"]
    assert [subprocess.call(ready, env=redis.env | login) for login in ({}, {"REDISCLI_AUTH": "wrong"})] == [0, 1]
    assert "answered 403" not in host.logs()
    space.wipe()

    release.helm("upgrade", single | {"flower": {"enabled": False}})
    assert plane.api.items(MUTATING) == []
    eventually(lambda: serving() and len(plane.api.items(POD, release.name)) == 4)
    move = {"id": "move", "candidates": ["home"], "launch": True}
    assert eventually(serving).post("/v1/commands", move).status == 201
    assert eventually(lambda: ended("move"), timeout=180)["phase"] == "Succeeded"
    ((moved, _),) = runner.of("redis")
    assert (fleet.node("home"), fleet.marked(), moved["spec"]["nodeName"] == "home") == (None, [], False)

    waiting = {"id": "open", "candidates": [moved["spec"]["nodeName"]], "waitForNodes": ["never"]}
    fleet.plain("spare")
    assert eventually(serving).post("/v1/commands", waiting).status == 201
    assert release.helm("uninstall", check=False).returncode == 1
    assert "Disruption open is unfinished" in host.logs()
    eventually(serving).post("/v1/commands/open/cancel")
    eventually(lambda: ended("open"))
    release.helm("uninstall")
    assert not [name for name in controllers.NAMES if plane.api.get(LEASE, f"orchestrator-{name}", "kube-system")]


def test_only_the_disruption_workers_get_the_means_to_reach_machines(release):
    webhook = {"url": "https://machines.example.com", "tokenSecret": "token", "caSecret": "ca"}
    providers = {"clusterApi": {"kubeconfigSecret": "management"}, "aws": {"roleArn": "arn:role"}, "webhook": webhook}

    rendered = release.helm("template", EVERY | {"providers": providers}).stdout

    objects = {(each["kind"], name_of(each)): each for each in filter(None, yaml.safe_load_all(rendered))}
    assert [name for (_, name), each in objects.items() if "PROVIDER_WEBHOOK" in str(each)] == [
        f"{release.name}-disruption-worker"
    ]
    pod = objects["Deployment", f"{release.name}-disruption-worker"]["spec"]["template"]["spec"]
    env = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
    folders = {each["mountPath"] for each in pod["containers"][0]["volumeMounts"]}
    files = (env["ORCHESTRATOR_CLUSTER_API_KUBECONFIG"], env["ORCHESTRATOR_PROVIDER_WEBHOOK_CA"])
    assert {each.rpartition("/")[0] for each in files} == folders
    assert env["ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN"] is None
    assert [name for (kind, name), each in objects.items() if kind == "ServiceAccount" and "arn:role" in str(each)] == [
        f"{release.name}-disruption"
    ]
