"""Runs groups of machines, and an autoscaler over them, on a sandbox."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from orchestrator.kube.objects.kinds import DAEMON_SET, NAMESPACE, NODE, POD
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import Resource
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.providers.autoscaler import real
from orchestrator.sandbox.providers.autoscaler.groups import Group, converge, end, notice_workloads
from orchestrator.sandbox.providers.autoscaler.machine_sets import MachineSets
from orchestrator.sandbox.providers.autoscaler.stand_in import StandIn, is_up
from orchestrator.sandbox.providers.base import LaunchMode
from orchestrator.sandbox.simulation import Rule, Simulation

_STATUS_TAINTS = ("orchestrator.dev/disrupting",)


class AutoscaledSite:
    """A `Site`. A group that starts with Nodes loses none until a pod that is no DaemonSet's has run in it."""

    def __init__(self, plane: ControlPlane, simulation: Simulation, scan: Callable[[Sequence[Group]], None]) -> None:
        self._plane = plane
        self._simulation = simulation
        self._scan = scan
        self._groups: dict[str, Group] = {}
        self._lock = threading.Lock()

    @property
    def env(self) -> Mapping[str, str]:
        return {}

    def add_group(
        self, name: str, size: int, maximum: int = 100, boot_seconds: float = 0, minimum: int = 0
    ) -> list[str]:
        group = Group(name, size, minimum, maximum, shrinks_from=None if size else 0)
        with self._lock:
            if self._groups.setdefault(name, group) is not group:
                raise ValueError(f"there is a group named {name} already")
            converge(self._plane.api, group)
            group.boot_seconds = boot_seconds
            names = [machine.name for machine in group.machines]

        def are_up() -> bool:
            nodes = self._simulation.objects(NODE)
            return all(each in nodes and is_up(nodes[each]) for each in names)

        self._plane.wait_until(are_up, f"the Nodes of group {name}")
        return names

    def set_launch_mode(self, group: str, mode: LaunchMode) -> None:
        with self._lock:
            self._groups[group].mode = mode

    def scale(self, group: str, size: int) -> None:
        with self._lock:
            self._groups[group].size = size
            converge(self._plane.api, self._groups[group])

    def end(self, provider_id: str) -> None:
        with self._lock:
            members = ((group, machine) for group in self._groups.values() for machine in group.machines)
            ((group, machine),) = (each for each in members if each[1].provider_id == provider_id)
            end(self._plane.api, group, machine)
            converge(self._plane.api, group)

    def size(self, group: str) -> int:
        with self._lock:
            return self._groups[group].size

    def machines(self, group: str) -> list[str]:
        with self._lock:
            return [machine.provider_id for machine in self._groups[group].machines]

    def launched(self, group: str) -> int:
        with self._lock:
            return self._groups[group].launched

    def wipe(self) -> None:
        names = set()
        with self._lock:
            for group in self._groups.values():
                names |= {machine.name for machine in group.machines}
                group.size = 0
                converge(self._plane.api, group)
            self._groups.clear()
        # A later group may have Nodes of the same names.
        self._plane.wait_until(lambda: names.isdisjoint(self._simulation.objects(NODE)), "the groups' Nodes to go")

    def run_round(self, namespace: Resource) -> None:
        # A rule runs for each object of a kind. This one object is there even when no Node or pod is.
        if name_of(namespace) != "kube-system":
            return
        with self._lock:
            groups = list(self._groups.values())
            try:
                self._scan(groups)
            finally:
                for group in groups:
                    notice_workloads(self._simulation, group)
                    converge(self._plane.api, group)


@contextmanager
def running(
    plane: ControlPlane, program: Path | None = None, status_taints: Collection[str] = _STATUS_TAINTS
) -> Iterator[AutoscaledSite]:
    """`program` is the real Cluster Autoscaler with its `clusterapi` provider, to run in place of the stand-in.

    `status_taints` are those that the autoscaler is told not to expect on a new node.
    """
    with ExitStack() as stack:
        simulation = Simulation(plane.api, (NAMESPACE, NODE, POD, DAEMON_SET))
        scan = MachineSets(plane.api).exchange if program else StandIn(simulation, status_taints).scan
        if program:
            stack.enter_context(real.running(plane, program, status_taints))
        site = AutoscaledSite(plane, simulation, scan)
        stack.callback(simulation.stop)
        simulation.start([Rule(NAMESPACE, site.run_round)])
        yield site
        site.wipe()
