"""An account as people read it: by workload, by namespace or by a label, and worst first."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from orchestrator.api.disruption.account import FIRST_VERSION_WITH_ACCOUNT, Entry
from orchestrator.api.disruption.rollout import Rollout
from orchestrator.api.disruption.status import Status
from orchestrator.api.model import Model

_NOT_KEPT = "No account was kept, since an earlier release did the work."


class Total(Model):
    """The sum of some workloads. They need not have had their fewest Ready pods at the same time."""

    # Unset for the workloads that lack the label.
    name: str | None = None
    workloads: int
    moves: int
    fewest_ready: int
    replicas: int
    seconds_unavailable: float
    down_since: datetime | None = None

    @classmethod
    def of(cls, name: str | None, entries: Sequence[Entry]) -> "Total":
        return cls(
            name=name,
            workloads=len(entries),
            moves=sum(each.moves for each in entries),
            fewest_ready=sum(each.fewest_ready for each in entries),
            replicas=sum(each.replicas for each in entries),
            seconds_unavailable=round(sum(each.seconds_unavailable for each in entries), 1),
            down_since=min((each.down_since for each in entries if each.down_since), default=None),
        )


def worst_first(account: Iterable[Entry]) -> list[Entry]:
    return sorted(account, key=lambda each: (*_harm(each), each.title))


def by_namespace(account: Iterable[Entry]) -> list[Total]:
    return _totals(account, lambda each: each.namespace)


def by_label(account: Iterable[Entry], label: str) -> list[Total]:
    return _totals(account, lambda each: (each.labels or {}).get(label))


def caveat(work: Rollout | Status) -> str | None:
    """Why the account is empty, or does not cover all of the work."""
    if work.is_account_partial:
        return "An earlier release began the work, and what it moved is not counted."
    if work.account:
        return None
    if isinstance(work, Status):
        return _NOT_KEPT if work.workloads else "No workload's pods were moved."
    if work.version < FIRST_VERSION_WITH_ACCOUNT:
        return _NOT_KEPT
    return "No finished command has moved a workload's pods."


def _totals(account: Iterable[Entry], name_of: Callable[[Entry], str | None]) -> list[Total]:
    groups = defaultdict(list)
    for each in account:
        groups[name_of(each)].append(each)
    totals = (Total.of(name, entries) for name, entries in groups.items())
    return sorted(totals, key=lambda each: (*_harm(each), each.name is None, each.name or ""))


def _harm(row: Entry | Total) -> tuple[bool, float, float, int]:
    """The worst is the lowest."""
    share_ready = min(1, row.fewest_ready / row.replicas) if row.replicas else 1
    return row.down_since is None, -row.seconds_unavailable, share_ready, -row.moves
