"""Moving a large flow on between two writes of its status, at a cost that does not grow with the flow."""

from collections import defaultdict

from orchestrator.api.jobflow.spec import Step
from orchestrator.api.jobflow.status import COMPLETED, FAILURES
from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.decisions.entries import is_about
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.controllers.jobflow.decisions.job import Job
from orchestrator.kube.objects.meta import is_controlled_by, namespace_of, uid_of
from orchestrator.runtime.cluster import Cluster


class Frontier:
    """The steps of one version of a flow whose targets have completed, and that have not themselves."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        done = {name for name, entry in flow.entries.items() if entry.state == COMPLETED}
        self._awaited = {
            name: {flow.job_of(target) for target in step.targets} - done
            for name, step in flow.steps.items()
            if name not in done
        }
        self._dependants = defaultdict(list)
        for name, targets in self._awaited.items():
            for target in targets:
                self._dependants[target].append(name)
        self._open = {name for name, targets in self._awaited.items() if not targets}

    def advance(self, cluster: Cluster) -> list[Step] | None:
        """The steps that have no Job yet. None if anything else has happened, which only a full pass may judge."""
        ready, unseen = [], set(self._open)
        while unseen:
            jobs, looked_at, unseen = self._jobs(cluster, unseen), unseen, set()
            for name in sorted(looked_at):
                job, entry = jobs.get(name), self._flow.entries.get(name)
                if job is None and entry is None:
                    ready.append(self._flow.steps[name])
                elif job is None or not is_about(entry, job) or job.phase in FAILURES or job.report["needsTending"]:
                    return None
                elif job.phase == COMPLETED:
                    if job.report["selfDestructs"]:
                        return None
                    unseen |= self._complete(name)
        return ready if self._open else None

    def _complete(self, name: str) -> set[str]:
        for dependant in self._dependants[name]:
            self._awaited[dependant].discard(name)
        released = {dependant for dependant in self._dependants[name] if not self._awaited[dependant]}
        self._open |= released
        self._open.discard(name)
        return released

    def _jobs(self, cluster: Cluster, names: set[str]) -> dict[str, Job]:
        flow = self._flow.obj
        jobs = (
            Job.of(backend, obj)
            for backend in BACKENDS
            for obj in cluster.get_many(backend.kind, list(map(backend.object_name, names)), namespace_of(flow))
            if is_controlled_by(obj, uid_of(flow))
        )
        return {job.name: job for job in jobs}
