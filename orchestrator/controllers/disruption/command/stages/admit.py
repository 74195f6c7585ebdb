"""Refuses the command with the cluster untouched, or locks its nodes and records it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from orchestrator.api.disruption.command import MAX_OPEN_COMMANDS
from orchestrator.api.disruption.status import Activity, Ending, NodeResult, Phase, Reason
from orchestrator.api.durations import format_duration
from orchestrator.controllers.disruption.checks.preflight import Preflight, refusal, summary
from orchestrator.controllers.disruption.checks.preview import forecast_of, plan_of
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Passed, Stage, Step
from orchestrator.controllers.disruption.errors import NoPlace, TerminalError
from orchestrator.controllers.disruption.gates import expected_gates
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.nodes.machines import select
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.pods import daemons
from orchestrator.controllers.disruption.providers.base import LaunchPlan
from orchestrator.controllers.disruption.providers.launch_tries import instance_types_in, replacement_name
from orchestrator.controllers.disruption.providers.registry import POOLED
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage import rollouts
from orchestrator.controllers.disruption.storage.store import TOO_MANY, open_count
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, uid_of
from orchestrator.kube.objects.shapes import Named

# Whoever queued a deletion while no worker ran would not expect it to start days later.
LONGEST_PENDING = timedelta(hours=1)


def _admit(run: Run) -> Passed:
    status = run.status
    if status.activity == Activity.REFUSING:
        raise TerminalError(Reason.MALFORMED, status.message)
    if run.is_overdue:
        limit = format_duration(LONGEST_PENDING)
        raise TerminalError(Reason.EXPIRED, f"no worker could admit it within {limit}; submit it again under a new id")
    # The failover may have lost a refusal or a cancellation that its caller has already been told of.
    if not status.dry_run and run.commands.is_inherited(run.id):
        raise TerminalError(
            Reason.INTERRUPTED, "Redis failed over before it was admitted; submit it again under a new id"
        )
    # One that was created in the cluster has passed no limit on its way in.
    if run.record and open_count(run.context.store.redis) > MAX_OPEN_COMMANDS:
        raise TerminalError(Reason.OVERLOADED, TOO_MANY)

    preflight = Preflight.for_admission(run.context, run.cluster, status)
    if status.dry_run:
        status.plan = plan_of(preflight)
        status.plan.forecast = forecast_of(preflight, run.commands)
    if preflight.enforced:
        raise TerminalError(preflight.enforced[0].reason, refusal(preflight.enforced))
    if status.rollout and not status.dry_run:
        _check_is_as_chosen(run, preflight)
    if status.dry_run:
        return Passed("it would be admitted; nothing was changed")

    # Found out later, this would have cost a machine and the whole of the timeout.
    sample = preflight.needs[:1] if status.proves_placement else []
    if sample and (why := placeholders.rejection(run.cluster, status, sample[0])):
        raise NoPlace(f"no place can be proved, since placeholder pods are rejected: {why}")

    for candidate in preflight.candidates:
        candidate.result.was_down = candidate.is_dead or None
        candidate.result.daemons = daemons.ready_among(candidate.pods)
    nodes = [*(candidate.result for candidate in preflight.candidates), *preflight.replacements]
    run.lock(nodes)
    if exceeded := run.reserve(preflight.quotas):
        raise TerminalError(exceeded[0].reason, summary(exceeded))

    if run.record:
        run.record = run.cluster.edit(records.DISRUPTION, run.record, records.add_finalizer)
        run.check_not_cancelled()
    run.record = run.record or run.cluster.create(records.DISRUPTION, records.new_record(status))
    nodes += _planned(run, run.record, nodes, preflight.launches)
    # Until the record existed, another worker could end the command in Redis alone. This fenced call finds
    # that out; from here on, the record's resourceVersion does.
    run.lock(nodes)
    status.nodes, status.warnings, status.gates = nodes, preflight.warnings or None, preflight.gates or None
    status.is_budgeted = (
        any(each.scope.startswith("budget/") and each.limit is not None for each in preflight.quotas) or None
    )
    status.release_gates = preflight.release_gates or None
    if status.override:
        run.note_override(f"overrides: {', '.join(status.override)}")
    if status.placement is False:
        run.note_override("placement is off, so pods may be left without a node")
    run.note_overridden(preflight.blockers)
    return Passed("its nodes are locked")


def _planned(
    run: Run, record: Named, nodes: Sequence[NodeResult], launches: Mapping[str, LaunchPlan]
) -> list[NodeResult]:
    """The replacements that have no name until there is a record. `launches` is by candidate."""
    results = []
    candidates = {each.name: each for each in nodes if each.role == "candidate"}
    for index, (name, plan) in enumerate(launches.items()):
        key = replacement_name(run.id, uid_of(record), index)
        results.append(_to_launch(key, candidates[name], plan))
    if wanted := run.status.wait_for_new_nodes:
        results += [NodeResult(role="replacement", name=f"new node {number + 1}") for number in range(wanted.count)]
    if wanted or run.status.summons_capacity:
        present = select(run.cluster, NODE, wanted.selector if wanted else None)
        run.status.not_new = [uid_of(node) for node in present if created_at(node) >= created_at(record)]
    return results


def _to_launch(key: str, candidate: NodeResult, plan: LaunchPlan) -> NodeResult:
    result = NodeResult(role="replacement", name=key, replaces=candidate.name, provider=plan.provider)
    if plan.provider == POOLED.name:
        result.node_claim, result.instance_types, result.choices = key, instance_types_in(plan.choices), plan.choices
    else:
        result.group = candidate.group
    return result


def _check_is_as_chosen(run: Run, preflight: Preflight) -> None:
    """A command names its node, and the rollout chose one by UID. A Gate, too, may have changed since it did."""
    record = run.cluster.live(rollouts.NODE_ROLLOUT, run.status.rollout or "")
    rollout = rollouts.status_of(record, run.now()) if record else None
    chosen = next((node.uid for node in rollout.nodes if node.command == run.id), None) if rollout else None
    if not rollout or not chosen:
        return
    labels = [candidate.machine.labels for candidate in preflight.candidates]
    expected = expected_gates.of_commands(rollout.expected_gates)
    if why := expected_gates.lapse(expected, preflight.lookups.items(GATE), lambda _: labels):
        raise TerminalError(Reason.BLOCKED, why)
    for candidate in preflight.candidates:
        if candidate.result.node_uid != chosen:
            message = f"{candidate.result.name} is a new node, and not the one that the rollout chose"
            raise TerminalError(Reason.UNKNOWN_NODE, message)


def _forget_nodes(run: Run, ending: Ending) -> None:
    run.status.nodes, run.status.reservations = [], None


STAGE = Stage(
    Step("Admitting", Reason.SUBMITTED, task="admit", phase=Phase.PENDING),
    _admit,
    limit=lambda _: LONGEST_PENDING,
    undo=_forget_nodes,
)
