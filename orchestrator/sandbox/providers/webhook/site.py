"""The machines behind the simulated webhook. They join and end a moment after the call, so a caller must ask again."""

import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from orchestrator.kube.client.errors import Conflict, KubeError, NotFound
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.manifests import plain_node
from orchestrator.sandbox.providers.base import GROUP_LABEL, LaunchMode
from orchestrator.sandbox.providers.webhook.server import Impossible, Server
from orchestrator.sandbox.simulation import PREFIX

_TICK_SECONDS = 0.1


@dataclass
class _Group:
    name: str
    maximum: int
    boot_seconds: float = 0
    mode: LaunchMode = "join"
    # Asked for by `scale` while there was no capacity.
    owed: int = 0


@dataclass
class _Machine:
    group: _Group
    boots_at: float
    id: str = field(default_factory=lambda: f"m-{uuid.uuid4().hex[:8]}")
    state: Literal["booting", "joined", "ending", "ended"] = "booting"
    has_node: bool = False

    @property
    def node(self) -> str:
        return f"{self.group.name}-{self.id}"

    @property
    def provider_id(self) -> str:
        return f"webhook://{self.group.name}/{self.id}"

    @property
    def is_running(self) -> bool:
        return self.state in ("booting", "joined")

    def end(self) -> None:
        if self.is_running:
            self.state = "ending"

    def document(self) -> JsonObject:
        return {
            "id": self.id,
            "group": self.group.name,
            "providerID": self.provider_id,
            **({"node": self.node} if self.has_node else {}),
            **({} if self.is_running else {"failed": True, "message": "the machine was ended"}),
        }


class WebhookSite:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._lock = threading.RLock()
        self._groups: dict[str, _Group] = {}
        # Oldest first, the ended ones included.
        self._machines: dict[str, _Machine] = {}
        self._launches: dict[str, _Machine] = {}
        self._cancelled: set[str] = set()
        self._server = Server(self)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def env(self) -> Mapping[str, str]:
        return {
            "ORCHESTRATOR_PROVIDER_WEBHOOK_URL": self._server.url,
            "ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN": self._server.token,
        }

    def add_group(self, name: str, size: int, maximum: int = 100, boot_seconds: float = 0) -> list[str]:
        with self._lock:
            if name in self._groups:
                raise ValueError(f"there is already a group {name}")
            group = self._groups[name] = _Group(name, maximum)
            names = [self._start(group).node for _ in range(size)]
            group.boot_seconds = boot_seconds
        for node in names:
            created = self._plane.wait_until(partial(self._plane.api.get, NODE, node), f"Node {node}")
            self._plane.wait_for_condition(NODE, created, "Ready")
        return names

    def set_launch_mode(self, group: str, mode: LaunchMode) -> None:
        with self._lock:
            self._groups[group].mode = mode
            self.scale(group, self.size(group) + self._groups[group].owed)

    def scale(self, group: str, size: int) -> None:
        """Ends the oldest."""
        with self._lock:
            found, running = self._groups[group], self._running(group)
            for machine in running[: max(0, len(running) - size)]:
                machine.end()
            found.owed = max(0, size - len(running))
            while found.owed and found.mode != "no-capacity":
                self._start(found)
                found.owed -= 1

    def end(self, provider_id: str) -> None:
        """Nothing takes its place, since this service keeps no group at a size."""
        with self._lock:
            (machine,) = (each for each in self._machines.values() if each.provider_id == provider_id)
            machine.end()

    def size(self, group: str) -> int:
        return len(self._running(group))

    def machines(self, group: str) -> list[str]:
        return [each.provider_id for each in self._running(group)]

    def launched(self, group: str) -> int:
        with self._lock:
            return sum(each.group.name == group for each in self._machines.values())

    def wipe(self) -> None:
        with self._lock:
            for machine in self._machines.values():
                machine.end()
            self._sync_nodes()
            for store in (self._groups, self._machines, self._launches, self._cancelled):
                store.clear()

    def close(self) -> None:
        self._server.stop()
        self._stopping.set()
        self._thread.join()
        # The cluster may have stopped first.
        with suppress(KubeError):
            self.wipe()

    def describe(self, node: str, provider_id: str | None) -> JsonObject:
        with self._lock:
            for machine in self._machines.values():
                if machine.node == node and provider_id in (None, machine.provider_id) and machine.state != "ended":
                    return {"machine": machine.document()}
            return {"machine": None}

    def launch(self, key: str, replaces: str) -> JsonObject:
        with self._lock:
            if key in self._cancelled:
                return {"machine": None, "message": "the launch was cancelled"}
            if key not in self._launches:
                if replaces not in self._machines:
                    raise Impossible(f"there is no machine {replaces}")
                group = self._machines[replaces].group
                if group.mode == "no-capacity":
                    return {"machine": None, "message": f"there is no capacity for group {group.name}"}
                if self.size(group.name) >= group.maximum:
                    return {"machine": None, "message": f"group {group.name} is at its maximum of {group.maximum}"}
                self._launches[key] = self._start(group)
            return {"machine": self._launches[key].document()}

    def cancel(self, key: str) -> JsonObject:
        with self._lock:
            self._cancelled.add(key)
            return _end(self._launches.get(key))

    def terminate(self, machine_id: str) -> JsonObject:
        with self._lock:
            return _end(self._machines.get(machine_id))

    def reboot(self, machine_id: str, boot_id: str) -> JsonObject:
        if (machine := self._machines.get(machine_id)) is None or not machine.is_running:
            raise Impossible(f"there is no running machine {machine_id}")
        patch = {"metadata": {"annotations": {PREFIX + "boot": boot_id}}}
        self._plane.api.request("PATCH", NODE.path(machine.node), patch, content_type="application/merge-patch+json")
        return {"machine": machine.document()}

    def _running(self, group: str) -> list[_Machine]:
        with self._lock:
            return [each for each in self._machines.values() if each.group.name == group and each.is_running]

    def _start(self, group: _Group) -> _Machine:
        machine = _Machine(group, time.monotonic() + group.boot_seconds)
        self._machines[machine.id] = machine
        return machine

    def _run(self) -> None:
        while not self._stopping.wait(_TICK_SECONDS):
            # The next round tries again.
            with suppress(KubeError), self._lock:
                self._sync_nodes()

    def _sync_nodes(self) -> None:
        for machine in self._machines.values():
            if machine.state == "booting" and machine.group.mode != "stall" and machine.boots_at <= time.monotonic():
                node = plain_node(machine.node, {GROUP_LABEL: machine.group.name})
                with suppress(Conflict):
                    self._plane.api.create(NODE, {**node, "spec": {"providerID": machine.provider_id}})
                machine.state, machine.has_node = "joined", True
            elif machine.state == "ending":
                with suppress(NotFound):
                    self._plane.api.request("DELETE", NODE.path(machine.node))
                machine.state = "ended"


def _end(machine: _Machine | None) -> JsonObject:
    if machine is None or machine.state == "ended":
        return {"machine": None}
    machine.end()
    return {"machine": machine.document()}
