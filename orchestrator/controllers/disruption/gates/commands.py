"""A command's gates, and how they bear on its clock and on the nodes that they test."""

from collections.abc import Sequence
from functools import partial

from orchestrator.api.disruption.gate import GateResult, Point, approval_hint, at_point, skip_unfinished
from orchestrator.api.disruption.status import NodeResult, Status
from orchestrator.controllers.disruption.errors import Cancelled, GateFailed
from orchestrator.controllers.disruption.gates.question import Subject
from orchestrator.controllers.disruption.gates.runner import GateRunner
from orchestrator.controllers.disruption.lifecycle import NotYet, Ready
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machine_lookup import read_live
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.kinds import NODE


def run(scope: Scope, point: Point) -> Ready | NotYet:
    """Raises GateFailed."""
    return _run(scope, at_point(scope.status.gates, point))


def confirm(scope: Scope) -> Ready | NotYet:
    """In the pass that commits. Raises GateFailed."""
    entries = at_point(scope.status.gates, Point.BEFORE_COMMIT)
    return _runner(scope).confirm(entries, scope.context.began_at) if entries else Ready()


def is_untested(status: Status, result: NodeResult) -> bool:
    """Whether workloads must still be kept off this new node."""
    entries = at_point(status.gates, Point.ON_NEW_NODE)
    passed = {each.name for each in entries if each.node == result.node and each.has_passed}
    return any(each.name not in passed for each in entries)


def test_nodes(scope: Scope, results: Sequence[NodeResult]) -> Ready | NotYet:
    """Runs the `onNewNode` gates, on all the nodes side by side. Raises GateFailed, and leaves that node cordoned."""
    status, present = scope.status, {each.node for each in results}
    skip_unfinished(each for each in at_point(status.gates, Point.ON_NEW_NODE) if each.node not in {None, *present})
    verdicts = [test_node(scope, result) for result in results if is_untested(status, result)]
    return next((each for each in verdicts if isinstance(each, NotYet)), Ready())


def test_node(scope: Scope, result: NodeResult) -> Ready | NotYet:
    try:
        return _run(scope, _entries_for(scope.status, result.node))
    except GateFailed:
        if node := read_live(scope.cluster, result).node:
            scope.cluster.edit(NODE, node, partial(markers.leave_drained, command=scope.id))
        raise


def _entries_for(status: Status, node: str | None) -> list[GateResult]:
    """Admission stores one entry for each gate, before any node is known."""
    gates = status.gates or []
    for name, kind in {each.name: each.kind for each in at_point(gates, Point.ON_NEW_NODE)}.items():
        alike = [each for each in at_point(gates, Point.ON_NEW_NODE) if each.name == name]
        if alike[0].node is None:
            alike[0].node = node
        elif all(each.node != node for each in alike):
            gates.insert(gates.index(alike[-1]) + 1, GateResult(name=name, at=Point.ON_NEW_NODE, kind=kind, node=node))
    return [each for each in at_point(gates, Point.ON_NEW_NODE) if each.node == node]


def _run(scope: Scope, entries: Sequence[GateResult]) -> Ready | NotYet:
    if all(each.has_passed for each in entries):
        return Ready()
    if scope.freeze:
        return NotYet(str(scope.freeze), None)
    never_passed = [each for each in entries if not each.finished_at]
    verdict = _runner(scope).run(entries)
    if any(each.has_passed for each in never_passed):
        # A gate has a timeout of its own, and must not use up the command's.
        scope.status.clock_started_at = scope.context.now()
    scope.remedy = scope.remedy or approval_hint(scope.id, entries)
    return verdict


def _runner(scope: Scope) -> GateRunner:
    status = scope.status
    if scope.record is None:
        raise Cancelled("cancelled because its Disruption object was deleted")
    subject = Subject(
        kind=DISRUPTION,
        record=scope.record,
        key=scope.id,
        command=scope.id,
        rollout=status.rollout,
        requested_by=status.requested_by,
        nodes=[each.node for each in status.with_role("candidate") if each.node],
        new_nodes=[each.node for each in status.with_role("replacement") if each.node],
        save=scope.save,
    )
    return GateRunner(scope.context, scope.cluster, subject)
