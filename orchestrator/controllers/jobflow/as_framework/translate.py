"""A Volcano Job's spec as a Framework."""

import re
from copy import deepcopy

from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework import options as framework_options
from orchestrator.api.framework.options import FrameworkOptions, Reaction, RoleOptions, StartAfter
from orchestrator.api.framework.spec import FrameworkSpec, TaskSpec
from orchestrator.controllers.jobflow.as_framework import plugins, policies
from orchestrator.controllers.jobflow.as_framework.job_spec import JobSpec, Task
from orchestrator.controllers.jobflow.as_framework.job_summary import (
    ANNOTATION,
    JobSummary,
    TaskSummary,
    alphanumeric_name,
)
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.shapes import JsonObject


def framework_for(job_name: str, metadata: JsonObject, document: JsonObject) -> JsonObject:
    """Raises InvalidInput, naming a field that cannot be mapped faithfully."""
    job = JobSpec.parse(document)
    pods = {task.name: _pod(job_name, metadata["namespace"], job, task) for task in job.tasks}
    options = FrameworkOptions(
        roles={alphanumeric_name(task.name): _options(job_name, job, task, pods) for task in job.tasks}
    )
    reactions = {rule.then for role in options.roles.values() for rule in role.rules}
    if {Reaction.RETRY_TASK, Reaction.RETRY_FRAMEWORK} <= reactions:
        raise InvalidInput("policies: restarting both single pods and the whole job, under one maxRetry, needs Volcano")
    summary = JobSummary(
        name=job_name,
        tasks={
            alphanumeric_name(task.name): TaskSummary(
                name=task.name,
                replicas=task.replicas,
                minimum=task.minimum,
                on_completed=policies.on_completed(job, task),
            )
            for task in job.tasks
        },
        minimum=job.minimum,
        min_success=job.min_success,
        attempts=job.attempts,
        ttl=job.ttl_seconds_after_finished,
        service=plugins.service_options(job),
        claims=plugins.claims_to_make(job_name, job),
    )
    if summary.service and not re.fullmatch("[a-z][-a-z0-9]*", job_name):
        raise InvalidInput(f"plugins: {job_name!r} cannot name a Service; begin with a letter, and use no dot")
    retries = {"maxRetryCount": job.attempts - 1}
    spec = {
        # It is started once its dependents exist. They need its UID, so it has to come first.
        "executionType": "Create" if summary.service or summary.claims else "Start",
        "retryPolicy": retries,
        "taskRoles": [
            {
                "name": role,
                "taskNumber": task.replicas,
                "frameworkAttemptCompletionPolicy": {
                    "minFailedTaskCount": 1,
                    "minSucceededTaskCount": task.replicas if task.on_completed and task.replicas else -1,
                },
                "task": {"retryPolicy": retries, "pod": pods[task.name]},
            }
            for role, task in summary.tasks.items()
        ],
    }
    FrameworkSpec.parse(spec)
    annotations = {
        ANNOTATION: summary.model_dump_json(exclude_none=True),
        framework_options.ANNOTATION: options.model_dump_json(exclude_none=True),
    }
    return FRAMEWORK.new({**metadata, "annotations": metadata["annotations"] | annotations}, spec=spec)


def _pod(job_name: str, namespace: str, job: JobSpec, task: Task) -> JsonObject:
    try:
        TaskSpec.parse({"pod": task.template})
    except InvalidInput as error:
        raise InvalidInput(f"tasks[{job.tasks.index(task)}].template{str(error).removeprefix('pod')}") from None
    metadata, spec = (deepcopy(task.template.get(part) or {}) for part in ("metadata", "spec"))
    labels = {
        **plugins.job_labels(job_name, namespace),
        "volcano.sh/task-spec": task.name,
        "volcano.sh/task-index": plugins.INDEX,
        "volcano.sh/queue-name": job.queue or "default",
    }
    for field in ("labels", "annotations"):
        metadata[field] = (metadata.get(field) or {}) | labels
    # No scheduler of that name runs here, so the pod would wait for ever.
    if (scheduler := spec.pop("schedulerName", None) or job.scheduler_name) not in ("", "volcano"):
        spec["schedulerName"] = scheduler
    if job.priority_class_name and not spec.get("priorityClassName"):
        spec["priorityClassName"] = job.priority_class_name
    if spec.get("hostNetwork") and not spec.get("dnsPolicy"):
        spec["dnsPolicy"] = "ClusterFirstWithHostNet"
    plugins.add_to_pod(spec, job_name, job, task)
    return {"metadata": metadata, "spec": spec}


def _options(job_name: str, job: JobSpec, task: Task, pods: dict[str, JsonObject]) -> RoleOptions:
    containers = pods[task.name]["spec"].get("containers") or [{}]
    return RoleOptions(
        pod_prefix=f"{job_name}-{task.name}",
        rules=policies.rules_for(job, task, str(containers[0].get("name"))),
        wait_if_forbidden=True,
        start_after=_start_after(job, task, pods),
    )


def _start_after(job: JobSpec, task: Task, pods: dict[str, JsonObject]) -> StartAfter | None:
    field, tasks = f"tasks[{job.tasks.index(task)}].dependsOn", {each.name: each for each in job.tasks}
    for name in task.depends_on.name:
        if name not in tasks:
            raise InvalidInput(f"{field}: there is no task {name!r:.70}")
        probes = ("readinessProbe", "startupProbe")
        if any(probe in container for container in pods[name]["spec"].get("containers") or [] for probe in probes):
            raise InvalidInput(f"{field}: waiting for the probes of {name!r} needs Volcano")
    minimums = {alphanumeric_name(name): tasks[name].minimum for name in task.depends_on.name}
    return StartAfter(roles=minimums, any=task.depends_on.iteration == "any") if minimums else None
