"""A gate that runs a Job, once.

The Job is created suspended, and let go only when its UID has been stored. So one that is missing has either never
run, or is known to have been deleted, and one that a stalled worker creates late never starts.
"""

from collections.abc import Iterable
from contextlib import suppress

import orjson
from pydantic.alias_generators import to_snake

from orchestrator.api.disruption.gate import GateResult, GateState, JobCheck
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.gates.question import Answer, Question, Verdict
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT, SAFE_TO_EVICT
from orchestrator.controllers.disruption.pods import jobs
from orchestrator.kube import own_namespace
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import JOB
from orchestrator.kube.objects.meta import condition_says, is_true, uid_of
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.kube.objects.workload_shapes import Job
from orchestrator.sdk import Cluster


def ask(question: Question, check: JobCheck) -> Answer:
    cluster, entry = question.cluster, question.entry
    name = entry.job or f"{check.namespace or settings().namespace}/{question.key}"
    try:
        job = jobs.read(cluster, name)
        if not entry.job_uid:
            job = job or cluster.create(JOB, _manifest(question, check, name))
    except KubeError as error:
        if error.status not in (400, 403, 404, 422):
            raise
        if absence := own_namespace.absence_behind(error, cluster.api, settings().namespace):
            return Answer(Verdict.FAIL, absence)
        verdict = Verdict.FAIL if error.status in (400, 422) else Verdict.ERROR
        return Answer(verdict, f"its Job cannot be made: {error.quoted}")
    if job and not entry.job_uid:
        if not job["spec"].get("suspend"):
            return Answer(Verdict.FAIL, f"Job {name} was started by something else")
        entry.job, entry.job_uid = name, uid_of(job)
        question.subject.save()
    if job is None or uid_of(job) != entry.job_uid:
        return Answer(Verdict.FAIL, f"Job {name} was deleted before its result was seen")
    if jobs.has_ended(job):
        return _result(cluster, entry, job)
    jobs.set_suspended(cluster, job, False)
    return Answer(Verdict.NO, f"Job {name} {jobs.obstacle(cluster, job) or 'has not finished'}")


def _result(cluster: Cluster, entry: GateResult, job: Job) -> Answer:
    entry.log = jobs.last_lines(cluster, job)
    if is_true(job, "Complete"):
        return Answer(Verdict.PASS, f"Job {entry.job} succeeded")
    last = (entry.log or "").strip().rpartition("\n")[2] or condition_says(job, "Failed")
    return Answer(Verdict.FAIL, f"Job {entry.job} failed: {last:.200}")


def stop(cluster: Cluster, entries: Iterable[GateResult] | None) -> None:
    """Deletes the Jobs that nothing waits for any more. A finished one stays, with its log, until its record goes."""
    for entry in entries or []:
        if entry.job and entry.state != GateState.PASSED:
            # What is left is removed with the record, and must not hold up a rollback.
            with suppress(KubeError):
                job = jobs.read(cluster, entry.job)
                if job and not jobs.has_ended(job):
                    entry.log = jobs.last_lines(cluster, job)
                    jobs.remove(cluster, entry.job)


def _manifest(question: Question, check: JobCheck, name: str) -> JsonObject:
    subject, template = question.subject, check.template
    variables = [
        {"name": f"GATE_{to_snake(fact).upper()}", "value": _as_text(value)} for fact, value in question.facts().items()
    ]
    pod = {"restartPolicy": "Never", **template["spec"]}
    for field in {"initContainers", "containers"} & pod.keys():
        pod[field] = [{**each, "env": [*variables, *(each.get("env") or [])]} for each in pod[field] or []]
    metadata = template.get("metadata") or {}
    # Evicting it would fail the gate.
    annotations = {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "false", **(metadata.get("annotations") or {})}
    template = {"metadata": {**metadata, "annotations": annotations}, "spec": pod}
    spec = {
        "backoffLimit": 0,
        **(check.model_extra or {}),
        "template": jobs.pinned(template, question.entry.node) if question.entry.node else template,
        "suspend": True,
        "ttlSecondsAfterFinished": None,
    }
    return jobs.manifest(name, "gate", subject.key, subject.kind, subject.record, spec)


def _as_text(value: str | list[str] | dict[str, str]) -> str:
    text = orjson.dumps(value).decode() if isinstance(value, dict) else value
    # A kubelet would expand $(NAME) in a value.
    return (" ".join(text) if isinstance(text, list) else text).replace("$", "$$")
