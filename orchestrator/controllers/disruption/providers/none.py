"""The provider of plain nodes, whose machines are somebody else's to add and to end. Only the Node is deleted."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine
from orchestrator.controllers.disruption.nodes.markers import TAINT
from orchestrator.controllers.disruption.providers.base import Launcher, Leftovers, Pool
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.shapes import Node
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.contract import Permission


class NoProvider:
    name = "none"
    drains = False
    pool_label: str | None = None
    capacity_type_label: str | None = None
    launcher: Launcher | None = None
    watches: tuple[Watch[Any, Any], ...] = ()
    permissions: tuple[Permission, ...] = ()

    def owns(self, result: NodeResult) -> bool:
        return True

    def find_by_name(self, cluster: Cluster, name: str, node: Node | None) -> Instance | None:
        return None

    def find_by_provider_id(self, cluster: Cluster, provider_id: str) -> Instance | None:
        return None

    def observe(self, cluster: Cluster, result: NodeResult, live: bool) -> Instance | None:
        return None

    def terminate(self, cluster: Cluster, machine: Machine) -> bool:
        return machine.node is not None and cluster.delete(NODE, machine.node)

    def termination_warning(self, machine: Machine) -> str | None:
        return None

    def pool(self, lookups: Lookups, name: str, command: Options, now: datetime) -> Pool | None:
        return None

    def instances(self, cluster: Cluster, pool: str, live: bool) -> list[Instance]:
        return []

    def leftovers(self, cluster: Cluster, command_id: str) -> Leftovers:
        return Leftovers()

    def release_pool(self, cluster: Cluster, pool: str, command_id: str) -> None:
        pass

    def warnings(self, api: KubeApi, rolling: Collection[str]) -> list[str]:
        """Cluster Autoscaler models a group's next node on one that it has, taints included."""
        for pod in api.items(POD, "kube-system"):
            for container in pod["spec"]["containers"]:
                words = " ".join([*container.get("command", []), *container.get("args", [])])
                if "cluster-autoscaler" in container["image"] + words and TAINT not in words:
                    return [f"Cluster Autoscaler may copy our taint and not scale up; give it --status-taint={TAINT}"]
        return []
