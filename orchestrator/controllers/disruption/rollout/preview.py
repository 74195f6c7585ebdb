"""The plan of a whole rollout, as its dry run shows it."""

from collections.abc import Iterable, Mapping, Sequence

from orchestrator.api.disruption.plan import Plan
from orchestrator.api.disruption.rollout import RolloutPlan, RolloutRequest
from orchestrator.api.durations import format_duration
from orchestrator.api.errors import InvalidInput, Refused
from orchestrator.controllers.disruption.checks.preview import plan_of
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.forecast.loads import Loads
from orchestrator.controllers.disruption.nodes.machines import select
from orchestrator.controllers.disruption.rollout import choice, forecasting, reading
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.sdk import Context


def plan_rollout(context: Context, request: RolloutRequest) -> RolloutPlan:
    """Raises InvalidInput or Refused if it would not begin."""
    groups = _choose(context, request)
    plans: dict[str, Plan] = {}
    loads, room = Loads(), dict[str, float]()
    for preflight in reading.preflights(context, request, request.name_or_new(), list(groups), is_whole=True):
        plans[preflight.status.candidates[0]] = plan_of(preflight)
        loads.add(preflight.survey)
        room |= {} if request.command.overrides("budget") else _room(preflight.quotas)
    outlook = forecasting.outlook_of(context, request, loads)
    # The order is the one that the rollout would choose, which does not go by budgets, since those can change.
    order = forecasting.best_order(outlook, request, groups)
    parallel = max(1, int(min(request.max_parallel, sum(room.values()) if room else request.max_parallel)))
    plan = _joined([plans[name] for name in order if name in plans])
    plan.forecast = outlook.forecast(
        forecasting.in_order(outlook, request, {name: groups[name] for name in order}, parallel)
    )
    if parallel < min(request.max_parallel, len(order)):
        plan.warnings.append(f"budgets allow only {parallel} of its nodes at a time, and not {request.max_parallel}")
    if len(plans) < len(order):
        limit = format_duration(reading.PATIENCE)
        plan.warnings.insert(0, f"only {len(plans)} of the {len(order)} nodes could be checked within {limit}")
    return RolloutPlan(nodes=order, plan=plan)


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


def _room(quotas: Iterable[Quota]) -> dict[str, float]:
    """The tightest of one node's budgets, and how many nodes that has room for."""
    budgets = [each for each in quotas if each.blocker.check == "budget"]
    room = {each.scope: each.limit - len(each.observed) for each in budgets if each.limit is not None}
    tightest = min(room, key=room.__getitem__, default="none")
    return {tightest: max(0, room.get(tightest, float("inf")))}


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
