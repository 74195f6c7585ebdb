"""Has a placeholder pull its pod's images, so that the successor starts at once.

Nothing of such an image is run. Its container's program is a static BusyBox that the placeholder brings along.
"""

from orchestrator.controllers.disruption.config import settings
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.shapes import JsonObject, Pod

_MOUNT = {"name": "tools", "mountPath": "/.orchestrator"}
# BusyBox is the program that its name says.
_TRUE = "/.orchestrator/true"


def own_secrets() -> list[str]:
    return (settings().pull_secrets or "").replace(",", " ").split()


def images_of(pod: Pod) -> list[str]:
    """Those that can be pulled ahead. A Secret in the pod's namespace is of no use in ours."""
    secrets = {each.get("name") for each in pod["spec"].get("imagePullSecrets", [])}
    if settings().placeholder_image or not secrets <= set(own_secrets()):
        return []
    pulled = (each for each in pods.containers_of(pod["spec"]) if each.get("imagePullPolicy") != "Never")
    return list(dict.fromkeys(each["image"] for each in pulled))


def pulling(placeholder: JsonObject, images: list[str]) -> JsonObject:
    spec = placeholder["spec"]
    (sleep,) = spec["initContainers"]
    step = {**sleep, "volumeMounts": [_MOUNT], "workingDir": "/"}
    copy = {**step, "name": "tools", "command": ["cp", "/bin/busybox", _TRUE]}
    pulls = [{**step, "name": f"pull-{n}", "image": image, "command": [_TRUE]} for n, image in enumerate(images)]
    volumes = [{"name": _MOUNT["name"], "emptyDir": {}}]
    return {**placeholder, "spec": {**spec, "volumes": volumes, "initContainers": [copy, *pulls, sleep]}}
