"""Runs the `beforeLaunch` gates, with the cluster still untouched."""

from orchestrator.api.disruption.gate import Point
from orchestrator.api.disruption.status import Activity, Phase, Reason
from orchestrator.controllers.disruption.command import gating
from orchestrator.controllers.disruption.command.stage import Passed, Stage, Step

STEP = Step(Activity.AWAITING_GATES, Reason.WAITING_FOR_GATES, task="prepare", phase=Phase.WAITING)
STAGE = Stage(STEP, lambda run: gating.ask_at(run, Point.BEFORE_LAUNCH) or Passed("its first gates have passed"))
