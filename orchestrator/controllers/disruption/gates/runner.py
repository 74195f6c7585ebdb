"""Asks gates, and keeps their states. Whatever is not a pass in time is a failure."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NoReturn

from orchestrator.api.disruption.gate import ApprovalCheck, GateResult, GateSpec, GateState, failed
from orchestrator.api.durations import format_duration
from orchestrator.controllers.disruption.endpoints import CallFailed
from orchestrator.controllers.disruption.errors import GateFailed
from orchestrator.controllers.disruption.gates import approval, http, job, prometheus
from orchestrator.controllers.disruption.gates.question import Answer, Question, Subject, Verdict
from orchestrator.controllers.disruption.gates.record import GATE, digest_of, spec_of
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.sdk import Cluster

_ASKED_AGAIN = ("http", "prometheus")


def failure_of(entry: GateResult) -> GateFailed:
    return GateFailed(f"{entry.title} failed: {entry.message}")


class GateRunner:
    """Each method raises GateFailed, and leaves it to the caller to store the states."""

    def __init__(self, cluster: Cluster, subject: Subject) -> None:
        self._cluster = cluster
        self._subject = subject

    def run(self, entries: Sequence[GateResult]) -> NotYet | None:
        """One after another, so that a person is asked only once the checks before have passed."""
        for entry in failed(entries):
            raise failure_of(entry)
        for entry in entries:
            if not entry.has_passed and (waiting := self._advance(entry, self._spec(entry))):
                return waiting
        return None

    def confirm(self, entries: Sequence[GateResult], passed_before: datetime) -> NotYet | None:
        """What was true an hour ago, before a long wait for something else, may not be now."""
        for entry in entries:
            is_stale = entry.kind in _ASKED_AGAIN and entry.finished_at and entry.finished_at < passed_before
            if is_stale and (spec := self._spec(entry)).is_watched and (waiting := self._advance(entry, spec)):
                return waiting
        return None

    def check_intact(self, entries: Sequence[GateResult]) -> None:
        """Asks nothing. Fails a gate that has been deleted or edited."""
        for entry in entries:
            self._spec(entry)

    def watch(self, entries: Sequence[GateResult]) -> NotYet | None:
        """For a soak. A no fails at once, and so does an error that has lasted for the gate's timeout."""
        for entry in failed(entries):
            raise failure_of(entry)
        waiting = None
        for entry in entries:
            spec, now = self._spec(entry), self._cluster.now()
            entry.state, entry.started_at = GateState.RUNNING, entry.started_at or now
            if not spec.is_watched:
                self._fail(entry, "it was changed, and can no longer be watched")
            answer = self._ask(entry, spec)
            if answer.verdict is Verdict.PASS:
                entry.message, entry.deadline = None, None
            elif answer.verdict is Verdict.ERROR:
                waiting = self._wait(entry, spec.timeout, answer, now)
            else:
                self._fail(entry, answer.message)
        return waiting

    def _advance(self, entry: GateResult, spec: GateSpec) -> NotYet | None:
        # Taken first: only a gate that has not passed when asked *after* its deadline has timed out.
        now = self._cluster.now()
        if entry.state == GateState.PENDING:
            entry.state, entry.started_at = GateState.RUNNING, now
        answer = self._ask(entry, spec)
        if answer.verdict is Verdict.FAIL:
            self._fail(entry, answer.message)
        if answer.verdict is not Verdict.PASS:
            return self._wait(entry, spec.timeout, answer, now)
        entry.finished_at = entry.finished_at if entry.has_passed else self._cluster.now()
        entry.state, entry.message, entry.deadline = GateState.PASSED, answer.message, None
        return None

    def _wait(self, entry: GateResult, timeout: timedelta, answer: Answer, now: datetime) -> NotYet:
        entry.state, entry.message = GateState.RUNNING, answer.message
        entry.deadline = entry.deadline or now + timeout
        if now > entry.deadline:
            self._fail(entry, f"not passed within {format_duration(timeout)}: {answer.message}")
        return NotYet(f"{entry.title}: {answer.message}", entry.deadline)

    def _spec(self, entry: GateResult) -> GateSpec:
        obj = self._cluster.live(GATE, entry.name)
        try:
            spec = spec_of(obj) if obj else None
        except GateFailed as error:
            self._fail(entry, str(error))
        if spec is None or spec.kind != entry.kind:
            self._fail(entry, f"it is no longer of the kind {entry.kind}" if spec else "it was deleted")
        if entry.digest not in (None, digest_of(spec)):
            self._fail(entry, "it was edited after the work had begun")
        entry.digest = digest_of(spec)
        return spec

    def _ask(self, entry: GateResult, spec: GateSpec) -> Answer:
        question = Question(self._cluster, self._subject, entry)
        self._cluster.ensure_held()
        try:
            if spec.http:
                return http.ask(question, spec.http)
            if spec.prometheus:
                return prometheus.ask(question, spec.prometheus)
        except CallFailed as error:
            return Answer(Verdict.ERROR, str(error))
        return job.ask(question, spec.job) if spec.job else approval.ask(question, spec.approval or ApprovalCheck())

    def _fail(self, entry: GateResult, message: str) -> NoReturn:
        entry.state, entry.message = GateState.FAILED, message
        entry.finished_at, entry.deadline = self._cluster.now(), None
        raise failure_of(entry)
