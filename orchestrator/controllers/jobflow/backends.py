"""What runs a step: Volcano where it is installed, and otherwise a Framework."""

from orchestrator.controllers.jobflow.as_framework.backend import FrameworkBackend
from orchestrator.controllers.jobflow.decisions.job import Backend, Report
from orchestrator.controllers.jobflow.kinds import VOLCANO_JOB
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import JsonObject, Named, Unstructured
from orchestrator.sdk import Cluster


class VolcanoBackend(Backend):
    kind = VOLCANO_JOB

    def object_name(self, job_name: str) -> str:
        return job_name

    def build(self, job_name: str, metadata: JsonObject, spec: JsonObject) -> JsonObject:
        return VOLCANO_JOB.new(metadata, spec=spec)

    def report(self, obj: Unstructured) -> Report:
        status = obj.get("status") or {}
        return Report(
            name=name_of(obj),
            phase=status.get("state", {}).get("phase", ""),
            retryCount=status.get("retryCount", 0),
            runningDuration=status.get("runningDuration"),
            taskStatusCount=status.get("taskStatusCount"),
            needsTending=False,
            selfDestructs="ttlSecondsAfterFinished" in obj.get("spec", {}),
            ttl=None,
            cause=status.get("state", {}).get("message", ""),
        )

    def tend(self, cluster: Cluster, obj: Named) -> None:
        """Volcano does all that its Jobs need."""


# Both are always read, so that a flow carries on if Volcano is installed while it runs.
VOLCANO, FRAMEWORKS = BACKENDS = list[Backend]((VolcanoBackend(), FrameworkBackend()))


def for_new_jobs(cluster: Cluster) -> Backend:
    return VOLCANO if cluster.serves(VOLCANO_JOB) else FRAMEWORKS
