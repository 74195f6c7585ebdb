"""From a flow's stored status and its Jobs, the next status and what to start or delete."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from orchestrator.api.jobflow.spec import Step
from orchestrator.api.jobflow.status import (
    COMPLETED,
    FAILURES,
    FINAL,
    MISSING,
    NEW_RUN,
    RERUNNING,
    RETRYING,
    Condition,
    Entry,
    FlowPhase,
    FlowState,
    FlowStatus,
)
from orchestrator.api.moments import Timed
from orchestrator.controllers.jobflow.decisions import entries as entry_rules
from orchestrator.controllers.jobflow.decisions.entries import entered
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.controllers.jobflow.decisions.job import Job
from orchestrator.kube.objects.meta import is_deleting

_LISTS = {
    "Pending": "pending_jobs",
    "Running": "running_jobs",
    "Completed": "completed_jobs",
    "Failed": "failed_jobs",
    "Terminated": "terminated_jobs",
    "Completing": None,
    "Terminating": None,
}


@dataclass
class Plan(Timed):
    """The status must be stored before anything is started or deleted."""

    status: FlowStatus
    start: list[Step] = field(default_factory=list)
    delete: list[Job] = field(default_factory=list)
    tend: list[Job] = field(default_factory=list)


def plan(flow: Flow, jobs: Mapping[str, Job], now: datetime, patience: timedelta) -> Plan:
    """`jobs` lacks only those that are known not to exist. `patience` is how long to wait for the tombstone of one."""
    deletes_jobs = flow.spec.job_retain_policy == "delete"
    is_frozen = deletes_jobs and flow.status.state.phase is FlowPhase.SUCCEED
    result = Plan(flow.status if is_frozen else _next_status(flow, jobs, now))
    entries = {entry.name: entry for entry in result.status.job_status_list}

    for job in jobs.values():
        entry = entries.get(job.name)
        if job.gone or is_deleting(job.obj):
            continue
        if entry is None or (deletes_jobs and result.status.state.phase is FlowPhase.SUCCEED):
            result.delete.append(job)
        elif not entry_rules.describes(entry, job):
            # A failed flow keeps the Job that a retry would have replaced.
            if not (result.status.is_final and job.phase in FINAL):
                result.delete.append(job)
        elif job.report["needsTending"]:
            result.tend.append(job)
        elif (expiry := _expiry(entry, job)) and result.is_due(expiry, now):
            result.delete.append(job)

    if not result.status.is_final and not flow.fault:
        completed = {step.name for name, step in flow.steps.items() if _state(entries, name) == COMPLETED}
        result.start = [
            step
            for name, step in flow.steps.items()
            if completed.issuperset(step.targets)
            and _needs_a_job(result, entries.get(name), jobs.get(name), now, patience)
        ]
    return result


def rerun(flow: Flow, now: datetime) -> FlowStatus:
    """Opens a failed flow again, from its failed steps."""
    entries = {
        name: entered(entry, RERUNNING, now) if name in flow.steps and entry.state in FAILURES else entry
        for name, entry in flow.entries.items()
    }
    return _assembled(_phase(flow, entries, None), entries, flow.status.conditions)


def failed(status: FlowStatus, jobs: list[str], now: datetime) -> FlowStatus:
    """These Jobs cannot even be made."""
    entries = {entry.name: entry for entry in status.job_status_list}
    for name in jobs:
        entries[name] = entered(entries.get(name, Entry(name=name)), "Failed", now).but(start_timestamp=now)
    return _assembled(FlowPhase.FAILED, entries, status.conditions)


def _next_status(flow: Flow, jobs: Mapping[str, Job], now: datetime) -> FlowStatus:
    entries, conditions = dict(flow.entries), dict(flow.status.conditions)
    for name in entries.keys() | jobs.keys():
        entry, job = entries.get(name), jobs.get(name)
        is_followed = job is not None and entry_rules.describes(entry, job)
        has_vanished = job is not None and job.gone and job.phase not in FINAL
        if job and is_followed and not (has_vanished and entry):
            entry = entry_rules.following(entry, job, now)
            conditions[name] = entry_rules.condition_of(job)
        assert entry is not None
        if has_vanished if is_followed else entry.state not in (*FINAL, *NEW_RUN):
            entry = entered(entry, MISSING, now)
        entries[name] = entry
    before = flow.status.state.phase
    retried = entries | {name: entered(each, RETRYING, now) for name, each in entries.items() if _may_retry(flow, each)}
    # A retry is of no use to a flow that another step has failed.
    entries = entries if _phase(flow, retried, before) is FlowPhase.FAILED else retried
    return _assembled(_phase(flow, entries, before), entries, conditions)


def _may_retry(flow: Flow, entry: Entry) -> bool:
    """Not after Terminated, which somebody asked for."""
    step = flow.steps.get(entry.name)
    if step is None or entry.state != "Failed" or flow.status.is_final:
        return False
    return entry_rules.retries_used(entry) < flow.retries[step.name]


def _phase(flow: Flow, entries: Mapping[str, Entry], before: FlowPhase | None) -> FlowPhase:
    states = [_state(entries, name) for name in flow.steps]
    if before in (FlowPhase.SUCCEED, FlowPhase.FAILED):
        return before
    if flow.fault and entries:
        return before or FlowPhase.PENDING  # it is held, since a typo in an edit must not cost its work
    if flow.fault or any(state in FAILURES for state in states):
        return FlowPhase.FAILED
    if all(state == COMPLETED for state in states):
        return FlowPhase.SUCCEED
    periods = (period for entry in entries.values() for period in entry.running_histories)
    has_run = before is FlowPhase.RUNNING or any(period.state in ("Running", COMPLETED) for period in periods)
    return FlowPhase.RUNNING if has_run else FlowPhase.PENDING


def _assembled(phase: FlowPhase, entries: Mapping[str, Entry], conditions: Mapping[str, Condition]) -> FlowStatus:
    ordered = [entries[name] for name in sorted(entries)]
    lists: dict[str, list[str]] = {}
    conditions = dict(conditions)
    for entry in ordered:
        if listed_in := _LISTS.get(entry.state, "un_know_jobs"):
            lists.setdefault(listed_in, []).append(entry.name)
        if (condition := conditions.get(entry.name, Condition())).phase != entry.state:
            conditions[entry.name] = condition.but(phase=entry.state)
    return FlowStatus().but(state=FlowState(phase=phase), job_status_list=ordered, conditions=conditions, **lists)


def _expiry(entry: Entry, job: Job) -> datetime | None:
    ttl = job.report["ttl"]
    if ttl is None or entry.state not in FINAL:
        return None
    return (entry.end_timestamp or job.created) + timedelta(seconds=ttl)


def _needs_a_job(result: Plan, entry: Entry | None, job: Job | None, now: datetime, patience: timedelta) -> bool:
    if job and not job.gone:
        return False
    if entry is None or entry.state in NEW_RUN:
        return True
    if entry.state != MISSING:
        return False
    died_unfinished = job is not None and not job.awaits_tombstone and entry_rules.describes(entry, job)
    missed_at = max(filter(None, [entry_rules.since(entry), job.created if job else None]), default=now)
    return died_unfinished or result.is_due(missed_at + patience, now)


def _state(entries: Mapping[str, Entry], name: str) -> str | None:
    return entries[name].state if name in entries else None
