"""Makes a provider of a `MachineSource`, which launches by key and so needs no lock."""

import traceback
from collections.abc import Callable
from typing import TypeVar, cast

import structlog

from orchestrator import providers as public
from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.scaling import Scaling
from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.api.errors import Refused, Unavailable
from orchestrator.api.foreign_text import clean
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.providers.base import Description, NotConfigured, ProviderError
from orchestrator.controllers.disruption.providers.custom.webhook import NoneFree
from orchestrator.controllers.disruption.providers.external import ExternalProvider
from orchestrator.controllers.disruption.providers.orders import Answer, Order
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster

Result = TypeVar("Result")

log = structlog.get_logger()


class CustomProvider(ExternalProvider):
    def __init__(self, name: str, source: Callable[[], public.MachineSource], must_be_named: bool = False) -> None:
        self.name, self._source, self.must_be_named = name, source, must_be_named

    def recognizes(self, node: CachedNode) -> bool:
        """Only the source can tell."""
        return True

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        asked = public.Node(name=name_of(node), provider_id=provider_id_of(node), labels=labels_of(node))
        try:
            machine = self._call(lambda source: source.describe(asked))
        except Refused as refusal:
            return Description.refusing(f"{self.name} refuses {name_of(node)}: {refusal}")
        if machine is None:
            return None
        can_reboot = self._call(lambda source: isinstance(source, public.RebootingSource))
        return Description(machine.id, machine.group, can_reboot=can_reboot)

    def launch(self, cluster: Cluster, order: Order) -> Answer:
        if order.machine.scaling is None:
            # Stored first, so that a rollback knows to cancel the key, and every repeat asks for the same.
            return order.changing(shape=order.shape).intend(Scaling())
        answer = self.observe(cluster, order)
        if answer.lost:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"the replacement for {order.machine.replaces} {answer.lost}")
        return answer

    def observe(self, cluster: Cluster, order: Order) -> Answer:
        replacement, candidate = order.machine, order.candidate
        # Once its Node is known, that shows how it stands.
        if replacement.scaling is None or replacement.node_uid or order.scaling.is_ending:
            return order.done()
        labels = replacement.shape.labels if replacement.shape else {}
        like = public.Node(name=candidate.node or candidate.name, provider_id=candidate.provider_id, labels=labels)
        try:
            machine = self._call(lambda source: source.launch(replacement.name, candidate.machine_id or "", like))
        except Refused as refusal:
            return Answer(replacement, lost=f"was refused by {self.name}: {refusal}")
        except NoneFree as lack:
            return order.wait(str(lack))
        if machine is None:
            return order.wait(f"{self.name} has no machine to give yet")
        order = order.changing(machine_id=machine.id, group=machine.group)
        if machine.failed:
            return Answer(
                order.machine, lost=f"has failed: {clean(machine.message or 'its provider does not say why')}"
            )
        return order.changing(provider_id=machine.provider_id, node=machine.node).done()

    def end(self, cluster: Cluster, order: Order) -> Answer:
        result = order.machine
        if result.replaces and result.scaling is None:
            return order.done()
        if not order.scaling.is_ending:
            return order.intend(Scaling(is_ending=True))
        try:
            if result.replaces:
                machine = self._call(lambda source: source.cancel(result.name))
            else:
                machine = self._call(lambda source: source.terminate(result.machine_id or ""))
        except Refused as refusal:
            return order.wait(f"cannot be ended, says {self.name}: {refusal}")
        if machine is None:
            return order.done()
        return order.wait(f"is being ended by {self.name}" + (f": {clean(machine.message)}" if machine.message else ""))

    def reboot(self, machine: NodeResult) -> None:
        machine_id, boot_id = machine.machine_id or "", machine.boot_id or ""
        try:
            self._call(lambda source: cast(public.RebootingSource, source).reboot(machine_id, boot_id))
        except Refused as refusal:
            message = f"{self.name} refuses to reboot {machine.name}: {refusal}"
            raise TerminalError(Reason.REBOOT_FAILED, message) from None

    def _call(self, request: Callable[[public.MachineSource], Result]) -> Result:
        """A source's own exceptions are not chained, since a log would show their text as it came."""
        try:
            return request(self._source())
        except (NotConfigured, NoneFree, KubeError):
            raise
        except Refused as refusal:
            raise Refused(clean(str(refusal))) from None
        except Exception as error:
            if not isinstance(error, Unavailable):
                frame = traceback.extract_tb(error.__traceback__)[-1]
                at = f"{frame.filename}:{frame.lineno}"
                log.warning("a provider failed", provider=self.name, error=type(error).__name__, at=at)
            raise ProviderError(f"{self.name} failed: {clean(str(error))}", status=500) from None
