"""Counters and histograms. A command's are derived from a change of status and saved with it, so each counts once."""

from collections.abc import Sequence

from orchestrator.api.disruption.gate import GateResult, GateState
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.sdk import Increment, Metric

COMMANDS = Metric("orchestrator_disruption_commands", "counter", "Finished commands, by outcome.")
STARTUP = Metric(
    "orchestrator_disruption_replacement_nodeclaim_initialized_seconds",
    "histogram",
    "Time from a replacement's creation to Initialized.",
    (1, 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 450, 600),
)
REPLACEMENT_FAILURES = Metric(
    "orchestrator_disruption_replacement_nodeclaim_failures",
    "counter",
    "Replacements that had not initialized when their command failed.",
)
TERMINATED = Metric("orchestrator_nodeclaims_terminated", "counter", "NodeClaims whose delete was accepted.")
ROLLOUTS = Metric("orchestrator_rollouts_finished", "counter", "Finished rollouts, by outcome.")
GATES = Metric("orchestrator_gates", "counter", "Gates that have passed or failed.")
ALL = (COMMANDS, STARTUP, REPLACEMENT_FAILURES, TERMINATED, ROLLOUTS, GATES)


def gate_increments(before: Sequence[GateResult] | None, after: Sequence[GateResult] | None) -> list[Increment]:
    earlier = {(each.name, each.at, each.node, each.state) for each in before or []}
    return [
        increment
        for each in after or []
        if each.state in (GateState.PASSED, GateState.FAILED)
        and (each.name, each.at, each.node, each.state) not in earlier
        for increment in GATES.count(gate=each.name, at=each.at, state=each.state)
    ]


def increments(before: Status, after: Status) -> list[Increment]:
    if after.dry_run:
        return []
    earlier = {(node.role, node.name): node for node in before.nodes}
    result = gate_increments(before.gates, after.gates)
    for node in after.nodes:
        was = earlier.get((node.role, node.name))
        if node.startup_seconds is not None and (was is None or was.startup_seconds is None):
            result += STARTUP.observe(node.startup_seconds)
        if node.role == "candidate" and node.deleted_at and node.node_claim and not (was and was.deleted_at):
            result += TERMINATED.count(
                reason=after.method, nodepool=node.node_pool or "", capacity_type=node.capacity_type or ""
            )
    if after.phase.is_final and not before.phase.is_final:
        result += COMMANDS.count(phase=after.phase, reason=after.reason, method=after.method)
        unlatched = sum(node.startup_seconds is None for node in after.with_role("replacement") if node.node_claim)
        if after.phase is Phase.FAILED and unlatched:
            result += REPLACEMENT_FAILURES.count(
                unlatched, method=after.method, consolidation_type=after.consolidation_type or ""
            )
    return result
