"""The back end that runs a step as a Framework."""

from orchestrator.api.durations import format_duration
from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework.status import CONFIG_MAP_DELETED_CODE
from orchestrator.api.jobflow.status import FAILURES
from orchestrator.controllers.jobflow.as_framework import plugins
from orchestrator.controllers.jobflow.as_framework.job_status import JobStatus
from orchestrator.controllers.jobflow.as_framework.job_summary import ANNOTATION, JobSummary, alphanumeric_name
from orchestrator.controllers.jobflow.as_framework.translate import framework_for
from orchestrator.controllers.jobflow.decisions.job import Backend, Report
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import VOLUME_CLAIM
from orchestrator.kube.objects.meta import annotations_of, created_at, is_deleting, name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import JsonObject, Named, Patch, Unstructured
from orchestrator.sdk import Cluster

# Says why a Framework was never started.
_FAULT = "orchestrator.dev/fault"


class FrameworkBackend(Backend):
    kind = FRAMEWORK

    def object_name(self, job_name: str) -> str:
        return alphanumeric_name(job_name)

    def build(self, job_name: str, metadata: JsonObject, spec: JsonObject) -> JsonObject:
        return framework_for(job_name, metadata, spec)

    def report(self, obj: Unstructured) -> Report:
        report = Report(
            name=name_of(obj),
            phase="",
            retryCount=0,
            runningDuration=None,
            taskStatusCount=None,
            needsTending=False,
            selfDestructs=False,
            ttl=None,
            cause="",
        )
        try:
            summary = _summary_of(obj)
            report.update({"name": summary.name, "ttl": summary.ttl, "needsTending": _execution_type(obj) == "Create"})
            status, options = frameworks.status_of(obj), frameworks.options_of(obj)
        except InvalidInput:
            return report
        if fault := annotations_of(obj).get(_FAULT):
            return report | {"phase": "Failed", "cause": fault}
        if status is None:
            return report | {"phase": "Pending"}
        job_status = JobStatus(summary, options, status)
        report.update(
            {"phase": job_status.phase, "retryCount": job_status.retry_count, "taskStatusCount": job_status.task_counts}
        )
        if is_deleting(obj) and status.outcome and status.outcome.code == CONFIG_MAP_DELETED_CODE:
            report["phase"] = "Terminating"  # it did not fail, and will be made again like any deleted Job
        if report["phase"] in FAILURES:
            report["cause"] = f"{job_status.cause}; see `orchestrator describe framework {name_of(obj)}`"
        if job_status.must_stop and _execution_type(obj) != "Stop":
            report["needsTending"] = True
        if status.completion_time:
            report["runningDuration"] = format_duration(max(status.completion_time, created_at(obj)) - created_at(obj))
        return report

    def tend(self, cluster: Cluster, obj: Named) -> None:
        framework = cluster.live(FRAMEWORK, name_of(obj), namespace_of(obj))
        if framework is None or uid_of(framework) != uid_of(obj) or not self.report(framework)["needsTending"]:
            return
        before = _execution_type(framework)
        change: Patch = {"spec": {"executionType": "Stop"}}
        if before == "Create":
            fault = _create_dependents(cluster, framework)
            change |= {"metadata": {"annotations": {_FAULT: fault}}} if fault else {"spec": {"executionType": "Start"}}
        cluster.edit(FRAMEWORK, framework, lambda current: change if _execution_type(current) == before else None)


def _create_dependents(cluster: Cluster, framework: Unstructured) -> str | None:
    """Returns the cause if one of them can never be created."""
    for kind, dependent in plugins.dependents(framework, _summary_of(framework)):
        try:
            cluster.create(kind, dependent)
        except Conflict:
            if cluster.live_child(kind, dependent["metadata"]["name"], framework) is None:
                raise
        except KubeError as error:
            if error.status not in (400, 422):
                raise
            return f"{'volumes' if kind is VOLUME_CLAIM else 'plugins'}: {error.answer}"
    return None


def _summary_of(framework: Unstructured) -> JobSummary:
    return JobSummary.parse_json(annotations_of(framework).get(ANNOTATION, ""))


def _execution_type(framework: Unstructured) -> object:
    return framework.get("spec", {}).get("executionType")
