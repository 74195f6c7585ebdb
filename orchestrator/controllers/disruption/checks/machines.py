"""Which provider a candidate's machine is from, and whether that provider can do what the command asks."""

from dataclasses import dataclass, field

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.controllers.disruption.checks import unmanaged
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import Description, NotConfigured, Provider
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import Node


def assign_provider(api: KubeApi, command: CommandFields, result: NodeResult, machine: Machine) -> Description:
    """Stores the provider, machine and group in `result`. Raises TerminalError if no provider is the one."""
    if machine.instance or machine.node is None:
        result.provider = registry.provider_of(result).name
        if command.provider not in (None, result.provider):
            message = f"{result.name} belongs to {result.provider}, and not to {command.provider}"
            raise TerminalError(Reason.CANNOT_TERMINATE, message)
        return Description()
    provider, description = find(api, machine.node, command)
    is_unclaimed = provider is registry.NONE or (
        unmanaged.is_of_machine_api(machine.node) and not description.machine_id
    )
    if is_unclaimed and command.does.ends_machine and not command.provider:
        raise TerminalError(_cannot(command), unmanaged.refusal(machine.node))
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
            # A drain ends no machine, and the Machine API's only look like their cloud's own.
            if not command.provider and (command.does.leaves_drained or unmanaged.is_of_machine_api(node)):
                return registry.NONE, Description()
            message = f"{provider.name} cannot reach the machine of {name}: {lack}"
            if command.does.ends_machine and not command.provider:
                message += f"; mend that, or use {unmanaged.NODE_ONLY}"
            elif command.does.comes_back and command.reboot_with != "provider" and not command.provider:
                message += "; its health checks could end it during the reboot, and --provider none accepts that"
            raise TerminalError(_cannot(command), message) from lack
    raise TerminalError(_cannot(command), f"{name} is not a machine of {command.provider}")


def describe(provider: Provider, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
    """A right that is lacking will not come by itself, so it is a blocker, and no error to try again after."""
    try:
        return provider.describe(api, node, command)
    except KubeError as error:
        if error.status not in (401, 403):
            raise
        message = f"{provider.name} may not look at the machine of {name_of(node)}: {error.quoted}"
        return Description.refusing(message, _cannot(command))


def describe_again(api: KubeApi, command: CommandFields, result: NodeResult, node: Node) -> Description:
    """Before the commit. The Node must still lead to the machine that was admitted."""
    description = describe(registry.provider_of(result), api, node, command)
    if description and (description.blockers or description.machine_id == result.machine_id):
        return description
    return Description.refusing(f"{result.name} is no longer the machine {result.machine_id} of {result.provider}")


@dataclass(frozen=True)
class Group:
    provider: str
    # None if the provider fails to say.
    name: str | None = None
    size: int | None = field(default=None, compare=False)


class Groups:
    """Finds nodes' groups, also for a command that has no use for a provider, and so must not fail with one."""

    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._known: dict[str, Group] = {}
        # Finding either out can take seconds, so each provider is given one try.
        self._not_configured: set[str] = set()
        self._failing: set[str] = set()

    def note(self, result: NodeResult, description: Description) -> None:
        if result.node and result.provider and description.group:
            self._known[result.node] = Group(result.provider, description.group, description.group_size)

    def of(self, node: Node) -> Group | None:
        """None if it is in no group, or the workers are not set up for its provider."""
        if known := self._known.get(name_of(node)):
            return known
        for provider in self._possible(node):
            if provider.name in self._failing:
                return Group(provider.name)
            try:
                description = provider.describe(self._api, node, CommandFields(action="drain"))
            except NotConfigured:
                self._not_configured.add(provider.name)
            except KubeError:
                self._failing.add(provider.name)
                return Group(provider.name)
            else:
                if description:
                    is_in_none = description.machine_id and not description.group
                    return None if is_in_none else Group(provider.name, description.group, description.group_size)
        return None

    def is_surely_in_none(self, node: CachedNode) -> bool:
        """By what has been learnt so far, and without a request."""
        return not self._possible(node)

    def _possible(self, node: CachedNode) -> list[Provider]:
        """With those that must be named, or a node would have one budget for a drain and another for a deletion."""
        providers = (each for each in registry.by_name().values() if each is not registry.NONE)
        return [each for each in providers if each.name not in self._not_configured and each.recognizes(node)]


def _cannot(command: CommandFields) -> Reason:
    return Reason.CANNOT_LAUNCH if command.launch else Reason.CANNOT_TERMINATE
