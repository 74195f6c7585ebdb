"""A pass over one JobFlow."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from orchestrator.api.jobflow.spec import RERUN
from orchestrator.api.jobflow.status import FINAL, MISSING, NEW_RUN, FlowPhase, FlowStatus
from orchestrator.api.moments import earliest
from orchestrator.controllers.jobflow import events, recent, tombstones
from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.decisions import progress
from orchestrator.controllers.jobflow.decisions.entries import describes
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.controllers.jobflow.decisions.job import Job
from orchestrator.controllers.jobflow.kinds import JOB_FLOW
from orchestrator.controllers.jobflow.launch import Launch, overlong_pod_name_in
from orchestrator.controllers.jobflow.watches import TEMPLATES, FlowVersion
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.deletion import FOREGROUND
from orchestrator.kube.objects.indexes import OWNER
from orchestrator.kube.objects.meta import is_controlled_by, is_deleting, name_of, namespace_of, uid_of
from orchestrator.sdk import Cluster, Context, Done, Next, Outcome, Poll, Store, Wait

# A status costs as much to write as its flow is long, so a long flow's is written less often.
SMALL_FLOW = 20
STATUS_LAG_PER_STEP = timedelta(milliseconds=10)
_NEEDS_NO_JOB = (*FINAL, *NEW_RUN, MISSING)


def reconcile(current: FlowVersion, context: Context) -> Outcome:
    cluster = context.cluster
    if is_deleting(current):
        return Done()
    parsed, live = recent.find(current), current.get("live")
    if parsed is None and live is None and (copy := cluster.last_whole(JOB_FLOW, current)):
        parsed = recent.keep(copy)
    is_fresh = parsed is None or live is not None
    if parsed is None:
        obj = live or cluster.live(JOB_FLOW, name_of(current), namespace_of(current))
        if obj is None:
            return Done()
        parsed = recent.keep(obj)
    if parsed.flow.status.state.phase is FlowPhase.TERMINATING:
        return Done()
    return _quick_pass(context, parsed) or _FullPass(context, parsed.flow, is_fresh).run()


def _quick_pass(context: Context, parsed: recent.Parsed) -> Outcome | None:
    """Starts what is ready, and leaves the status to the full pass that is soon due."""
    flow, cluster, store = parsed.flow, context.cluster, context.store
    if len(flow.steps) <= SMALL_FLOW or flow.status.is_final or flow.is_asked_to_rerun or context.previous_pass_failed:
        return None
    left: Any = store.redis.pttl(_pace_key(flow))
    if left <= 0 or (ready := parsed.active_steps.advance(partial(_cached_jobs, cluster, flow))) is None:
        return None
    if tombstones.of(flow.obj, store, [flow.job_of(step.name) for step in ready]):
        return None
    launch = Launch(cluster, store, flow, ready, context.now())
    if launch.faults:
        return None
    launch.create({})
    return Wait(earliest(launch.wake_at, context.now() + timedelta(milliseconds=left + 1)))


def _cached_jobs(cluster: Cluster, flow: Flow, names: set[str]) -> dict[str, Job]:
    jobs = (
        Job(backend, obj)
        for backend in BACKENDS
        for obj in cluster.get_many(backend.cached, list(map(backend.object_name, names)), namespace_of(flow.obj))
        if is_controlled_by(obj, uid_of(flow.obj))
    )
    return {job.name: job for job in jobs}


def _pace_key(flow: Flow) -> str:
    """This key expires when the flow's next full pass is due."""
    return Store.key("jobflow", "paced", uid_of(flow.obj))


class _FullPass:
    def __init__(self, context: Context, flow: Flow, is_fresh: bool) -> None:
        self._store = context.store
        self._cluster, self._flow = context.cluster, flow
        # The flow was read or written in this pass, so it may be acted on.
        self._is_fresh = is_fresh
        self._now: datetime = context.now().replace(microsecond=0)
        self._patience = context.store.tombstones.patience(context.watched)

    def run(self) -> Outcome:
        cluster = self._cluster
        if self._flow.is_asked_to_rerun:
            self._rerun()
        if not self._flow.entries and not self._flow.status.is_final:
            flow = self._flow
            templates = cluster.get_many(TEMPLATES, [step.name for step in flow.spec.flows], namespace_of(flow.obj))
            self._flow = replace(flow, fault=flow.fault or overlong_pod_name_in(flow, templates))
        jobs = self._jobs()
        plan = progress.plan(self._flow, jobs, self._now, self._patience)
        if not plan.status.is_final and (fault := self._flow.fault or self._flow.retries_fault):
            effect = "nothing starts until this is mended" if self._flow.fault else "no step is retried"
            cluster.announce(JOB_FLOW, self._flow.obj, "InvalidFlow", f"{effect}: {fault}", warning=True)
        launch = Launch(cluster, self._store, self._flow, plan.start, self._now)
        if launch.faults:
            self._fail(launch.faults, plan.status)
            return Next()

        self._save(plan.status, {name: job.report["cause"] for name, job in jobs.items()})
        if len(self._flow.steps) > SMALL_FLOW:
            self._store.redis.set(_pace_key(self._flow), "", px=STATUS_LAG_PER_STEP * len(self._flow.steps))
        if (plan.start or plan.delete) and not (self._is_fresh or cluster.is_current(JOB_FLOW, self._flow.obj)):
            return Poll()
        requests: list[Callable[[], object]] = [
            *(partial(self._tend, job) for job in plan.tend),
            *(partial(cluster.delete, job.backend.kind, job.obj, **self._how_to_delete(job)) for job in plan.delete),
        ]
        error = attempt_all(requests[: limits.PARALLEL_WRITES])
        # Tending can fail a step, and nothing else need then change.
        for job in plan.tend:
            cluster.wake_when_cached(job.backend.kind)
        launch.create({name: entry.run for name, entry in self._flow.entries.items()})
        if error:
            raise error
        wake_at = self._now if len(requests) > limits.PARALLEL_WRITES else earliest(plan.wake_at, launch.wake_at)
        return Wait(wake_at) if wake_at else Done()

    def _tend(self, job: Job) -> None:
        try:
            job.backend.tend(self._cluster, job.obj)
        except KubeError as error:
            message = f"Job {job.name} cannot go on yet: {error.cause}"
            self._cluster.announce(JOB_FLOW, self._flow.obj, "CreateFailed", message, warning=True)
            raise

    def _how_to_delete(self, job: Job) -> dict[str, str]:
        """In the foreground before a new run, so that the names of its pods and its Service are free."""
        entry = self._flow.entries.get(job.name)
        return FOREGROUND if entry and entry.state in NEW_RUN else {}

    def _rerun(self) -> None:
        """The annotation is removed before anything is started, so a crash in between cannot make it count twice."""
        flow = self._flow
        if flow.status.state.phase is FlowPhase.FAILED:
            if flow.fault:
                self._cluster.announce(JOB_FLOW, flow.obj, "InvalidFlow", flow.fault, warning=True)
            else:
                self._save(progress.rerun(flow, self._now))
        answered = self._cluster.merge(JOB_FLOW, self._flow.obj, {"metadata": {"annotations": {RERUN: None}}})
        self._flow = recent.keep(answered).flow

    def _jobs(self) -> dict[str, Job]:
        flow = self._flow
        uid, namespace = uid_of(flow.obj), namespace_of(flow.obj)
        jobs = {
            job.name: job
            for backend in BACKENDS
            for obj in self._cluster.find(backend.cached, OWNER, uid, namespace)
            if (job := Job(backend, obj))
        }
        # Read second: the watcher writes a tombstone before it takes the Job out of the cache.
        gone = tombstones.of(flow.obj, self._store)
        expected = {name for name, entry in flow.entries.items() if entry.state not in _NEEDS_NO_JOB}
        expected |= {
            name for name, job in gone.items() if job.awaits_tombstone and describes(flow.entries.get(name), job)
        }
        for name in expected - jobs.keys():
            for backend in BACKENDS:
                if obj := self._cluster.live_child(backend.kind, backend.object_name(name), flow.obj):
                    jobs[name] = Job(backend, backend.trim(obj))
        return gone | jobs

    def _fail(self, faults: dict[str, str], status: FlowStatus) -> None:
        for step, fault in faults.items():
            self._cluster.announce(JOB_FLOW, self._flow.obj, "StepInvalid", f"step {step}: {fault}", warning=True)
        self._save(progress.failed(status, [self._flow.job_of(step) for step in faults], self._now))

    def _save(self, status: FlowStatus, causes: Mapping[str, str] | None = None) -> None:
        flow = self._flow
        if status == flow.status:
            return
        stored = self._cluster.set_status(JOB_FLOW, flow.obj, status.document())
        self._flow, self._is_fresh = recent.keep(stored).flow, True
        self._cluster.count(events.increments(flow, status))
        for notice in events.notices(flow, status, causes or {}):
            self._cluster.announce(JOB_FLOW, flow.obj, *notice)
