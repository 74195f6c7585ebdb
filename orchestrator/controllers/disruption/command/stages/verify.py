"""Once the pods that moved are Ready again, runs the `afterNode` gates."""

from dataclasses import replace

from orchestrator.api.disruption.gate import GateState, Point, at_point
from orchestrator.api.disruption.status import Activity, Ending, Reason
from orchestrator.controllers.disruption.command import gating
from orchestrator.controllers.disruption.command.machines import surplus
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Passed, Stage, Step, no_limit
from orchestrator.controllers.disruption.command.stages.settle import achievement
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.waiting import NotYet


def _let_go(run: Run) -> Passed | NotYet:
    """A gate can take hours, and what the command holds at a provider is of no use meanwhile."""
    if waiting := surplus.settle(run):
        return replace(waiting, message=f"{achievement(run.status)}; {waiting.message}")
    return Passed()


def _verify(run: Run) -> Passed | NotYet:
    has_begun = any(each.state != GateState.PENDING for each in at_point(run.status.gates, Point.AFTER_NODE))
    if run.status.proof and not has_begun:
        placeholders.remove_all(run.cluster, run.id)
    # If they never are Ready, that is for the gates to judge.
    if not has_begun and not run.is_overdue:
        for workload in Survey(run.lookups()).short_of_pods():
            return NotYet(f"{achievement(run.status)}; {workload.title} is not Ready yet")
    return gating.ask_at(run, Point.AFTER_NODE) or Passed()


def _keep(run: Run, ending: Ending) -> None:
    done = f"It had {achievement(run.status)}, and nothing was rolled back"
    ending.message = f"after the commit, {ending.message}. {done}"


_STEP = Step(Activity.VERIFYING, Reason.VERIFYING, "only its last gates are left", task="verify")
STAGES = [Stage(_STEP, _let_go, limit=no_limit, undo=_keep), Stage(_STEP, _verify, undo=_keep)]
