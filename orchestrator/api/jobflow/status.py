"""A JobFlow's status. Volcano's CRD prunes any field of ours, so all that we store goes into its fields."""

from enum import StrEnum
from typing import Any

from pydantic import AwareDatetime

from orchestrator.api.model import Manifest


class FlowPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEED = "Succeed"
    FAILED = "Failed"
    TERMINATING = "Terminating"


COMPLETED = "Completed"
FAILURES = ("Failed", "Terminated")
FINAL = (COMPLETED, *FAILURES)

# States of a step that has no Job. They are ours; the others are Volcano's phases.
MISSING = "Missing"
RETRYING = "Retrying"
RERUNNING = "Rerunning"
NEW_RUN = (RETRYING, RERUNNING)


class Period(Manifest):
    state: str = ""
    start_timestamp: AwareDatetime | None = None
    end_timestamp: AwareDatetime | None = None


class Entry(Manifest):
    name: str
    state: str = ""
    start_timestamp: AwareDatetime | None = None
    end_timestamp: AwareDatetime | None = None
    restart_count: int = 0
    running_histories: list[Period] = []

    @property
    def run(self) -> int:
        """How many of the step's Jobs have been given up for a new one."""
        return sum(period.state in NEW_RUN for period in self.running_histories)


class Condition(Manifest):
    phase: str | None = None
    create_time: AwareDatetime | None = None
    running_duration: str | None = None
    task_status_count: dict[str, Any] | None = None


class FlowState(Manifest):
    phase: FlowPhase | None = None


class FlowStatus(Manifest):
    state: FlowState = FlowState()
    pending_jobs: list[str] | None = None
    running_jobs: list[str] | None = None
    completed_jobs: list[str] | None = None
    failed_jobs: list[str] | None = None
    terminated_jobs: list[str] | None = None
    un_know_jobs: list[str] | None = None
    job_status_list: list[Entry] = []
    conditions: dict[str, Condition] = {}

    @property
    def is_final(self) -> bool:
        return self.state.phase in (FlowPhase.SUCCEED, FlowPhase.FAILED)
