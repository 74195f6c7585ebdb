"""A command's gates, and how they bear on its clock and on the nodes that they test."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from orchestrator.api.disruption.gate import (
    GateResult,
    GateState,
    Point,
    approval_hint,
    at_point,
    failed,
    skip_unfinished,
)
from orchestrator.api.disruption.people import SELF_NAMING
from orchestrator.api.disruption.status import NodeResult, Status
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.errors import Cancelled
from orchestrator.controllers.disruption.gates.question import Subject
from orchestrator.controllers.disruption.gates.runner import GateRunner
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.kube.objects.pods import is_workload


def ask_at(run: Run, point: Point) -> NotYet | None:
    """Raises GateFailed."""
    return ask(run, at_point(run.status.gates, point))


def confirm(run: Run) -> NotYet | None:
    """In the pass that commits. Raises GateFailed."""
    if not run.status.gates:
        return None
    runner = _runner(run)
    # Found only when its turn came, a later gate that is gone would fail a command that can no longer roll back.
    runner.check_intact([each for each in run.status.gates if each.state == GateState.PENDING])
    return runner.confirm(at_point(run.status.gates, Point.BEFORE_COMMIT), run.context.began_at)


def is_untested(status: Status, result: NodeResult) -> bool:
    """Whether workloads must still be kept off this new node."""
    entries = at_point(status.gates, Point.ON_NEW_NODE)
    passed = {each.name for each in entries if each.node == result.node and each.has_passed}
    return any(each.name not in passed for each in entries)


def ask_on_nodes(run: Run, results: Sequence[NodeResult]) -> NotYet | None:
    """Runs the `onNewNode` gates, on all the nodes side by side. Raises GateFailed."""
    status, present = run.status, {each.node for each in results}
    skip_unfinished(each for each in at_point(status.gates, Point.ON_NEW_NODE) if each.node not in {None, *present})
    verdicts = [ask_on_node(run, result) for result in results if is_untested(status, result)]
    return next(filter(None, verdicts), None)


def ask_on_node(run: Run, result: NodeResult) -> NotYet | None:
    return ask(run, _assign_entries(run.status, result.node))


def keep_closed(run: Run, result: NodeResult, machine: Machine) -> bool:
    """As the command ends. A replacement that was never passed stays cordoned, unless it was in service already."""
    if not machine.node or machine.is_deleting or not is_untested(run.status, result):
        return False
    has_failed = any(each.node == result.node for each in failed(run.status.gates))
    boot_id = boot_id_of(machine.node)
    if result.role != "replacement":
        if has_failed and run.status.does.comes_back:
            run.cluster.edit(NODE, machine.node, partial(markers.waive_gates, boot_id=boot_id))
        return False
    if not has_failed and any(map(is_workload, pods_on(run.cluster, machine))):
        return False
    run.mark(run.mark(machine.node, markers.quarantine), markers.leave_drained, boot_id=boot_id)
    return True


def _assign_entries(status: Status, node: str | None) -> list[GateResult]:
    """Admission stores one entry for each gate, before any node is known. This adds the node's own, if need be."""
    gates = status.gates or []
    for name in dict.fromkeys(each.name for each in at_point(gates, Point.ON_NEW_NODE)):
        alike = [each for each in at_point(gates, Point.ON_NEW_NODE) if each.name == name]
        if alike[0].node is None:
            alike[0].node = node
        elif all(each.node != node for each in alike):
            entry = GateResult(name=name, at=Point.ON_NEW_NODE, kind=alike[0].kind, digest=alike[0].digest, node=node)
            gates.insert(gates.index(alike[-1]) + 1, entry)
    return [each for each in at_point(gates, Point.ON_NEW_NODE) if each.node == node]


def ask(run: Run, entries: Sequence[GateResult]) -> NotYet | None:
    """Raises GateFailed."""
    if all(each.has_passed for each in entries):
        return None
    # These stand between a rebooted node and its return to service, and an incident may need that node.
    is_returning = run.status.does.comes_back and all(each.at == Point.ON_NEW_NODE for each in entries)
    if run.freeze and not is_returning:
        return NotYet(str(run.freeze))
    never_passed = [each for each in entries if not each.finished_at]
    waiting = _runner(run).run(entries)
    if any(each.has_passed for each in never_passed):
        # A gate has a timeout of its own, and must not use up the command's.
        run.status.clock_started_at = run.now()
    return waiting and replace(waiting, remedy=approval_hint(run.id, entries))


def _runner(run: Run) -> GateRunner:
    status = run.status
    if run.record is None:
        raise Cancelled("cancelled because its Disruption object was deleted")
    subject = Subject(
        kind=DISRUPTION,
        record=run.record,
        key=run.id,
        command=run.id,
        rollout=status.rollout,
        requested_by=status.requested_by,
        nodes=[each.node for each in status.with_role("candidate") if each.node],
        new_nodes=[each.node for each in status.with_role("replacement") if each.node],
        save=run.save,
        is_self_named=status.via in SELF_NAMING and not status.is_cluster_user,
    )
    return GateRunner(run.cluster, subject)
