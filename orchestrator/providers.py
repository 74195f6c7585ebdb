"""The public interface for a source of machines of your own. `docs/reference/providers.md` describes it."""

from typing import Protocol, runtime_checkable

from pydantic import Field

from orchestrator.api.errors import Refused, Unavailable
from orchestrator.api.model import Model

__all__ = ["Machine", "MachineSource", "Node", "RebootingSource", "Refused", "Unavailable"]


class Node(Model):
    """A Kubernetes Node. Its kubelet can choose its labels and provider ID, so check them against your own records."""

    name: str
    provider_id: str | None = Field(default=None, alias="providerID")
    labels: dict[str, str] = Field(default_factory=dict)


class Machine(Model):
    id: str = Field(min_length=1, max_length=512)
    group: str | None = Field(default=None, max_length=253)
    # Give either of these once it is known. The machine's Node is found by it.
    node: str | None = Field(default=None, max_length=253)
    provider_id: str | None = Field(default=None, alias="providerID", max_length=512)
    # It will never join, or has ended.
    failed: bool = False
    message: str | None = None


class MachineSource(Protocol):
    """Any call may be repeated, by any worker, and must return within a few seconds.

    Raise Refused for what will never succeed. Any other exception is shown to the user, and the call is made again.
    """

    def describe(self, node: Node) -> Machine | None:
        """The machine behind the Node, or None if it is not yours."""

    def launch(self, key: str, machine_id: str, node: Node) -> Machine | None:
        """Starts one machine like the given one, at most once for a key. Returns its state, or None if none is free."""

    def cancel(self, key: str) -> Machine | None:
        """Ends the machine of this key, which from now on launches nothing. Returns None once nothing of it is left."""

    def terminate(self, machine_id: str) -> Machine | None:
        """Ends the machine. Returns None once it has ended, or if it is unknown."""


@runtime_checkable
class RebootingSource(MachineSource, Protocol):
    """A source that has this method as well can serve `rebootWith: provider`."""

    def reboot(self, machine_id: str, boot_id: str) -> None:
        """Begins a reboot. A repeat has the same boot ID, and should do nothing."""
