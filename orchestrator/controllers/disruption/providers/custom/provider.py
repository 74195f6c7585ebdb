"""Makes a provider of a `MachineSource`, which launches by key and so needs no lock."""

from collections.abc import Callable
from typing import TypeVar, cast

import structlog

from orchestrator import providers as public
from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason, Scaling, Shape
from orchestrator.api.errors import Refused, Unavailable
from orchestrator.controllers.disruption.errors import ReplacementLost, TerminalError
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Instance, Machine
from orchestrator.controllers.disruption.providers.base import Description, NotConfigured, ProviderError, StillWaiting
from orchestrator.controllers.disruption.providers.external import (
    ExternalProvider,
    control_plane_blocker,
    is_control_plane,
    note_ending,
)
from orchestrator.controllers.disruption.providers.launch_tries import candidate_of
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Node

Result = TypeVar("Result")
_LONGEST_MESSAGE = 300

log = structlog.get_logger()


class CustomProvider(ExternalProvider):
    def __init__(self, name: str, source: Callable[[], public.MachineSource], must_be_named: bool = False) -> None:
        super().__init__()
        self.name, self._source, self.must_be_named = name, source, must_be_named

    def recognizes(self, node: CachedNode) -> bool:
        """Only the source can tell."""
        return True

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        asked = public.Node(name=name_of(node), provider_id=provider_id_of(node), labels=labels_of(node))
        try:
            machine = self._call(lambda source: source.describe(asked))
        except Refused as refusal:
            message = f"{self.name} refuses {name_of(node)}: {refusal}"[:_LONGEST_MESSAGE]
            return Description(blockers=[Blocker(reason=Reason.CANNOT_TERMINATE, message=message)])
        if machine is None:
            return None
        return Description(machine.id, machine.group, [control_plane_blocker(node)] if is_control_plane(node) else [])

    def launch(self, scope: Scope, replacement: NodeResult, shape: Callable[[], Shape]) -> Instance | None:
        if replacement.scaling is None:
            # Stored first, so that a rollback knows to cancel the key, and every repeat asks for the same.
            replacement.shape, replacement.scaling = shape(), Scaling()
            scope.save()
        try:
            self.locate(scope, replacement)
        except ReplacementLost as lost:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"the replacement for {replacement.replaces} {lost}") from lost
        if not replacement.machine_id:
            raise StillWaiting(f"{self.name} has no machine to give yet")
        return None

    def locate(self, scope: Scope, replacement: NodeResult) -> None:
        # Once its Node is known, that shows how it stands.
        if replacement.scaling is None or replacement.node_uid or replacement.deleted_at:
            return
        candidate, labels = (
            candidate_of(scope.status, replacement),
            replacement.shape.labels if replacement.shape else {},
        )
        like = public.Node(name=candidate.node or candidate.name, provider_id=candidate.provider_id, labels=labels)
        scope.context.ensure_held()
        try:
            machine = self._call(lambda source: source.launch(replacement.name, candidate.machine_id or "", like))
        except Refused as refusal:
            raise ReplacementLost(f"was refused by {self.name}: {refusal}"[:_LONGEST_MESSAGE]) from refusal
        if machine is None:
            return
        replacement.machine_id, replacement.group = machine.id, machine.group
        if machine.failed:
            raise ReplacementLost(
                f"has failed: {machine.message or 'its provider does not say why'}"[:_LONGEST_MESSAGE]
            )
        replacement.node, replacement.provider_id = machine.node, machine.provider_id

    def terminate(self, scope: Scope, candidate: NodeResult, machine: Machine) -> None:
        self._end(scope, lambda source: source.terminate(candidate.machine_id or ""))

    def can_reboot(self) -> bool:
        return isinstance(self._call(lambda source: source), public.RebootingSource)

    def reboot(self, scope: Scope, candidate: NodeResult) -> None:
        machine_id, boot_id = candidate.machine_id or "", candidate.boot_id or ""
        try:
            self._call(lambda source: cast(public.RebootingSource, source).reboot(machine_id, boot_id))
        except Refused as refusal:
            message = f"{self.name} refuses to reboot {candidate.name}: {refusal}"[:_LONGEST_MESSAGE]
            raise TerminalError(Reason.REBOOT_FAILED, message) from refusal

    def discard(self, scope: Scope, replacement: NodeResult, machine: Machine) -> None:
        if replacement.scaling is not None:
            note_ending(scope, replacement)
            self._end(scope, lambda source: source.cancel(replacement.name))

    def _end(self, scope: Scope, request: Callable[[public.MachineSource], public.Machine | None]) -> None:
        scope.context.ensure_held()
        try:
            machine = self._call(request)
        except Refused as refusal:
            raise StillWaiting(f"cannot be ended, says {self.name}: {refusal}"[:_LONGEST_MESSAGE]) from refusal
        if machine:
            raise StillWaiting(
                f"is being ended by {self.name}" + f": {machine.message}"[:_LONGEST_MESSAGE] * bool(machine.message)
            )

    def _call(self, request: Callable[[public.MachineSource], Result]) -> Result:
        try:
            return request(self._source())
        except (Refused, NotConfigured, StillWaiting, KubeError):
            raise
        except Exception as error:
            log.warning("a provider failed", provider=self.name, exc_info=not isinstance(error, Unavailable))
            raise ProviderError(f"{self.name} failed: {error}"[:_LONGEST_MESSAGE], status=500) from error
