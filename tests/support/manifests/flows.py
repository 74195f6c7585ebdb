"""JobFlow manifests."""

from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE
from orchestrator.sandbox.simulation import PREFIX

DIAMOND = {"a": [], "b": ["a"], "c": ["b"], "d": ["b"], "e": ["c", "d"]}


def flow(steps, name="test", annotations=None, **spec):
    """`steps` maps each to its targets, or to its fields."""
    flows = [
        {"name": step, **(given if isinstance(given, dict) else {"dependsOn": {"targets": given}})}
        for step, given in steps.items()
    ]
    return JOB_FLOW.new({"name": name, "annotations": annotations or {}}, spec={"flows": flows, **spec})


def task(name="main", replicas=1, sim=None, pod=None, **fields):
    spec = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "simulated"}], **(pod or {})}
    annotations = {PREFIX + knob: str(value) for knob, value in (sim or {}).items()}
    return {
        "name": name,
        "replicas": replicas,
        "template": {"metadata": {"annotations": annotations}, "spec": spec},
        **fields,
    }


def template(name, *tasks, **spec):
    return JOB_TEMPLATE.new({"name": name}, spec={"tasks": list(tasks or [task()]), **spec})


def policy(event, action):
    return {"action": action, ("exitCode" if isinstance(event, int) else "event"): event}
