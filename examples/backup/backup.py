"""Runs a Job for each Backup, and stops it if it takes too long."""

from datetime import timedelta
from typing import Any

from orchestrator.sdk import Context, Controller, Done, Kind, Model, Next, Object, Outcome, Resource, Wait, is_true


class Spec(Model):
    template: dict[str, Any]
    timeout_seconds: int = 3600


class Status(Model):
    result: str | None = None


BACKUP = Resource("example.com/v1", "Backup", spec=Spec, status=Status)
JOB = Kind("batch/v1", "Job", "jobs")
controller = Controller("backup")


@controller.reconciler(BACKUP, owns=[JOB])
def reconcile(backup: Object[Spec, Status], context: Context) -> Outcome:
    if backup.status.result:
        for job in context.children(JOB):
            context.delete_child(JOB, job)
        return Done()

    job = context.ensure_child(JOB, "dump", {"spec": {"template": backup.spec.template}})
    deadline = backup.created_at + timedelta(seconds=backup.spec.timeout_seconds)
    if is_true(job, "Complete"):
        backup.status.result = "Succeeded"
    elif is_true(job, "Failed") or context.now() >= deadline:
        backup.status.result = "Failed"
    else:
        backup.set_condition("Ready", False, "Running")
        return Wait(until=deadline)

    backup.set_condition("Ready", backup.status.result == "Succeeded", backup.status.result)
    context.event(backup.status.result, f"Job {job['metadata']['name']} is over")
    # The Job goes in the next pass, once the result is saved. Otherwise a crash now would run it again.
    return Next()
