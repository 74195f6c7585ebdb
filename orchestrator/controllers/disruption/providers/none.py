"""The provider of plain nodes, whose machines are somebody else's to add and to end. Only the Node is deleted."""

from orchestrator.api.disruption.command import CommandFields
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.providers.base import Description, Provider
from orchestrator.controllers.disruption.providers.orders import Answer, Order
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster


class NoProvider(Provider):
    name = "none"

    def recognizes(self, node: CachedNode) -> bool:
        return True

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        return Description(warnings=["has no provider that can end its machine, so only its Node is deleted"])

    def end(self, cluster: Cluster, order: Order) -> Answer:
        node = order.observed.node
        return order.deleted() if node and cluster.delete(NODE, node) else order.done()
