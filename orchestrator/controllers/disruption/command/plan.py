"""A command's life, as a list of stages. Pure decisions."""

from collections.abc import Callable
from datetime import datetime
from importlib import import_module

from orchestrator.api.disruption.gate import Point, at_point
from orchestrator.api.disruption.status import Activity, Phase, Status
from orchestrator.controllers.disruption.command.stage import AWAITING_REPLACEMENTS, Stage, Step
from orchestrator.controllers.disruption.command.stages import (
    admit,
    arrive,
    await_pods,
    commit,
    gate,
    launch,
    prove,
    recover,
    restore,
    retreat,
    rollback,
    settle,
    taint,
    verify,
)


def stages_for(command: Status) -> list[Stage]:
    """If nothing fails. Admission finds its gates and replacements, so the list is complete only after that."""
    if command.dry_run:
        return [admit.STAGE, settle.STAGE]
    stages = [admit.STAGE]
    if at_point(command.gates, Point.BEFORE_LAUNCH):
        stages.append(gate.STAGE)
    if command.does.empties:
        stages += _up_to_the_commit(command)
    stages += _of_action(command)
    if command.terminate_first:
        stages += restore.STAGES
    stages.append(recover.STAGE.during(stages[-1].step))
    if at_point(command.gates, Point.AFTER_NODE):
        stages += verify.STAGES
    return [*stages, settle.STAGE]


def _up_to_the_commit(command: Status) -> list[Stage]:
    decision = [taint.STAGE, prove.STAGE, commit.STAGE] if command.proves_placement else [taint.STAGE, commit.STAGE]
    if command.surged:
        decision.insert(0, await_pods.RESTARTED)
    is_growing = bool(command.with_role("replacement")) and not command.terminate_first
    if is_growing:
        decision = [taint.KEEP, launch.STAGE, arrive.STAGE, *decision]
    if command.proves_placement:
        decision.insert(int(is_growing), prove.GLANCE)
    waiting = [each.during(AWAITING_REPLACEMENTS) for each in decision]
    if command.wait_for_pods:
        return [taint.STAGE, *await_pods.STAGES, *waiting]
    if is_growing:
        return [taint.STAGE, launch.STAGE, *waiting]
    # An earlier release may have had it wait there for a restart.
    return waiting if command.step == Activity.AWAITING_REPLACEMENTS else decision


def _of_action(command: Status) -> list[Stage]:
    stages: Callable[[Status], list[Stage]] = import_module(f"{__package__}.stages.{command.action}").stages
    return stages(command)


def due(command: Status) -> list[Stage]:
    """The stages of the step that it is in. A finished command has none."""
    if command.phase.is_final:
        return []
    if command.phase is Phase.PENDING:
        return [admit.STAGE]
    if command.ending:
        undoing = [each for each in (rollback.STAGE, retreat.STAGE) if each.step.activity == command.step]
        return undoing or [settle.STAGE]
    return [each for each in stages_for(command) if each.step.activity == command.step]


def deadline(command: Status) -> datetime | None:
    """When its present step has lasted too long."""
    return next((each.deadline(command) for each in due(command)), None)


def step_after(command: Status, step: Step) -> Step:
    steps = list(dict.fromkeys(each.step for each in stages_for(command)))
    return settle.STAGE.step if command.ending else steps[steps.index(step) + 1]
