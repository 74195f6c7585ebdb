"""Taints and guards the candidates, and puts back a marker that someone has removed."""

from functools import partial
from typing import cast

from orchestrator.api.disruption.status import Activity, NodeResult, NodeState
from orchestrator.controllers.disruption.command import budgeting
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import AWAITING_REPLACEMENTS, PREPARING, Passed, Stage, never
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.nodes.readiness import check_candidate
from orchestrator.controllers.disruption.providers.machine_lookup import read_cached, read_live
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.shapes import Node


def _mark(run: Run, live: bool) -> None:
    def mark(candidate: NodeResult) -> None:
        machine = read_live(run.cluster, candidate) if live else read_cached(run.cluster, candidate)
        run.identify(machine, candidate)
        if machine.node and not machine.is_deleting:
            key = markers.STATUS_TAINT if run.status.summons_capacity else markers.TAINT
            change = partial(markers.taint_and_guard, command=run.id, is_plain=not candidate.node_pool, key=key)
            node = run.cluster.edit(NODE, machine.node, change)
            candidate.state = NodeState.TAINTED
            if node and live and _may_commit(run):
                # This early, the cache will have it by the time that the commit asks.
                budgeting.stamp(run, cast(Node, node))
            # The guard stops an autoscaler only from now on, so look at what the write returned.
            check_candidate(candidate, Machine(node, machine.instance))

    run.each(run.status.with_role("candidate"), mark)


def _may_commit(run: Run) -> bool:
    """Under a budget, in this very pass. One that only polls is most likely still held up by what held up the last."""
    status = run.status
    is_decided_next = status.step == Activity.AWAITING_REPLACEMENTS or not (status.grows or status.wait_for_pods)
    return bool(status.is_budgeted) and is_decided_next and run.context.watched and not run.context.waits


def _taint(run: Run) -> Passed:
    _mark(run, live=True)
    return Passed("candidates are tainted and guarded")


def _keep(run: Run) -> Passed:
    try:
        _mark(run, live=False)
    except TerminalError:
        _mark(run, live=True)
    return Passed()


STAGE = Stage(PREPARING, _taint)
# For a long wait, in which each pass should cost no request.
KEEP = Stage(AWAITING_REPLACEMENTS, _keep, waits_out_freeze=never)
