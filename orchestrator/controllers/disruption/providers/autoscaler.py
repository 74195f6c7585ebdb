"""Any autoscaler as a provider, with no credentials: pending placeholders make it add nodes, and it removes empty ones.

It launches nothing itself. `placement` makes the placeholders, and takes the new nodes under them for replacements.
"""

from collections.abc import Collection

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.options import AUTOSCALER
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import NO_SCALE_DOWN
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.nodes.markers import TAINT
from orchestrator.controllers.disruption.providers.base import Description, Provider, StillWaiting
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import Node


class Autoscaler(Provider):
    name = AUTOSCALER
    is_external = True
    must_be_named = True

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        if markers.has_foreign_scale_down_guard(node):
            message = f"{name_of(node)} has {NO_SCALE_DOWN}, so its autoscaler would never remove it; remove that"
            return Description(blockers=[Blocker(reason=Reason.CANNOT_TERMINATE, message=message)])
        return Description(warnings=["is left to its autoscaler, which will not remove it from a group at its minimum"])

    def terminate(self, scope: Scope, candidate: NodeResult, machine: Machine) -> None:
        if machine.node:
            scope.cluster.edit(NODE, machine.node, lambda node: markers.unguard(node, scope.id))
            raise StillWaiting("is drained, and waiting for its autoscaler to remove it")

    def warnings(self, api: KubeApi, rolling: Collection[str]) -> list[str]:
        """Cluster Autoscaler models a group's next node on one that it has, taints included."""
        for pod in api.items(POD, "kube-system"):
            for container in pod["spec"]["containers"]:
                words = " ".join([*container.get("command", []), *container.get("args", [])])
                if "cluster-autoscaler" in container["image"] + words and TAINT not in words:
                    return [f"Cluster Autoscaler may copy our taint and not scale up; give it --status-taint={TAINT}"]
        return []
