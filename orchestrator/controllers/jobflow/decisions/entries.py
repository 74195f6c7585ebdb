"""A step's entry in the status: it follows the step's Job, and stays when the Job is gone."""

from contextlib import suppress
from datetime import datetime

from orchestrator.api.durations import parse_go_duration
from orchestrator.api.jobflow.status import FINAL, NEW_RUN, RERUNNING, RETRYING, Condition, Entry, Period
from orchestrator.controllers.jobflow.decisions.job import Job

# Periods that count the runs are kept as well. A Job can go back and forth between Pending and Running without end.
_PERIODS_KEPT = 20


def entered(entry: Entry, state: str, now: datetime) -> Entry:
    if state == entry.state:
        return entry
    periods = list(entry.running_histories)
    if periods:
        periods[-1] = periods[-1].but(end_timestamp=now)
    periods.append(Period(state=state, start_timestamp=now))
    forgotten = [n for n, period in enumerate(periods) if period.state not in NEW_RUN][:-_PERIODS_KEPT]
    return entry.but(state=state, running_histories=[each for n, each in enumerate(periods) if n not in forgotten])


def following(entry: Entry | None, job: Job, now: datetime) -> Entry:
    entry = entered(entry or Entry(name=job.name), job.phase, now)
    # Volcano writes a Job's duration after its last phase, and by then the flow may have deleted the Job.
    end = since(entry) if job.phase in FINAL else None
    if duration := job.report["runningDuration"]:
        with suppress(ValueError):
            end = (job.created + parse_go_duration(duration)).replace(microsecond=0)
    return entry.but(start_timestamp=job.created, end_timestamp=end, restart_count=job.report["retryCount"])


def condition_of(job: Job) -> Condition:
    return Condition(
        phase=job.phase,
        create_time=job.created,
        running_duration=job.report["runningDuration"],
        task_status_count=job.report["taskStatusCount"] or None,
    )


def describes(entry: Entry | None, job: Job) -> bool:
    """Not if the Job is from a run that was given up, or a stalled worker made it after the step had ended."""
    if entry is None:
        return True
    if entry.state in NEW_RUN:
        return job.run == entry.run
    if entry.state in FINAL:
        return job.created == entry.start_timestamp and not job.gone
    return job.run >= entry.run and not (job.gone and entry.start_timestamp and job.created < entry.start_timestamp)


def retries_used(entry: Entry) -> int:
    """Counted since somebody last asked for a rerun."""
    used = 0
    for period in entry.running_histories:
        used = 0 if period.state == RERUNNING else used + (period.state == RETRYING)
    return used


def since(entry: Entry) -> datetime | None:
    return entry.running_histories[-1].start_timestamp if entry.running_histories else None
