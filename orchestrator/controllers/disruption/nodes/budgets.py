"""How much of a pool may be disrupted at once, and how much of it may be unhealthy. Pure decisions."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from typing_extensions import TypedDict

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.schedule import firings
from orchestrator.api.disruption.status import Reason
from orchestrator.api.durations import parse_go_duration
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import has_disrupted_taint
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import Named

# Past this, the fault is more likely the network's or an image's than each machine's.
MOST_UNHEALTHY = "20%"
_REASONS = {"drift": "drifted", "emptiness": "empty", "consolidation": "underutilized"}


class Budget(TypedDict, total=False):
    """A count or a percentage of nodes. The other fields say when it applies."""

    nodes: str
    schedule: str
    duration: str
    reasons: list[str]
    unreadable: bool


class Tally(NamedTuple):
    """How many machines count for a budget, and the names of those that are charged to it already."""

    size: int = 0
    busy: Collection[str] = ()

    @classmethod
    def of(cls, members: Iterable[Machine[CachedNode]]) -> "Tally":
        counted = list(filter(is_counted, members))
        return cls(len(counted), [name_of(machine.parts[0][1]) for machine in counted if is_busy(machine)])


def share(amount: int | str, total: int, round_up: bool = True) -> int:
    """A count, or a percentage of the total."""
    if isinstance(amount, int) or not amount.endswith("%"):
        return int(amount)
    hundredths = int(amount.removesuffix("%")) * total
    return -(-hundredths // 100) if round_up else hundredths // 100


def covers(budget: Budget, options: Options) -> bool:
    """Whether it is meant for such a command, whatever its schedule."""
    method, reasons = options.method.lower(), budget.get("reasons")
    reason = (
        "empty" if (method, options.consolidation_type) == ("consolidation", "empty") else _REASONS.get(method, method)
    )
    return reasons is None or reason in map(str.lower, reasons)


def binding(budgets: Iterable[Budget], options: Options, now: datetime) -> list[Budget]:
    """Those that apply to the command now and could hold it back. One that cannot be read allows nothing."""
    found: list[Budget] = []
    for budget in budgets:
        budget = {"nodes": "10%", **budget}
        try:
            share(budget["nodes"], 0)
            active = _is_active(budget, now)
        except (ValueError, KeyError):
            return [{**budget, "unreadable": True}]
        if active and budget["nodes"] != "100%" and covers(budget, options):
            found.append(budget)
    return found


def _is_active(budget: Budget, now: datetime) -> bool:
    if "schedule" not in budget and "duration" not in budget:
        return True
    firing = next(firings(budget["schedule"], now - parse_go_duration(budget["duration"])), None)
    return firing is not None and firing <= now


def budget_quota(
    scope: str,
    pool: Named,
    budgets: Sequence[Budget],
    members: Tally,
    candidates: Sequence[Machine],
    kind: str = "NodePool",
) -> Quota:
    """`members` are the pool's machines, and need not be read when no budget binds."""
    wanted = {name_of(machine.parts[0][1]): 1.0 for machine in candidates if machine.is_initialized}
    # The candidates were read live. A cache that still has one as NotReady would make its disruption look free.
    others = (name for name in members.busy if name not in wanted)
    busy = dict.fromkeys([*others, *Tally.of(candidates).busy], 1.0)

    def allowance(budget: Budget) -> int:
        return 0 if budget.get("unreadable") else share(budget["nodes"], members.size)

    tightest = min(budgets, key=allowance, default=Budget(nodes="100%"))
    limit = allowance(tightest)
    terms = ", ".join(f"{key}: {value}" for key, value in tightest.items())
    message = (
        f"the budget ({terms}) of {kind} {name_of(pool)} allows {limit} of its {members.size} nodes to be disrupted "
        f"at once; {len(wanted)} asked for, {len(busy)} NotReady, drained or going already; wait, or raise the budget"
    )
    remedy = f"kubectl edit {kind.lower()} {name_of(pool)}"
    blocker = Blocker(check="budget", reason=Reason.BUDGET_EXCEEDED, message=message, remedy=remedy)
    # A NotReady candidate has been charged already. Only a budget of nothing keeps it from being repaired.
    costs_nothing = wanted.keys() <= busy.keys() and limit > 0
    return Quota(scope, wanted, blocker, limit if budgets and wanted and not costs_nothing else None, busy)


def is_counted(machine: Machine[CachedNode]) -> bool:
    return machine.is_initialized and not (machine.instance and machine.instance.is_terminating)


def is_busy(machine: Machine[CachedNode]) -> bool:
    """Out of service, or about to be. A node that we drained stays so after its command has ended."""
    node = machine.node
    if node is None or not machine.is_ready or machine.is_deleting:
        return True
    return has_disrupted_taint(node) or markers.is_drained(node)


def too_many_unhealthy(
    where: str, members: Sequence[Machine[CachedNode]], uninitialized_candidates: int
) -> Blocker | None:
    """Other uninitialized machines do not count: most of them are just starting."""
    staying = [machine for machine in members if not machine.is_deleting]
    unhealthy = sum(machine.is_initialized and not machine.is_ready for machine in staying) + uninitialized_candidates
    if unhealthy <= share(MOST_UNHEALTHY, len(staying)):
        return None
    message = (
        f"{unhealthy} of the {len(staying)} nodes of {where} are unhealthy, which is over {MOST_UNHEALTHY}; "
        "look for a common cause before repairing any"
    )
    return Blocker(check="unhealthy", reason=Reason.TOO_MANY_UNHEALTHY, message=message)
