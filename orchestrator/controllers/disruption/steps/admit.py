"""The admit step: refuse the command with the cluster untouched, or lock its nodes and record it."""

from orchestrator.api.disruption.command import MAX_OPEN_COMMANDS
from orchestrator.api.disruption.gate import Point, at_point
from orchestrator.api.disruption.status import Activity, Phase, Reason
from orchestrator.api.durations import format_duration
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.checks.preflight import Preflight, refusal, summary
from orchestrator.controllers.disruption.checks.preview import plan_of
from orchestrator.controllers.disruption.errors import NoPlace, TerminalError
from orchestrator.controllers.disruption.gates import expected_gates
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.nodes import capacity
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.pods import daemons
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage import rollouts
from orchestrator.controllers.disruption.storage.store import TOO_MANY, open_count
from orchestrator.engine.outcomes import Outcome


def admit(scope: Scope) -> Outcome:
    status = scope.status
    if status.activity == Activity.REFUSING:
        raise TerminalError(Reason.MALFORMED, status.message)
    scope.check_not_cancelled()
    if lifecycle.is_overdue(status, scope.context.now()):
        limit = format_duration(lifecycle.LONGEST_PENDING)
        raise TerminalError(Reason.EXPIRED, f"no worker could admit it within {limit}; submit it again under a new id")
    # The failover may have lost a refusal or a cancellation that its caller has already been told of.
    if not status.dry_run and scope.commands.is_inherited(scope.id):
        raise TerminalError(
            Reason.INTERRUPTED, "Redis failed over before it was admitted; submit it again under a new id"
        )
    # One that was created in the cluster has passed no limit on its way in.
    if scope.record and open_count(scope.context.work_queue.redis) > MAX_OPEN_COMMANDS:
        raise TerminalError(Reason.OVERLOADED, TOO_MANY)

    preflight = Preflight.for_admission(scope.context, scope.cluster, status)
    if status.dry_run:
        status.plan = plan_of(preflight)
    if preflight.enforced:
        raise TerminalError(preflight.enforced[0].reason, refusal(preflight.enforced))
    if status.rollout and not status.dry_run:
        _check_is_as_chosen(scope, preflight)
    if status.dry_run:
        return scope.enter(Phase.SUCCEEDED, Reason.DRY_RUN, "it would be admitted; nothing was changed")

    # Found out later, this would have cost a machine and the whole of the timeout.
    sample = preflight.needs[:1] if status.checks_placement and not status.terminate_first else []
    if sample and (why := placeholders.rejection(scope.cluster, status, sample[0], scope.context.now())):
        raise NoPlace(f"no place can be proved, since placeholder pods are rejected: {why}")

    for candidate in preflight.candidates:
        candidate.result.was_down = candidate.is_dead or None
        candidate.result.daemons = daemons.ready_among(candidate.pods)
    nodes = [*(candidate.result for candidate in preflight.candidates), *preflight.replacements]
    scope.lock(nodes)
    if exceeded := scope.reserve(preflight.quotas):
        raise TerminalError(exceeded[0].reason, summary(exceeded))

    if scope.record:
        scope.record = scope.cluster.edit(records.DISRUPTION, scope.record, records.add_finalizer)
        scope.check_not_cancelled()
    scope.record = scope.record or scope.cluster.create(records.DISRUPTION, records.new_record(status))
    nodes += capacity.planned(scope, scope.record, nodes, preflight.launches)
    # Until the record existed, another worker could end the command in Redis alone. This fenced call finds
    # that out; from here on, the record's resourceVersion does.
    scope.lock(nodes)
    status.nodes, status.warnings, status.gates = nodes, preflight.warnings or None, preflight.gates or None
    status.release_gates = preflight.release_gates or None
    if status.override:
        scope.note_override(f"overrides: {', '.join(status.override)}")
    if status.placement is False:
        scope.note_override("placement is off, so pods may be left without a node")
    scope.note_overridden(preflight.blockers)
    is_gated = at_point(status.gates, Point.ON_NEW_NODE if status.action == "release" else Point.BEFORE_LAUNCH)
    return scope.begin(Activity.AWAITING_GATES if is_gated else Activity.PREPARING, "its nodes are locked")


def _check_is_as_chosen(scope: Scope, preflight: Preflight) -> None:
    """A command names its node, and the rollout chose one by UID. A Gate, too, may have changed since it did."""
    record = scope.cluster.live(rollouts.NODE_ROLLOUT, scope.status.rollout or "")
    rollout = rollouts.status_of(record, scope.context.now()) if record else None
    chosen = next((node.uid for node in rollout.nodes if node.command == scope.id), None) if rollout else None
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
