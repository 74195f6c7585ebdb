"""What a provider is told about one machine, and what it answers.

A provider stores nothing. Before a call that it must remember, it answers with its intent. That is stored, and it is
asked again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto

from orchestrator.api.disruption.scaling import Scaling
from orchestrator.api.disruption.status import NodeResult, Shape, Status
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.providers.launch_tries import candidate_of
from orchestrator.kube.client.errors import KubeError


class Guard(Enum):
    """How far the command is with a machine, which decides how its provider guards it."""

    # Before the commit.
    WAITING = auto()
    # After the commit, and before the first pod moves.
    MOVING = auto()
    REBOOTING = auto()
    OVER = auto()


@dataclass(frozen=True)
class Member:
    """A machine of a group."""

    id: str
    provider_id: str | None = None
    is_leaving: bool = False
    # Why it will never serve.
    failure: str | None = None


@dataclass(frozen=True)
class Answer:
    """With nothing but `machine`, it says that the order has been carried out. Each text follows the machine's name."""

    # As it is to be stored. Its `has_lock` asks for its group's lock, or gives that back.
    machine: NodeResult
    is_intent: bool = False
    # Why it has not been carried out yet, and whether that is only because the pool is full.
    waiting: str | None = None
    is_over_limit: bool = False
    # The machine is the first of these that no other command has.
    newcomers: Sequence[Member] = ()
    # Why the machine will never serve, and whether that is because something else has ended it.
    lost: str | None = None
    is_gone: bool = False
    # A whole sentence, about what is left for a person to undo.
    warning: str | None = None
    # A static pool whose replicas it is about to raise.
    raised_pool: str | None = None
    # Raised once `machine` has been stored.
    error: KubeError | None = None


@dataclass(frozen=True)
class Order:
    command: Status
    machine: NodeResult
    # It stays the same while one order is carried out, so an intent with this time has only just been stored.
    now: datetime
    # For `launch`: what the new machine takes from its candidate.
    shape: Shape | None = None
    # For `end`: its objects in the cluster, read live.
    observed: Machine = field(default_factory=Machine)
    # For `guard`: the stage, and what other open commands have `protected` or `suspended` in its group.
    stage: Guard = Guard.WAITING
    held_by_others: frozenset[str] = frozenset()
    # At the stage OVER: the extra machines that this command or another has had to leave in its group.
    extras: frozenset[str] = frozenset()

    @property
    def scaling(self) -> Scaling:
        return self.machine.scaling or Scaling()

    @property
    def candidate(self) -> NodeResult:
        """The machine itself, or the one that it stands in for."""
        return candidate_of(self.command, self.machine) if self.machine.replaces else self.machine

    @property
    def launch(self) -> NodeResult | None:
        """The replacement that this provider makes for the candidate. Its name is the launch's key."""
        wanted = (self.candidate.name, self.machine.provider)
        found = (each for each in self.command.with_role("replacement") if (each.replaces, each.provider) == wanted)
        return next(found, None)

    @property
    def is_grown(self) -> bool:
        """Whether the group adds the candidate's replacement ahead of its end, and is one larger until then."""
        return self.launch is not None and self.command.grows

    @property
    def is_refilled(self) -> bool:
        """Whether the machine is a candidate whose replacement its group makes by itself, once it has ended."""
        return self.launch is not None and self.command.refills and self.machine.role == "candidate"

    @property
    def fellows(self) -> list[NodeResult]:
        """The command's other machines in the same group."""
        own = self.machine
        alike = (each for each in self.command.nodes if (each.provider, each.group) == (own.provider, own.group))
        return [each for each in alike if (each.role, each.name) != (own.role, own.name)]

    def changing(self, **fields: object) -> "Order":
        """With these fields of its machine."""
        return replace(self, machine=self.machine.model_copy(update=fields))

    def noting(self, changes: Scaling) -> "Order":
        """With the fields that `changes` was given."""
        scaling = self.scaling.model_copy(update={name: getattr(changes, name) for name in changes.model_fields_set})
        return self.changing(scaling=scaling)

    def intend(self, changes: Scaling) -> Answer:
        return Answer(self.noting(changes).machine, is_intent=True)

    def wait(self, why: str) -> Answer:
        return Answer(self.machine, waiting=why)

    def done(self) -> Answer:
        return Answer(self.machine)

    def deleted(self) -> Answer:
        """The cluster has accepted the deletion of the machine's object."""
        return self.changing(deleted_at=self.now).done()
