"""The plan of a whole rollout, as its dry run shows it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from orchestrator.api.disruption.plan import Plan
from orchestrator.api.disruption.rollout import RolloutPlan, RolloutRequest
from orchestrator.api.durations import format_duration
from orchestrator.api.errors import InvalidInput, Refused
from orchestrator.controllers.disruption.checks.preview import plan_of
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.forecast.loads import Loads
from orchestrator.controllers.disruption.forecast.outlook import Outlook
from orchestrator.controllers.disruption.forecast.schedule import Schedule
from orchestrator.controllers.disruption.nodes.machines import select
from orchestrator.controllers.disruption.rollout import choice, forecasting, reading
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.sdk import Context


class _Budget(NamedTuple):
    # For how many more nodes.
    room: int
    scope: str


class _Share(NamedTuple):
    """The nodes that are under one budget, and how many of them can be under way at once."""

    nodes: set[str]
    room: int


def plan_rollout(context: Context, request: RolloutRequest) -> RolloutPlan:
    """Raises InvalidInput or Refused if it would not begin."""
    groups = _choose(context, request)
    plans: dict[str, Plan] = {}
    loads, budgets = Loads(), defaultdict[_Budget | None, set[str]](set)
    for preflight in reading.preflights(context, request, request.name_or_new(), list(groups), is_whole=True):
        name = preflight.status.candidates[0]
        plans[name] = plan_of(preflight)
        loads.add(preflight.survey)
        budgets[None if request.command.overrides("budget") else _tightest(preflight.quotas)].add(name)
    outlook = forecasting.outlook_of(context, request, loads)
    # The order is the one that the rollout would choose, which does not go by budgets, since those can change.
    order = forecasting.best_order(outlook, request, groups)
    # A node that was not read may be under any of the budgets.
    unread = len(groups) - len(plans)
    shares = [
        _Share(names, min(budget.room if budget else len(groups), len(names) + unread))
        for budget, names in budgets.items()
    ]
    parallel = max(1, min(request.max_parallel, sum(each.room for each in shares)))
    plan = _joined([plans[name] for name in order if name in plans])
    plan.forecast = outlook.forecast(_play(outlook, request, {name: groups[name] for name in order}, parallel, shares))
    if parallel < min(request.max_parallel, len(groups)) and plans:
        plan.warnings.append(f"budgets allow only {parallel} of its nodes at a time, and not {request.max_parallel}")
    if unread:
        limit = format_duration(reading.PATIENCE)
        plan.warnings.insert(0, f"only {len(plans)} of the {len(order)} nodes could be checked within {limit}")
    return RolloutPlan(nodes=order, plan=plan)


def _play(
    outlook: Outlook, request: RolloutRequest, groups: Mapping[str, str | None], parallel: int, shares: Sequence[_Share]
) -> Schedule:
    """One budget's room is of no use to another's nodes, so it takes at least as long as those of each alone."""
    whole = forecasting.in_order(outlook, request, groups, parallel)
    seconds = whole.seconds
    for share in (each for each in shares if each.room < parallel):
        own = {name: group for name, group in groups.items() if name in share.nodes}
        seconds = max(seconds, forecasting.in_order(outlook, request, own, max(1, share.room)).seconds)
    return replace(whole, seconds=seconds)


def _choose(context: Context, request: RolloutRequest) -> Mapping[str, str | None]:
    """Each node's group, by its name."""
    try:
        labelled = select(context.cluster, NODE, choice.label_selector(request))
    except TerminalError as error:
        raise InvalidInput(f"--selector, or the field selector: {error}") from None
    chosen = choice.choose(request, labelled, context.now())
    if problem := choice.unfit(request, labelled, chosen):
        raise Refused(problem)
    return {name_of(node): labels_of(node).get(request.group_by or "") for node in chosen}


def _tightest(quotas: Iterable[Quota]) -> _Budget | None:
    """Of one node's budgets."""
    limited = (
        _Budget(max(0, int(each.limit) - len(each.observed)), each.scope)
        for each in quotas
        if each.blocker.check == "budget" and each.limit is not None
    )
    return min(limited, default=None)


def _joined(plans: Sequence[Plan]) -> Plan:
    return Plan(
        machines=[machine for each in plans for machine in each.machines],
        node_claims=[claim for each in plans for claim in each.node_claims],
        pods=[pod for each in plans for pod in each.pods],
        outages=list(dict.fromkeys(outage for each in plans for outage in each.outages)),
        blockers=list({blocker.message: blocker for each in plans for blocker in each.blockers}.values()),
        gates=list({gate.name: gate for each in plans for gate in each.gates}.values()),
        warnings=list(dict.fromkeys(warning for each in plans for warning in each.warnings)),
    )
