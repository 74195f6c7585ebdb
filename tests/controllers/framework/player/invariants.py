"""What must hold between any two versions of a Framework."""

from tests.controllers.framework.player.facts import (
    Json,
    lifecycle_facts,
    task_statuses,
)

STARTING = ("AttemptCreationPending", "AttemptCreationRequested", "AttemptPreparing")
LIFECYCLE = (
    *STARTING,
    "AttemptRunning",
    "AttemptDeletionPending",
    "AttemptDeletionRequested",
    "AttemptDeleting",
    "AttemptCompleted",
    "Completed",
)


class ScenarioError(Exception):
    """The controller did not take the scenario to its end, or broke an invariant."""


def check_progress(what: str, old: Json, new: Json) -> None:
    """A status only moves forward, and an attempt's outcome never changes."""
    before, after = lifecycle_facts(old), lifecycle_facts(new)
    if after["attemptId"] < before["attemptId"]:
        raise ScenarioError(f"{what}: the attempt id went backwards")
    if after["attemptId"] > before["attemptId"]:
        return
    if LIFECYCLE.index(after["state"]) < LIFECYCLE.index(before["state"]):
        raise ScenarioError(f"{what}: went back from {before['state']} to {after['state']}")
    if before["completion"] and before["completion"] != after["completion"]:
        raise ScenarioError(f"{what}: the completion status of an attempt changed")


def check_invariants(old: Json, new: Json) -> None:
    if not old.get("status"):
        return
    if not new.get("status"):
        raise ScenarioError("framework: the status disappeared")
    check_progress("framework", old["status"], new["status"])
    earlier = task_statuses(old)
    for key, task in task_statuses(new).items():
        if key in earlier and earlier[key]["instanceUID"] == task["instanceUID"]:
            check_progress(f"task {key}", earlier[key], task)
