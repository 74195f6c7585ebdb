"""The action `delete`: each candidate's machine is ended as soon as it is empty."""

from orchestrator.api.disruption.status import Status
from orchestrator.controllers.disruption.command.machines.ending import end_candidate
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Passed, Stage
from orchestrator.controllers.disruption.command.stages import move
from orchestrator.controllers.disruption.waiting import NotYet


def _delete(run: Run) -> Passed | NotYet:
    waiting, _ = move.empty(run, lambda run, each: end_candidate(run, each.result, each.machine))
    return waiting or Passed()


def stages(command: Status) -> list[Stage]:
    return [move.stage(_delete)]
