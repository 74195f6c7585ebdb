"""Objects for every controller, to keep a demo busy."""

from orchestrator.kube.objects.shapes import Container, JsonObject
from orchestrator.sandbox import manifests
from orchestrator.sandbox.simulation import PREFIX

# On a Node, it names the apps whose pods crash there.
CRASHES = PREFIX + "crashes"


def _object(api_version: str, kind: str, name: str, spec: JsonObject) -> JsonObject:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def _container(script: str) -> JsonObject:
    return {"name": "main", "image": "simulated", "command": ["sh", "-c", script]}


def _pod(script: str) -> JsonObject:
    return {"spec": {"restartPolicy": "Never", "containers": [_container(script)]}}


def framework() -> JsonObject:
    def role(name: str, tasks: int, script: str, enough: int) -> JsonObject:
        policy = {"minFailedTaskCount": 1, "minSucceededTaskCount": enough}
        task = {"pod": _pod(script), "retryPolicy": {"fancyRetryPolicy": True, "maxRetryCount": 3}}
        return {"name": name, "taskNumber": tasks, "frameworkAttemptCompletionPolicy": policy, "task": task}

    roles = [
        role("server", 2, "sleep 3600", -1),
        role("worker", 12, "sleep 5 && sleep {{FC_TASK_INDEX}} && sleep {{FC_TASK_INDEX}}", 12),
    ]
    return _object("frameworkcontroller.microsoft.com/v1", "Framework", "training", {"taskRoles": roles})


_STEPS = {"fetch": (3, []), "train": (14, ["fetch"]), "profile": (5, ["fetch"]), "evaluate": (5, ["train"])}
_STEPS["publish"] = (3, ["evaluate", "profile"])


def job_templates() -> list[JsonObject]:
    return [
        _object(
            "flow.volcano.sh/v1alpha1",
            "JobTemplate",
            name,
            {"tasks": [{"name": "main", "replicas": 1, "template": _pod(f"sleep {seconds}")}]},
        )
        for name, (seconds, _) in _STEPS.items()
    ]


def job_flow() -> JsonObject:
    flows = [{"name": name, "dependsOn": {"targets": targets}} for name, (_, targets) in _STEPS.items()]
    return _object("flow.volcano.sh/v1alpha1", "JobFlow", "weekly", {"flows": flows})


def workflow() -> JsonObject:
    templates = [
        {"name": "drill", "templateType": "Serial", "children": ["probe", "stress", "report"]},
        {"name": "probe", "templateType": "Task", "task": {"container": _container("sleep 3")}},
        {"name": "stress", "templateType": "Parallel", "children": ["soak", "watch"]},
        {"name": "soak", "templateType": "Suspend", "deadline": "20s"},
        {"name": "watch", "templateType": "Task", "task": {"container": _container("sleep 8")}},
        {"name": "report", "templateType": "Task", "task": {"container": _container("sleep 3")}},
    ]
    return _object("chaos-mesh.org/v1alpha1", "Workflow", "drill", {"entry": "drill", "templates": templates})


def spread() -> JsonObject:
    subsets = [{"name": "reserved", "maxReplicas": 3}, {"name": "spot", "maxReplicas": 6}, {"name": "overflow"}]
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"}
    return _object("apps.kruise.io/v1alpha1", "WorkloadSpread", "shop", {"targetRef": target, "subsets": subsets})


def shop(replicas: int) -> JsonObject:
    deployment = manifests.deployment("shop", replicas)
    pod = deployment["spec"]["template"]["spec"]
    pod["containers"] = [with_probe(each) | {"resources": {}} for each in pod["containers"]]
    return deployment


def with_probe(container: Container) -> JsonObject:
    return {**container, "readinessProbe": {"tcpSocket": {"port": 80}}}
