"""The sandbox's kubelet reports what a real one does."""

import pytest

from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.sandbox import manifests, sandbox
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e.images import PYTHON

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(900)]
# Each has its script, its restart policy, and the state in which it is compared.
PODS = {
    "runs": ("sleep 1000", "Always", "running"),
    "completes": ("exit 0", "Never", "Completed"),
    "fails": ("exit 3", "Never", "Error"),
    "crashes": ("exit 1", "Always", "CrashLoopBackOff"),
    "lacks-its-image": ("exit 0", "Always", "ErrImageNeverPull"),
    "is-deleted": ("trap 'exit 143' TERM; sleep 1000 & wait", "Always", "Error"),
}


def summary(pod):
    """Without times, counts and addresses."""
    (container,) = pod["status"].get("containerStatuses") or [{"state": {"none": {}}}]
    ((state, details),) = container["state"].items()
    return {
        "state": details.get("reason", state),
        "phase": pod["status"]["phase"],
        "conditions": {each["type"]: (each["status"], each.get("reason")) for each in pod["status"]["conditions"]},
        "exitCode": details.get("exitCode"),
        "lastExitCode": container.get("lastState", {}).get("terminated", {}).get("exitCode"),
        **{field: container.get(field) for field in ("ready", "started")},
    }


def reports(api):
    def awaited(name, state):
        def check():
            pod = api.get(POD, name, "default")
            found = pod["status"].get("conditions") and summary(pod)
            if not found or found["state"] != state:
                return None
            # A real kubelet reports the pod's network after its containers.
            has_network = found["conditions"]["PodReadyToStartContainers"][0] == "True"
            return has_network != (state in ("Completed", "Error")) and found

        return eventually(check, timeout=120)

    for name, (script, restarts, _) in PODS.items():
        image = "registry.invalid/none" if name == "lacks-its-image" else PYTHON
        container = {"name": "main", "image": image, "imagePullPolicy": "Never", "command": ["sh", "-c", script]}
        annotations = {PREFIX + "runs-only-on": "another"} if name == "crashes" else {}
        metadata = {
            "name": name,
            "namespace": "default",
            "annotations": annotations,
            "finalizers": ["example.com/held"],
        }
        api.create(POD, POD.new(metadata, spec={"containers": [container], "restartPolicy": restarts}))
    awaited("is-deleted", "running")
    api.request("DELETE", POD.path("is-deleted", "default"))
    return {name: awaited(name, state) for name, (_, _, state) in PODS.items()}


def test_simulated_pods_have_the_status_of_real_ones(cluster):
    cluster.add_nodes(1)
    real = reports(cluster.api)
    print(real)

    with sandbox.running() as plane:
        plane.api.create(NODE, manifests.plain_node("simulated", {}))

        assert reports(plane.api) == real
