"""What the sandbox and the tests need of a simulated source of machines."""

from collections.abc import Mapping
from typing import Literal, Protocol

from orchestrator.sandbox.simulation import PREFIX

# On each Node, with the name of its group.
GROUP_LABEL = PREFIX + "group"

# What becomes of a group's new machines: they join, the cloud has none to give, or they start and never join.
LaunchMode = Literal["join", "no-capacity", "stall"]


class Site(Protocol):
    """Groups of machines whose Nodes join the sandbox. A machine that ends takes its Node with it."""

    @property
    def env(self) -> Mapping[str, str]:
        """The variables by which the orchestrator's processes reach it."""

    def add_group(self, name: str, size: int, maximum: int = 100, boot_seconds: float = 0) -> list[str]:
        """Returns the names of its Nodes, once they are Ready. Only later machines take `boot_seconds` to join."""

    def set_launch_mode(self, group: str, mode: LaunchMode) -> None:
        """Machines that were held back by the earlier mode then go on."""

    def scale(self, group: str, size: int) -> None:
        """As the group's owner would."""

    def end(self, provider_id: str) -> None:
        """Something else ends that machine, without a drain. A group that is kept at a size then refills."""

    def size(self, group: str) -> int:
        """How many machines the group is meant to have."""

    def machines(self, group: str) -> list[str]:
        """The provider IDs of those that have started and not ended, whether or not they have joined."""

    def launched(self, group: str) -> int:
        """How many machines have ever started in it, the first ones included."""

    def wipe(self) -> None:
        """Removes every group, machine and Node that it has made."""
