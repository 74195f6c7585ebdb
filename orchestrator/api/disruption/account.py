"""What moving its pods has cost each workload."""

from collections.abc import Iterable
from datetime import datetime

from pydantic import Field

from orchestrator.api.model import Model

FIRST_VERSION_WITH_ACCOUNT = 3
# A status must fit in one object.
MOST_ENTRIES, _MOST_WITH_OUTAGES = 4000, 5000
_OUTAGES_KEPT = 10
OTHERS = "Others"


class Outage(Model):
    """A time without a Ready pod."""

    began_at: datetime
    ended_at: datetime


class Entry(Model):
    """One workload in the account of a command or a rollout."""

    kind: str
    namespace: str
    name: str
    labels: dict[str, str] | None = Field(default=None, description="Its pods', over its own and its namespace's.")
    replicas: int = Field(description="How many pods it should have had when it had its fewest.")
    moves: int = Field(default=0, description="Its pods that left when asked.")
    fewest_ready: int
    seconds_unavailable: float = Field(default=0, description="For how long it had no Ready pod.")
    outages: list[Outage] | None = Field(default=None, description="The latest of those times.")
    down_since: datetime | None = Field(default=None, description="It had no Ready pod when it was last seen.")
    # For forecasts: how many batches of its pods have moved, and how long those took together.
    batches: int | None = None
    batch_seconds: float | None = None

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def add_outage(self, outage: Outage) -> None:
        """Two commands may have seen the same one."""
        known = self.outages or []
        touching = [each for each in known if each.began_at <= outage.ended_at and outage.began_at <= each.ended_at]
        whole = Outage(
            began_at=min(each.began_at for each in (outage, *touching)),
            ended_at=max(each.ended_at for each in (outage, *touching)),
        )
        self.seconds_unavailable = round(self.seconds_unavailable + _seconds([whole]) - _seconds(touching), 1)
        apart = [each for each in known if each not in touching]
        self.outages = sorted([*apart, whole], key=lambda each: each.began_at)[-_OUTAGES_KEPT:]

    def note_ready(self, ready: int, replicas: int) -> None:
        """Keeps the time when it had the least share of its pods, since it may be scaled meanwhile."""
        if replicas and (not self.replicas or ready * self.replicas < self.fewest_ready * replicas):
            self.fewest_ready, self.replicas = ready, replicas

    def add(self, later: "Entry") -> None:
        self.moves += later.moves
        self.note_ready(later.fewest_ready, later.replicas)
        self.down_since = later.down_since
        self.seconds_unavailable += max(0, round(later.seconds_unavailable - _seconds(later.outages or []), 1))
        for outage in later.outages or []:
            self.add_outage(outage)


def _seconds(outages: Iterable[Outage]) -> float:
    return sum((each.ended_at - each.began_at).total_seconds() for each in outages)


def joined(account: Iterable[Entry], later: Iterable[Entry]) -> list[Entry]:
    """Past a limit, further workloads are summed for each namespace, under the kind `Others`."""
    entries = {each.title: each for each in account}
    for each in later:
        if each.title not in entries and len(entries) >= (_MOST_WITH_OUTAGES if each.outages else MOST_ENTRIES):
            # The outages of different workloads add up even if they overlap, and one's return is not another's.
            each = each.model_copy(update={"kind": OTHERS, "name": "*", "labels": None, "outages": None})
            if each.title in entries:
                each.down_since = entries[each.title].down_since or each.down_since
        if known := entries.get(each.title):
            known.add(each)
        else:
            entries[each.title] = each.model_copy(update={"batches": None, "batch_seconds": None})
    return list(entries.values())
