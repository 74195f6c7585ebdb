"""What keeps a policy from acting on the nodes that match. Pure decisions."""

from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from orchestrator.api.disruption.policy import PolicyPhase, PolicyReason, PolicyRun, PolicySpec, PolicyStatus
from orchestrator.api.disruption.schedule import firings
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.nodes.budgets import MOST_UNHEALTHY, share
from orchestrator.controllers.disruption.policy.matching import Match, Survey

BACK_OFF = timedelta(hours=1)
# A node that failed is left out for this long, so that it cannot keep the others waiting.
FAILED_NODE_REST = timedelta(hours=24)
# A time of the schedule that was missed by more than this is not made up for.
STARTING_DEADLINE = timedelta(hours=1)
# A new or rebooted node that matches within this time was not cured.
RELAPSE = timedelta(hours=1)


class Verdict(NamedTuple):
    phase: PolicyPhase
    reason: PolicyReason | None
    message: str
    until: datetime | None = None


def relapse_period(spec: PolicySpec) -> timedelta:
    waits = [each.held_for for each in (spec.when and spec.when.conditions) or [] if each.held_for]
    return RELAPSE + max(waits, default=timedelta())


def relapsed(spec: PolicySpec, status: PolicyStatus, survey: Survey, now: datetime) -> list[str]:
    """A node stays one for as long as it matches."""
    recent = {
        name for run in status.runs for name, at in (run.renewed or {}).items() if now <= at + relapse_period(spec)
    }
    suspects = recent | set(status.relapsed or ())
    return [each.name for each in survey.due(now) if each.name in suspects] if spec.when else []


def halt(spec: PolicySpec, status: PolicyStatus, survey: Survey, now: datetime) -> Verdict | None:
    """What also ends the rollout that is running."""
    most = spec.max_matching
    if most is None and spec.when and spec.when.conditions:
        most = MOST_UNHEALTHY
    if most is not None and (count := len(survey.affected(now))) > share(most, survey.selected):
        message = (
            f"{count} of {survey.selected} nodes match, which is over maxMatching ({most}); look for a common cause"
        )
        return Verdict(PolicyPhase.HALTED, PolicyReason.TOO_MANY_MATCH, message)
    if again := relapsed(spec, status, survey, now):
        message = (
            f"{again[0]}{and_more(len(again))} is new or rebooted and matches again, so going on would cure nothing"
        )
        return Verdict(PolicyPhase.HALTED, PolicyReason.REPLACEMENT_MATCHES, message)
    for run in status.runs:
        if run.halts:
            message = f"a gate failed after rollout {run.rollout} had changed nodes; delete it, or edit this policy"
            return Verdict(PolicyPhase.HALTED, PolicyReason.GATE_FAILED, message)
    return None


def due_firing(spec: PolicySpec, after: datetime, now: datetime) -> datetime | None:
    """The latest time of the schedule that has come, and that has not been acted on."""
    if not spec.schedule:
        return None
    times = firings(spec.schedule, max(after, now - STARTING_DEADLINE), spec.time_zone)
    return max(takewhile(lambda each: each <= now, times), default=None)


def next_firing(spec: PolicySpec, now: datetime) -> datetime | None:
    return next(firings(spec.schedule, now, spec.time_zone), None) if spec.schedule else None


def counts_until(spec: PolicySpec, run: PolicyRun) -> datetime:
    """The same time on the clock a day later, so that neither midnight nor daylight saving costs or adds a run."""
    local = run.at.astimezone(ZoneInfo(spec.time_zone)).replace(second=0, microsecond=0)
    return (local + timedelta(days=1)).astimezone(UTC)


def room(spec: PolicySpec, status: PolicyStatus, now: datetime) -> int:
    return max(0, spec.max_per_day - sum(run.nodes for run in status.runs if now < counts_until(spec, run)))


def rests_until(status: PolicyStatus) -> dict[str, datetime]:
    """By the UID of each node that failed."""
    return {
        uid: run.finished_at + FAILED_NODE_REST for run in status.runs if run.finished_at for uid in run.failed or []
    }


def eligible(status: PolicyStatus, survey: Survey, now: datetime) -> list[Match]:
    """Those that an earlier rollout left blocked come last, so that they cannot use up the cap."""
    resting = rests_until(status)
    free = [each for each in survey.due(now) if not each.is_taken and now >= resting.get(each.uid, now)]
    blocked_in = {uid: number for number, run in enumerate(status.runs, 1) for uid in run.blocked or []}
    return sorted(free, key=lambda each: blocked_in.get(each.uid, 0))


def delay(spec: PolicySpec, status: PolicyStatus, is_on_schedule: bool, now: datetime) -> Verdict | None:
    """Why a rollout that is called for has to wait."""

    def waiting(reason: PolicyReason, why: str, until: datetime | None) -> Verdict:
        end = f" until {until:%Y-%m-%d %H:%M} UTC" if until else ""
        return Verdict(PolicyPhase.WAITING, reason, why + end, until)

    if not is_on_schedule:
        return waiting(PolicyReason.OFF_SCHEDULE, "waiting for its schedule", next_firing(spec, now))
    if (window := spec.rollout.window) and not window.is_open(now):
        return waiting(PolicyReason.WINDOW_CLOSED, "its window is closed", window.opens_at(now))
    for run in status.runs[-1:]:
        if run.failure and run.finished_at and now < run.finished_at + BACK_OFF:
            why = f"rollout {run.rollout} did not succeed, so it rests"
            return waiting(PolicyReason.BACKING_OFF, why, run.finished_at + BACK_OFF)
    if not room(spec, status, now):
        freed_at = min(at for run in status.runs if run.nodes and (at := counts_until(spec, run)) > now)
        return waiting(PolicyReason.DAILY_CAP, f"maxPerDay ({spec.max_per_day}) is used up", freed_at)
    return None


def still_matters(spec: PolicySpec, run: PolicyRun, now: datetime) -> bool:
    # A day on the clock may have 25 hours.
    kept = max(FAILED_NODE_REST + timedelta(hours=1), relapse_period(spec))
    return bool(run.halts or run.gates) or run.finished_at is None or now < run.finished_at + kept
