"""The cloud under the autoscaler: groups that start and end machines until they have their size."""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.nodes import ARCHITECTURE, HOSTNAME
from orchestrator.sandbox.karpenter.instance_types import OS
from orchestrator.sandbox.karpenter.pods import is_daemon, pods_on
from orchestrator.sandbox.kubelet import MACHINE_LABEL
from orchestrator.sandbox.providers.base import GROUP_LABEL, LaunchMode
from orchestrator.sandbox.simulation import Simulation

# After the first pod, so that those created with it find their nodes too.
_SETTLE_SECONDS = 1


@dataclass
class Machine:
    # Its Node has the same one.
    name: str
    joins_at: float
    provider_id: str = field(default_factory=lambda: f"sandbox-autoscaler:///{uuid.uuid4()}")
    has_joined: bool = False
    # It goes before any other when the group shrinks.
    is_chosen: bool = False


@dataclass
class Group:
    name: str
    size: int
    minimum: int
    maximum: int
    boot_seconds: float = 0
    mode: LaunchMode = "join"
    machines: list[Machine] = field(default_factory=list)
    launched: int = 0
    # None until a workload has run here. Before that its first Nodes would all be unneeded.
    shrinks_from: float | None = None
    # A later group of the same name is another one.
    uid: str = field(default_factory=lambda: uuid.uuid4().hex[:8])

    @property
    def labels(self) -> dict[str, str]:
        return {GROUP_LABEL: self.name, MACHINE_LABEL: "true", OS: "linux", ARCHITECTURE: "amd64"}

    @property
    def may_shrink(self) -> bool:
        return self.shrinks_from is not None and time.monotonic() >= self.shrinks_from


def notice_workloads(simulation: Simulation, group: Group) -> None:
    pods = (pod for machine in group.machines for pod in pods_on(simulation, machine.name))
    if group.shrinks_from is None and any(pod["status"]["phase"] != "Pending" and not is_daemon(pod) for pod in pods):
        group.shrinks_from = time.monotonic() + _SETTLE_SECONDS


def converge(api: KubeApi, group: Group) -> None:
    while len(group.machines) > group.size:
        end(api, group, min(group.machines, key=lambda each: (not each.is_chosen, each.has_joined)))
    while len(group.machines) < group.size and group.mode != "no-capacity":
        group.launched += 1
        group.machines.append(Machine(f"{group.name}-{group.launched}", time.monotonic() + group.boot_seconds))
    for machine in group.machines:
        if not machine.has_joined and group.mode != "stall" and time.monotonic() >= machine.joins_at:
            metadata = {"name": machine.name, "labels": {**group.labels, HOSTNAME: machine.name}}
            # An earlier request may have been carried out though its answer was lost.
            with suppress(Conflict):
                api.create(NODE, NODE.new(metadata, spec={"providerID": machine.provider_id}))
            machine.has_joined = True


def end(api: KubeApi, group: Group, machine: Machine) -> None:
    with suppress(NotFound):
        api.request("DELETE", NODE.path(machine.name))
    group.machines.remove(machine)
