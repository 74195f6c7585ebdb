"""Runs the stages that are due. What they all share is here: cancelling, freezes, timeouts, failing and saving."""

from contextlib import suppress
from dataclasses import replace

from orchestrator.api.disruption.status import Activity, Ending, Phase, Reason, Status
from orchestrator.api.durations import format_duration
from orchestrator.api.errors import Unreadable
from orchestrator.api.moments import earliest
from orchestrator.controllers.disruption.command import arrivals, plan
from orchestrator.controllers.disruption.command.cleanup import cleanup
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Again, Passed, Stage, Step, never
from orchestrator.controllers.disruption.command.stages import settle
from orchestrator.controllers.disruption.command.stages.settle import achievement
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.errors import Cancelled, TerminalError
from orchestrator.controllers.disruption.slices import PassLimitReached
from orchestrator.controllers.disruption.storage import freeze, topics
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube import own_namespace
from orchestrator.kube.client.errors import Conflict, KubeError, TooManyRequests
from orchestrator.sdk import Context, Next, Outcome, Poll, Retry, Wait

# An error proves nothing about a replacement, so only a run of them can end a command that is overdue.
FAILURES_BEFORE_GIVING_UP = 4


def reconcile(_: str, context: Context) -> Outcome:
    run = None
    try:
        if run := Run.load(context, context.cluster):
            run.save()
        stages = plan.due(run.status) if run else []
        if run and not stages and not run.status.phase.is_final:
            raise Unreadable(f"command {run.id} is at {run.status.activity}, which is none of its steps")
        if not run or not stages:
            # A key that was idle begins with admission. It is not worth a task just to say otherwise.
            context.step = "cleanup"
            return cleanup(context, run)
        if (task := stages[0].step.task) != context.step:
            return Next(task)
        try:
            outcome = _advance(run, stages)
        except PassLimitReached:
            run.save()
            outcome = Next(task)
        run.clear_error()
    except KubeError as error:
        if run:
            with suppress(KubeError):
                run.save()
        CommandStore(context.store).note_error(context, str(error))
        return Retry(error, until=plan.deadline(run.status) if run else None)
    return outcome


def _advance(run: Run, stages: list[Stage]) -> Outcome:
    status, step, message = run.status, stages[0].step, ""
    if status.phase in (Phase.WAITING, Phase.TERMINATING):
        run.note_freeze(freeze.cached(run.cluster))
    # It has the deadline and the undo of the step's first stage.
    checks = replace(stages[0], advance=_check, waits_out_freeze=never)
    for stage in (checks, *stages):
        if stage is settle.STAGE:
            break
        try:
            answer = _ask(run, stage)
        except TerminalError as error:
            return _fail(run, stage, error)
        if isinstance(answer, NotYet):
            return _wait(run, stage, answer)
        if isinstance(answer, Again):
            return _enter(run, step, answer.message)
        message = answer.message or message
    following = plan.step_after(status, step)
    if following is not settle.STAGE.step:
        return _enter(run, following, "; ".join(filter(None, [message, following.message])))
    reason = Reason.DRY_RUN if status.dry_run else Reason.COMPLETED
    ending = status.ending or Ending(phase=Phase.SUCCEEDED, reason=reason, message=achievement(status), at=run.now())
    return _end(run, ending.model_copy(update={"message": message or ending.message}))


def _check(run: Run) -> Passed | NotYet:
    """Before the stages of any step."""
    if not run.status.ending:
        run.check_not_cancelled()
    if run.status.phase is Phase.WAITING:
        run.lock(run.status.nodes)
    return arrivals.hold(run) or Passed()


def _ask(run: Run, stage: Stage) -> Passed | NotYet | Again:
    """Only what was overdue before the stage looked, and has got no further since, has run out of time."""
    if run.freeze and stage.waits_out_freeze(run.status):
        return NotYet(str(run.freeze))
    run.is_overdue = _is_overdue(run, stage)
    try:
        answer = stage.advance(run)
    except KubeError as error:
        absence = own_namespace.absence_behind(error, run.cluster.api, settings().namespace)
        if absence and not run.status.ending:
            raise TerminalError(Reason.NAMESPACE_MISSING, absence) from error
        if _is_persistent(run, error) and _is_overdue(run, stage):
            raise _timeout(run.status, stage, str(error)) from error
        raise
    if isinstance(answer, NotYet) and run.is_overdue and _is_overdue(run, stage):
        raise answer.failure or _timeout(run.status, stage, answer.message)
    return answer


def _is_overdue(run: Run, stage: Stage) -> bool:
    deadline = stage.deadline(run.status)
    return deadline is not None and run.now() > deadline


def _is_persistent(run: Run, error: KubeError) -> bool:
    """The failures of an outage do not count against the first hiccup after it."""
    return run.has_failed_with(error, FAILURES_BEFORE_GIVING_UP) and not isinstance(error, TooManyRequests | Conflict)


def _timeout(status: Status, stage: Stage, cause: str) -> TerminalError:
    limit = format_duration(stage.limit(status) or status.timeout)
    if status.committed_at:
        return TerminalError(Reason.STUCK_AFTER_COMMIT, f"stuck for {limit}: {cause.rstrip('.')}")
    return TerminalError(Reason.TIMEOUT, f"not ready within {limit}: {cause}")


def _wait(run: Run, stage: Stage, waiting: NotYet) -> Outcome:
    status = run.status
    status.message = f"{status.ending.message}; {waiting.message}" if status.ending else waiting.message
    status.remedy = freeze.REMEDY if run.freeze else waiting.remedy
    if run.freeze and status.phase is Phase.WAITING:
        status.message = str(run.freeze)
    run.save()
    until = earliest(waiting.look_by, stage.deadline(status))
    has_missed = (
        topics.follow(run.context.store, run.id, waiting.topics, run.bookmark) if status.committed_at else False
    )
    if has_missed:
        return Next()
    if waiting.topics and run.context.watched and has_missed is not None:
        return Wait(until)
    # The wait for a replacement is what people look for in Flower, where only a countdown shows.
    return Poll(until) if run.context.step == "wait" else Wait(earliest(until, run.context.after_backoff()))


def _enter(run: Run, step: Step, message: str, ending: Ending | None = None) -> Outcome:
    if step.activity == run.status.step and not message:
        run.save()
    else:
        run.enter(
            step.phase, ending.reason if ending and not step.reason else step.reason, message, step.activity, ending
        )
    return Next(step.task)


def _fail(run: Run, stage: Stage, error: TerminalError) -> Outcome:
    status = run.status
    if status.ending:
        # There is no giving up on an undo, so it is repeated as after any other error.
        raise error
    phase = Phase.FAILED if status.admitted_at else Phase.REFUSED
    ending = Ending(
        phase=Phase.CANCELLED if isinstance(error, Cancelled) else phase,
        reason=error.reason,
        message=str(error),
        remedy=error.remedy,
        at=run.now(),
    )
    step = stage.undo(run, ending)
    if step is None:
        # Whatever is saved from here on carries it, or the next pass could take what is left for a success.
        status.ending = ending
        return _end(run, ending)
    if step is stage.step:
        return _enter(run, step, "")
    return _enter(run, step, "; ".join(filter(None, [str(error), step.message])), ending)


def _end(run: Run, ending: Ending) -> Outcome:
    """Most commands have nothing to settle, so that step is stored only if it has to wait."""
    status = run.status
    answer = settle.STAGE.advance(run) if status.admitted_at else Passed()
    if not isinstance(answer, NotYet):
        run.enter(ending.phase, ending.reason, ending.message + answer.message, ending=ending)
        return Next("cleanup")
    if status.step in (Activity.SETTLING, Activity.ROLLING_BACK):
        return _wait(run, settle.STAGE, answer)
    return _enter(run, settle.STAGE.step, f"{ending.message}; {answer.message}", ending)
