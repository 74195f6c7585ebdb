"""How far a command is in moving the pods off its candidates."""

from datetime import datetime

from pydantic import Field

from orchestrator.api.model import Model


def title(kind: str, namespace: str, name: str, deployment: str | None) -> str:
    """What a workload is known by. A Deployment stands for all its ReplicaSets."""
    return f"Deployment {namespace}/{deployment}" if deployment else f"{kind} {namespace}/{name}"


class Move(Model):
    """One pod on its way out."""

    pod: str
    uid: str
    node: str
    # The node on which room was held for its successor.
    place: str | None = None
    # It is among the moves in the account.
    is_counted: bool | None = None


class Workload(Model):
    """The owner of pods that were on a candidate. Its counts are of all its pods, on any node.

    Its pods move in batches, and the next begins only when the successors of the last are Ready.
    """

    api_version: str | None = None
    kind: str
    namespace: str
    name: str
    deployment: str | None = Field(default=None, description="The Deployment that a ReplicaSet belongs to.")
    ready: int = Field(description="Pods that were Ready at the commit.")
    ready_now: int | None = Field(default=None, description="Pods that were Ready when the command ended.")
    # Labels that all its pods have, so that a listing need not take in their whole namespace.
    selector: dict[str, str] | None = None
    # How many pods it has when whole, and since when it has had fewer. Only an operator does not say that itself.
    size: int | None = None
    small_at: datetime | None = None
    # Some of its pods have moved.
    has_moved: bool | None = None
    # A successor can come only after its old machine has gone, or is back, and is waited for then.
    is_owed: bool | None = None
    # How many of its pods will never run again, since their volumes were given up.
    abandoned: int | None = None
    # Why its pods could not be released after all.
    cannot_surge: str | None = None

    # The rest is about the present batch.
    moving: list[Move] | None = None
    way: str | None = None
    began_at: datetime | None = None
    # How many of its pods all commands together may move in this way. Unset, a PodDisruptionBudget sees to that.
    limit: int | None = None
    # How many pods it must have again, or for a StatefulSet, which. `wanted` is what its owner asked for then.
    expected: int | None = None
    members: list[str] | None = None
    wanted: int | None = None
    # UIDs of its pods that were not Ready before, and of the successors, once those have all been seen.
    excused: list[str] | None = None
    awaited: list[str] | None = None
    # Since when the successors are waited for, and since when they have all been Ready.
    short_at: datetime | None = None
    ready_at: datetime | None = None
    # Its pending successors have been evicted, so that the scheduler judges new ones.
    renewed: bool | None = None
    # The UIDs of failed successors that have been evicted, so that new ones go to the old node.
    sent_back: list[str] | None = None

    @property
    def title(self) -> str:
        return title(self.kind, self.namespace, self.name, self.deployment)

    @property
    def due(self) -> int:
        """How many of its pods should be Ready again in the end."""
        return self.ready - (self.abandoned or 0)

    @property
    def is_moving(self) -> bool:
        return self.expected is not None or self.members is not None

    def end_batch(self) -> None:
        self.moving = self.way = self.began_at = self.limit = self.expected = self.members = self.wanted = None
        self.excused = self.awaited = self.short_at = self.ready_at = self.renewed = self.sent_back = None


class Drain(Model):
    """What is remembered between passes, beside each workload's own state."""

    began_at: datetime
    # When a batch last began or ended.
    moved_at: datetime
    # Since when it has been waiting for other commands to finish with a workload.
    queued_at: datetime | None = None
    # UIDs of the pods whose last eviction was denied, and the first of those answers.
    denied: list[str] | None = None
    denial: str | None = None
    # Since when nothing is left but pods that are held, and a digest of what holds them.
    held_at: datetime | None = None
    held_by: str | None = None
