"""The machines themselves, which are the same under the stand-in and under the real controllers."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import labels_of, uid_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import JsonObject, Node, Resource
from orchestrator.sandbox import manifests
from orchestrator.sandbox.providers.base import GROUP_LABEL, LaunchMode
from orchestrator.sandbox.providers.cluster_api.manifests import CONTROL_PLANE_GROUP
from orchestrator.sandbox.simulation import new_condition

_PROVIDER_ID_PREFIX = "sandbox-capi://"
_CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"


@dataclass
class _Instance:
    node_name: str
    provider_id: str
    boots_at: float
    has_joined: bool = False
    has_ended: bool = False


@dataclass
class Group:
    mode: LaunchMode = "join"
    boot_seconds: float = 0
    # Why its new machines fail for good before they start.
    failure: str | None = None
    # By the UID of the object that asked for each. Ended ones stay, so that a stale read cannot start one again.
    instances: dict[str, _Instance] = field(default_factory=dict)


class Cloud:
    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._lock = threading.Lock()
        self.groups: dict[str, Group] = {}

    def run(self, request: Resource) -> str | None:
        """Takes the next step for the object's machine. Returns its provider ID, once it has started."""
        name = labels_of(request).get(GROUP_LABEL, "")
        with self._lock:
            group = self.groups.get(name)
            if group is None:
                return None
            if uid_of(request) not in group.instances:
                if group.mode == "no-capacity" or group.failure:
                    return None
                # As on most clouds, a Node is not named after its Machine.
                group.instances[uid_of(request)] = _Instance(
                    node_name=f"{name}-{len(group.instances) + 1}",
                    provider_id=_PROVIDER_ID_PREFIX + uid_of(request),
                    boots_at=time.monotonic() + group.boot_seconds,
                )
            instance = group.instances[uid_of(request)]
            is_up = not instance.has_ended and instance.boots_at <= time.monotonic()
            # Only once: a kubelet whose Node is deleted does not register again until it restarts.
            if is_up and not instance.has_joined and group.mode != "stall":
                self._api.create(NODE, _node(instance, name))
                instance.has_joined = True
            return instance.provider_id

    def why_not_started(self, request: Resource) -> JsonObject:
        """The status that an infrastructure provider gives a machine for which `run` returns nothing."""
        group = self.groups.get(labels_of(request).get(GROUP_LABEL, ""))
        if group is None or not group.failure:
            return {"conditions": [new_condition("Ready", "False", "NoCapacity", "the cloud has no capacity")]}
        failed = new_condition("Ready", "False", "Failed", group.failure)
        return {"conditions": [failed], "failureReason": "CreateError", "failureMessage": group.failure}

    def end(self, request: Resource) -> None:
        """Its Node is left for Cluster API to delete."""
        with self._lock:
            for group in self.groups.values():
                if instance := group.instances.get(uid_of(request)):
                    instance.has_ended = True

    def lose(self, provider_id: str) -> None:
        """The machine dies, and the cloud's controller deletes its Node."""
        with self._lock:
            instances = (each for group in self.groups.values() for each in group.instances.values())
            (instance,) = (each for each in instances if each.provider_id == provider_id)
            instance.has_ended = True
        if node := self._api.get(NODE, instance.node_name):
            with suppress(NotFound):
                self._api.delete(NODE, node)

    def running(self, group: str) -> list[str]:
        with self._lock:
            return [each.provider_id for each in self.groups[group].instances.values() if not each.has_ended]

    def add_group(self, name: str) -> Group:
        with self._lock:
            return self.groups.setdefault(name, Group())

    def clear(self) -> None:
        """No Node registers after this returns."""
        with self._lock:
            self.groups.clear()


def has_made(node: Node) -> bool:
    return (provider_id_of(node) or "").startswith(_PROVIDER_ID_PREFIX)


def _node(instance: _Instance, group: str) -> JsonObject:
    is_control_plane = group == CONTROL_PLANE_GROUP
    labels = {GROUP_LABEL: group} | ({_CONTROL_PLANE_ROLE: ""} if is_control_plane else {})
    taints = [{"key": _CONTROL_PLANE_ROLE, "effect": "NoSchedule"}] if is_control_plane else []
    spec = {"providerID": instance.provider_id, "taints": taints}
    return manifests.plain_node(instance.node_name, labels) | {"spec": spec}
