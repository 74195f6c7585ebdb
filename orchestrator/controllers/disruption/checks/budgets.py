"""A NodePool's budgets and limits, and how much of it may be unhealthy. Pure decisions."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from cronsim import CronSim, CronSimError

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.api.durations import parse_go_duration
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.providers.karpenter.api import has_disrupted_taint
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.objects.meta import is_deleting, is_true, name_of
from orchestrator.kube.objects.pods import parse_resources
from orchestrator.kube.objects.shapes import Object

# Past this, the fault is more likely the network's or an image's than each machine's.
MOST_UNHEALTHY = "20%"

_DEFAULT_BUDGETS = [{"nodes": "10%"}]
_REASONS = {"drift": "drifted", "emptiness": "empty", "consolidation": "underutilized"}
_SCHEDULES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def share(amount: int | str, total: int, round_up: bool = True) -> int:
    """A count, or a percentage of the total."""
    if isinstance(amount, int) or not amount.endswith("%"):
        return int(amount)
    hundredths = int(amount.removesuffix("%")) * total
    return -(-hundredths // 100) if round_up else hundredths // 100


def binding_budgets(pool: Object, options: Options, now: datetime) -> list[Object]:
    """Those that apply to the command now and could hold it back. One that cannot be read allows nothing."""
    method = options.method.lower()
    reason = (
        "empty" if (method, options.consolidation_type) == ("consolidation", "empty") else _REASONS.get(method, method)
    )
    budgets = pool["spec"].get("disruption", {}).get("budgets")
    binding = []
    for budget in _DEFAULT_BUDGETS if budgets is None else budgets:
        budget = {"nodes": "10%", **budget}
        try:
            share(budget["nodes"], 0)
            active = _is_active(budget, now)
        except (ValueError, KeyError, CronSimError):
            return [{**budget, "unreadable": True}]
        reasons = budget.get("reasons")
        if active and budget["nodes"] != "100%" and (reasons is None or reason in map(str.lower, reasons)):
            binding.append(budget)
    return binding


def _is_active(budget: Object, now: datetime) -> bool:
    if "schedule" not in budget and "duration" not in budget:
        return True
    schedule = (_SCHEDULES.get(budget["schedule"]) or budget["schedule"]).replace("?", "*")
    if len(schedule.split()) != 5:
        raise ValueError("a schedule has five fields")
    firing = next(CronSim(schedule, now - parse_go_duration(budget["duration"])), None)
    return firing is not None and firing <= now


def budget_quota(
    scope: str, pool: Object, budgets: Sequence[Object], members: Sequence[Machine], candidates: Sequence[Machine]
) -> Quota:
    """`members` are the pool's machines, and need not be read when no budget binds."""
    counted = [m for m in members if m.claim and m.is_initialized and not is_true(m.claim, "InstanceTerminating")]
    busy = {name_of(machine.claim): 1.0 for machine in counted if machine.claim and is_busy(machine)}
    wanted = {name_of(machine.claim): 1.0 for machine in candidates if machine.claim and machine.is_initialized}

    def allowance(budget: Object) -> int:
        return 0 if budget.get("unreadable") else share(budget["nodes"], len(counted))

    tightest = min(budgets, key=allowance, default={"nodes": "100%"})
    limit = allowance(tightest)
    terms = ", ".join(f"{key}: {value}" for key, value in tightest.items())
    message = (
        f"the budget ({terms}) of NodePool {name_of(pool)} allows {limit} of its {len(counted)} nodes to be disrupted "
        f"at once; {len(wanted)} asked for, {len(busy)} NotReady, drained or going already; wait, or raise the budget"
    )
    blocker = Blocker(check="budget", reason=Reason.BUDGET_EXCEEDED, message=message)
    # A NotReady candidate has been charged already. Only a budget of nothing keeps it from being repaired.
    costs_nothing = wanted.keys() <= busy.keys() and limit > 0
    return Quota(scope, wanted, blocker, limit if budgets and wanted and not costs_nothing else None, busy)


def is_busy(machine: Machine) -> bool:
    """Out of service, or about to be. A node that we drained stays so after its command has ended."""
    node = machine.node
    if node is None or not machine.is_ready or machine.is_deleting:
        return True
    return has_disrupted_taint(node) or markers.is_drained(node)


def limit_quotas(pool: Object, claims: Sequence[Object], sizes: Mapping[str, Mapping[str, str]]) -> list[Quota]:
    """`claims` are the pool's. A replacement is taken to have its candidate's capacity, which `sizes` has by name."""
    present = [claim for claim in claims if not is_deleting(claim)]
    reported = parse_resources(pool.get("status", {}).get("resources"))
    quotas = []
    for resource, limit in parse_resources(pool["spec"].get("limits")).items():
        observed = {
            _limit_item(claim): size for claim in present if (size := _size(Machine(claim=claim).size, resource))
        }
        wanted = {f"for/{name}": _size(size, resource) for name, size in sizes.items()}
        # The pool's own figure is seconds old, so the claims are counted, and it only adds what they do not show.
        unseen = max(0, float(reported.get(resource, 0)) - sum(observed.values()))
        message = (
            f"{sum(wanted.values()):g} more {resource} would take NodePool {name_of(pool)} past its limit of "
            f"{pool['spec']['limits'][resource]}, with {sum(observed.values()) + unseen:g} in use; "
            "raise the limit, or use terminateFirst"
        )
        blocker = Blocker(check="limits", reason=Reason.LIMIT_EXCEEDED, message=message)
        quotas.append(Quota(f"limit/{name_of(pool)}/{resource}", wanted, blocker, float(limit) - unseen, observed))
    return quotas


def _limit_item(claim: Object) -> str:
    marker = markers.marker_of(claim)
    return f"for/{marker.replaces}" if marker and marker.replaces else name_of(claim)


def _size(capacity: Mapping[str, str], resource: str) -> float:
    return 1 if resource == "nodes" else float(parse_resources(dict(capacity)).get(resource, 0))


def too_many_unhealthy(where: str, members: Sequence[Machine], uninitialized_candidates: int) -> Blocker | None:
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
