"""The changes of status that frameworks and tasks share: changing state, recording an outcome, and retrying."""

from datetime import datetime, timedelta
from typing import Any, TypeVar

from orchestrator.api.framework.spec import RetryPolicy
from orchestrator.api.framework.status import Attempt, Attribute, Completion, Lifecycle, Retries, State
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.shapes import CachedChild
from orchestrator.kube.objects.meta import uid_of

# The status of a framework or of a task.
Subject = TypeVar("Subject", bound=Lifecycle)
Child = TypeVar("Child", bound=CachedChild)

# How long a change that is about to be overtaken may go unwritten. Most then cost no write of their own.
QUIET_SECONDS = 5
LONGEST_BACKOFF_SECONDS = 300
_NEVER_SECONDS = 100 * 365 * 86400
_ORDER = {state: position for position, state in enumerate(State)}


def after(moment: datetime, seconds: int) -> datetime:
    """Users write huge numbers for "never", which no date can hold."""
    return moment + timedelta(seconds=max(0, min(seconds, _NEVER_SECONDS)))


def has_reached(subject: Lifecycle, state: State) -> bool:
    return _ORDER[subject.state] >= _ORDER[state]


def amended(subject: Subject, **attempt_fields: Any) -> Subject:
    attempt = subject.attempt_status
    if all(getattr(attempt, name) == value for name, value in attempt_fields.items()):
        return subject
    return subject.but(attempt_status=attempt.but(**attempt_fields))


def moved(subject: Subject, state: State, now: datetime) -> Subject:
    """Never backwards."""
    if has_reached(subject, state):
        return subject
    subject = subject.but(state=state, transition_time=now)
    if state is State.RUNNING:
        return amended(subject, run_time=now).but(run_time=subject.run_time or now)
    if state is State.ATTEMPT_COMPLETED:
        return amended(subject, completion_time=now)
    if state is State.COMPLETED:
        return _delayed(subject, None).but(completion_time=now)
    return subject


def with_child(subject: Subject, child: CachedChild, now: datetime) -> Subject:
    """The attempt's ConfigMap or pod has been created."""
    return moved(amended(subject, instance_uid=f"{subject.attempt_status.id}_{uid_of(child)}"), State.PREPARING, now)


def if_recorded(child: Child | None, recorded_uid: str | None) -> Child | None:
    """A child with the right name and another UID is never adopted."""
    return child if child and uid_of(child) == recorded_uid else None


def ended(subject: Subject, outcome: Completion, now: datetime) -> Subject:
    """An outcome that is already recorded stands."""
    return moved(amended(subject, completion_status=subject.outcome or outcome), State.DELETION_PENDING, now)


def is_eviction(outcome: Completion | None) -> bool:
    return outcome is not None and Attribute.EVICTED in outcome.type.attributes


def is_retried_for_free(policy: RetryPolicy, outcome: Completion) -> bool:
    if is_eviction(outcome):
        return True
    return policy.fancy_retry_policy and outcome.failed and Attribute.TRANSIENT in outcome.type.attributes


def should_retry(policy: RetryPolicy, outcome: Completion, retries: Retries) -> bool:
    if outcome.code in codes.NEVER_RETRIED:
        return False
    if is_retried_for_free(policy, outcome):
        return True
    if policy.fancy_retry_policy and outcome.failed and Attribute.PERMANENT in outcome.type.attributes:
        return False
    limit = policy.max_retry_count
    return limit == -2 or (outcome.failed and (limit == -1 or retries.accountable_retried_count < limit))


def backoff(attempt: Attempt, now: datetime) -> int:
    """Attempts start a second further apart with each retry, so only those that end quickly have to wait."""
    spacing = min(attempt.id - 1, LONGEST_BACKOFF_SECONDS)
    return max(0, spacing - int((now - attempt.start_time).total_seconds()))


def concluded(subject: Subject, policy: RetryPolicy | None, now: datetime, least_delay: int = 0) -> Subject:
    """Once the child is gone, completes the subject or stores the delay of its retry. A retry needs a policy."""
    subject, outcome = moved(subject, State.ATTEMPT_COMPLETED, now), subject.outcome
    if policy is None or outcome is None or not should_retry(policy, outcome, subject.retry_policy_status):
        return moved(subject, State.COMPLETED, now)
    return _delayed(subject, max(least_delay, backoff(subject.attempt_status, now)))


def retry_due(subject: Lifecycle) -> datetime | None:
    delay = subject.retry_policy_status.retry_delay_sec
    return None if delay is None else after(subject.transition_time, delay)


def is_still_retried(subject: Lifecycle, policy: RetryPolicy) -> bool:
    """A policy that is lowered during our backoff counts. The delay after a conflict is a decision already made."""
    outcome = subject.outcome
    return outcome is not None and (
        Attribute.CONFLICT in outcome.type.attributes or should_retry(policy, outcome, subject.retry_policy_status)
    )


def retried(subject: Subject, policy: RetryPolicy, attempt: Attempt) -> Subject:
    before = subject.retry_policy_status
    is_free = subject.outcome is not None and is_retried_for_free(policy, subject.outcome)
    retries = Retries(
        total_retried_count=before.total_retried_count + 1,
        accountable_retried_count=before.accountable_retried_count + (not is_free),
    )
    return subject.but(
        state=State.CREATION_PENDING,
        transition_time=attempt.start_time,
        retry_policy_status=retries,
        attempt_status=attempt.but(id=retries.total_retried_count),
    )


def _delayed(subject: Subject, seconds: int | None) -> Subject:
    return subject.but(retry_policy_status=subject.retry_policy_status.but(retry_delay_sec=seconds))
