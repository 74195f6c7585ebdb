"""The JobTemplate controller: lists the Jobs that were made from each template."""

from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.kinds import JOB_TEMPLATE
from orchestrator.controllers.jobflow.watches import BY_TEMPLATE
from orchestrator.kube.objects.meta import full_name_of, namespace_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Context, Done, Outcome

_FIELD = "jobDependsOnList"


def reconcile(template: Unstructured, context: Context) -> Outcome:
    cluster = context.cluster
    names = sorted(
        job["report"]["name"]
        for backend in BACKENDS
        for job in cluster.find(backend.cached, BY_TEMPLATE, full_name_of(template), namespace_of(template))
    )
    if names != ((template.get("status") or {}).get(_FIELD) or []):
        cluster.replace_status(JOB_TEMPLATE, template, {_FIELD: names})
    return Done()
