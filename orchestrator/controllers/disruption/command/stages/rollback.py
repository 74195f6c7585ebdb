"""Undoes all that came before the commit. It is repeated until all is undone, or is named as left."""

from orchestrator.controllers.disruption.command.machines.undo import undo
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import ROLLING_BACK, Passed, Stage, no_limit
from orchestrator.controllers.disruption.gates import job as gate_jobs
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.waiting import NotYet


def _roll_back(run: Run) -> Passed | NotYet:
    status = run.status
    assert status.ending
    if status.proof:
        placeholders.remove_all(run.cluster, run.id)
    gate_jobs.stop(run.cluster, status.gates)
    return undo(run, status.nodes) or Passed(f"{status.ending.message}; rolled back")


STAGE = Stage(ROLLING_BACK, _roll_back, limit=no_limit)
