"""Image pulls. An image whose tag is `pull-5s` takes that long, once on each node, and any other takes no time."""

import time
from functools import lru_cache
from typing import NamedTuple, cast

from orchestrator.api.durations import parse_duration
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.kube.objects.shapes import Container, JsonObject, Node, Pod
from orchestrator.sandbox.simulation import Simulation

# The scheduler prefers a node by the size of the images that it has.
_IMAGE_BYTES = 100_000_000


class Progress(NamedTuple):
    # How many of a pod's containers have their image, counted from its first init container.
    pulled: int
    # Why the next never will.
    failure: str | None = None


@lru_cache
def pull_seconds(image: str) -> float:
    _, is_slow, duration = image.partition("@")[0].rpartition(":pull-")
    try:
        return parse_duration(duration).total_seconds() if is_slow else 0
    except ValueError:
        return 0


def image_status(image: str) -> JsonObject:
    """As a Node lists it."""
    return {"names": [image], "sizeBytes": _IMAGE_BYTES}


def all_containers(pod: Pod) -> list[Container]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


class Pulls:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        # When each ends, by the Node's UID and the image, until the Node lists it.
        self._ends: dict[str, dict[str, float]] = {}

    def advance(self, pod: Pod, node: Node) -> Progress:
        """Starts the pod's next pull, unless another pod has."""
        containers = all_containers(pod)
        for pulled, each in enumerate(containers):
            image = each["image"]
            # No registry is under `.invalid`, so a pod with such an image stays Pending, as on a real machine.
            is_unknown = image.partition("/")[0].endswith(".invalid")
            if not is_unknown and (not pull_seconds(image) or _has(node, image)):
                continue
            if each.get("imagePullPolicy") == "Never":
                return Progress(pulled, "ErrImageNeverPull")
            if is_unknown:
                return Progress(pulled, "ImagePullBackOff")
            ends = self._ends.setdefault(uid_of(node), {})
            if image not in ends:
                ends[image] = time.monotonic() + pull_seconds(image)
                self._simulation.touch(NODE, name_of(node))
            if not self._has_ended(ends[image]):
                return Progress(pulled)
        return Progress(len(containers))

    def report(self, node: Node) -> None:
        """Lists the images whose pulls have ended, whatever has become of the pods that asked for them."""
        unlisted = {image: end for image, end in self._ends.pop(uid_of(node), {}).items() if not _has(node, image)}
        if unlisted:
            self._ends[uid_of(node)] = unlisted
        if pulled := [image_status(image) for image, end in unlisted.items() if self._has_ended(end)]:
            self._simulation.api.merge(NODE, node, {"status": {"images": [*_images(node), *pulled]}}, "status")

    def _has_ended(self, end: float) -> bool:
        left = end - time.monotonic()
        if left > 0:
            self._simulation.look_again(left)
        return left <= 0


def _images(node: Node) -> list[JsonObject]:
    return list(cast(JsonObject, node["status"]).get("images") or [])


def _has(node: Node, image: str) -> bool:
    return any(image in each.get("names", []) for each in _images(node))
