"""The JobTemplate controller: lists the Jobs that were made from each template."""

from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.job import Job
from orchestrator.controllers.jobflow.kinds import JOB_TEMPLATE
from orchestrator.controllers.jobflow.watches import BY_TEMPLATE
from orchestrator.engine.ledger import Turn
from orchestrator.engine.outcomes import Done, Outcome
from orchestrator.kube.cluster import Cluster
from orchestrator.kube.objects import Object, full_name_of, namespace_of

_FIELD = "jobDependsOnList"


def reconcile(_: Turn, cluster: Cluster, template: Object) -> Outcome:
    names = sorted(
        Job.of(backend, obj).name
        for backend in BACKENDS
        for obj in cluster.find(backend.kind, BY_TEMPLATE, full_name_of(template), namespace_of(template))
    )
    if names != (template.get("status", {}).get(_FIELD) or []):
        cluster.replace_status(JOB_TEMPLATE, template, {_FIELD: names})
    return Done()
