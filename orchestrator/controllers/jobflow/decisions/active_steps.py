"""Moving a large flow on between two writes of its status, at a cost that does not grow with the flow."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from orchestrator.api.jobflow.spec import Step
from orchestrator.api.jobflow.status import COMPLETED, FAILURES
from orchestrator.controllers.jobflow.decisions.entries import describes
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.controllers.jobflow.decisions.job import Job


class ActiveSteps:
    """The steps of one version of a flow whose targets have completed, and that have not themselves."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        done = {name for name, entry in flow.entries.items() if entry.state == COMPLETED}
        self._awaited = {
            name: {flow.job_of(target) for target in step.targets} - done
            for name, step in flow.steps.items()
            if name not in done
        }
        self._dependents = defaultdict(list)
        for name, targets in self._awaited.items():
            for target in targets:
                self._dependents[target].append(name)
        self._active = {name for name, targets in self._awaited.items() if not targets}

    def advance(self, read_jobs: Callable[[set[str]], Mapping[str, Job]]) -> list[Step] | None:
        """The steps that have no Job yet. None if anything else has happened, which only a full pass may judge."""
        ready, unseen = [], set(self._active)
        while unseen:
            jobs, looked_at, unseen = read_jobs(unseen), unseen, set()
            for name in sorted(looked_at):
                job, entry = jobs.get(name), self._flow.entries.get(name)
                if job is None and entry is None:
                    ready.append(self._flow.steps[name])
                elif job is None or not describes(entry, job) or job.phase in FAILURES or job.report["needsTending"]:
                    return None
                elif job.phase == COMPLETED:
                    if job.report["selfDestructs"]:
                        return None
                    unseen |= self._complete(name)
        return ready if self._active else None

    def _complete(self, name: str) -> set[str]:
        for dependent in self._dependents[name]:
            self._awaited[dependent].discard(name)
        released = {dependent for dependent in self._dependents[name] if not self._awaited[dependent]}
        self._active |= released
        self._active.discard(name)
        return released
