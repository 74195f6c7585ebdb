"""Any autoscaler as a provider, with no credentials: pending placeholders make it add nodes, and it removes empty ones.

It launches nothing itself. `placement` makes the placeholders, and takes the new nodes under them for replacements.
"""

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.options import AUTOSCALER
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import NO_SCALE_DOWN
from orchestrator.controllers.disruption.providers.base import Description, Provider
from orchestrator.controllers.disruption.providers.orders import Answer, Order
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster


class Autoscaler(Provider):
    name = AUTOSCALER
    is_external = True
    must_be_named = True

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        if markers.has_foreign_scale_down_guard(node):
            message = f"{name_of(node)} has {NO_SCALE_DOWN}, so its autoscaler would never remove it; remove that"
            return Description.refusing(message)
        return Description(warnings=["is left to its autoscaler, which will not remove it from a group at its minimum"])

    def end(self, cluster: Cluster, order: Order) -> Answer:
        if order.observed.node is None:
            return order.done()
        cluster.edit(NODE, order.observed.node, lambda node: markers.unguard(node, order.command.id))
        return order.wait("is drained, and waiting for its autoscaler to remove it")
