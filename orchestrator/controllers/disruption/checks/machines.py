"""Which provider a candidate's machine is from, and whether that provider can do what the command asks."""

from collections.abc import Sequence

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import Description, NotConfigured, Provider
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import Node


def assign_provider(api: KubeApi, command: CommandFields, result: NodeResult, machine: Machine) -> Description:
    """Stores the provider, machine and group in `result`. Raises TerminalError if the named provider is not the one."""
    if machine.instance or machine.node is None:
        result.provider = registry.provider_of(result).name
        if command.provider not in (None, result.provider):
            message = f"{result.name} belongs to {result.provider}, and not to {command.provider}"
            raise TerminalError(Reason.CANNOT_TERMINATE, message)
        return Description()
    provider, description = find(api, machine.node, command)
    result.provider, result.machine_id, result.group = provider.name, description.machine_id, description.group
    return description


def find(api: KubeApi, node: Node, command: CommandFields) -> tuple[Provider, Description]:
    name = name_of(node)
    if command.provider and command.provider not in registry.by_name():
        known = ", ".join(registry.by_name())
        raise TerminalError(Reason.MALFORMED, f"provider: there is no {command.provider}; the workers have {known}")
    for provider in [registry.by_name()[command.provider]] if command.provider else registry.suggested_by(node):
        try:
            if description := describe(provider, api, node, command):
                return provider, description
        except NotConfigured as lack:
            if command.provider or command.reboot_with or (command.launch and not command.to_node_pool):
                raise TerminalError(
                    _cannot(command), f"{provider.name} cannot reach the machine of {name}: {lack}"
                ) from lack
            # Deleting only the Node is what such a command has always done.
            return registry.NONE, Description(
                warnings=[f"keeps its machine, which {provider.name} cannot reach: {lack}"]
            )
    raise TerminalError(_cannot(command), f"{name} is not a machine of {command.provider}")


def describe(provider: Provider, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
    """A right that is lacking will not come by itself, so it is a blocker, and no error to try again after."""
    try:
        return provider.describe(api, node, command)
    except KubeError as error:
        if error.status not in (401, 403):
            raise
        message = f"{provider.name} may not look at the machine of {name_of(node)}: {error.cause}"
        return Description(blockers=[Blocker(reason=_cannot(command), message=message)])


def check_again(api: KubeApi, command: CommandFields, result: NodeResult, node: Node) -> Sequence[Blocker]:
    """Before the commit. The Node must still lead to the machine that was admitted."""
    description = describe(registry.provider_of(result), api, node, command)
    if description and (description.blockers or description.machine_id == result.machine_id):
        return description.blockers
    message = f"{result.name} is no longer the machine {result.machine_id} of {result.provider}"
    return [Blocker(reason=Reason.CANNOT_TERMINATE, message=message)]


def _cannot(command: CommandFields) -> Reason:
    return Reason.CANNOT_LAUNCH if command.launch else Reason.CANNOT_TERMINATE
