"""The state machine that frameworks and tasks share. `attempts.py` and `tasks.py` fill in where the two differ.

Each attempt has one child in the cluster: a ConfigMap for a framework, and a pod for a task.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Generic, NamedTuple

from orchestrator.api.framework.spec import RetryPolicy
from orchestrator.api.framework.status import Attempt, Completion, State
from orchestrator.controllers.framework.decisions.lifecycle import (
    Child,
    Subject,
    after,
    is_still_retried,
    moved,
    retried,
    retry_due,
)
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.kube.objects.meta import is_deleting


class Move(NamedTuple, Generic[Subject]):
    status: Subject
    wake_at: datetime | None = None


@dataclass(slots=True)
class StateMachine(ABC, Generic[Subject, Child]):
    """One pure transition for each state."""

    # The outcomes of an attempt whose child never appeared, and of one whose child somebody else deleted.
    never_seen: ClassVar[Completion]
    deleted: ClassVar[Completion]

    scope: Scope

    def step(self, status: Subject) -> Move[Subject]:
        return _TRANSITIONS[status.state](self, status)

    def end(self, status: Subject, outcome: Completion) -> Move[Subject]:
        return self.deleting(self.with_outcome(status, outcome))

    def _creation_requested(self, status: Subject) -> Move[Subject]:
        """Only FrameworkController stores this state. We count the answer to a create as having seen the child."""
        now = self.scope.now
        if self.recorded_child(status):
            return self._created(moved(status, State.PREPARING, now))
        if stop := self.requested_stop():
            return self.end(status, stop)
        deadline = after(status.transition_time, self.scope.config.object_local_cache_creation_timeout_sec)
        return Move(status, deadline) if now < deadline else self.end(status, self.never_seen)

    def _created(self, status: Subject) -> Move[Subject]:
        child = self.recorded_child(status)
        if child is None or is_deleting(child):
            return self.end(status, self.deleted)
        if stop := self.requested_stop():
            return self.end(status, stop)
        return self.active(status, child)

    def _attempt_completed(self, status: Subject) -> Move[Subject]:
        due, policy = retry_due(status), self.retry_policy(status)
        if policy is None or due is None or not is_still_retried(status, policy):
            return Move(self.conclude(status))
        if self.holds_retries():
            return Move(status)
        # A stop skips the wait, and ends the next attempt instead.
        if self.scope.now < due and not self.requested_stop():
            return Move(status, due)
        return Move(retried(status, policy, self.next_attempt(status)))

    @abstractmethod
    def creation_pending(self, status: Subject) -> Move[Subject]:
        """The transition while the child has yet to be created."""

    @abstractmethod
    def active(self, status: Subject, child: Child) -> Move[Subject]:
        """The transition while the recorded child exists and nobody is deleting it."""

    @abstractmethod
    def deleting(self, status: Subject) -> Move[Subject]:
        """The transition from the attempt's outcome until its child is gone."""

    @abstractmethod
    def recorded_child(self, status: Subject) -> Child | None:
        """The child that the status names by UID, if it exists."""

    @abstractmethod
    def with_outcome(self, status: Subject, outcome: Completion) -> Subject: ...

    @abstractmethod
    def retry_policy(self, status: Subject) -> RetryPolicy | None:
        """None if there must be no further attempt."""

    @abstractmethod
    def conclude(self, status: Subject) -> Subject:
        """Completes the subject, or stores the delay of its retry."""

    @abstractmethod
    def next_attempt(self, status: Subject) -> Attempt: ...

    def requested_stop(self) -> Completion | None:
        """The outcome to end with, if the user has asked for that."""
        return None

    def holds_retries(self) -> bool:
        return False


_TRANSITIONS: dict[State, Callable[[StateMachine[Any, Any], Any], Move[Any]]] = {
    State.CREATION_PENDING: lambda machine, status: machine.creation_pending(status),
    State.CREATION_REQUESTED: StateMachine._creation_requested,
    State.PREPARING: StateMachine._created,
    State.RUNNING: StateMachine._created,
    State.DELETION_PENDING: lambda machine, status: machine.deleting(status),
    State.DELETION_REQUESTED: lambda machine, status: machine.deleting(status),
    State.DELETING: lambda machine, status: machine.deleting(status),
    State.ATTEMPT_COMPLETED: StateMachine._attempt_completed,
    State.COMPLETED: lambda _, status: Move(status),
}
