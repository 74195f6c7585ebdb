"""A pass over one JobFlow."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from orchestrator.api.jobflow.spec import RERUN
from orchestrator.api.jobflow.status import FINAL, MISSING, NEW_RUN, FlowPhase, FlowStatus
from orchestrator.controllers.jobflow import events, recent, tombstones
from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.decisions import progress
from orchestrator.controllers.jobflow.decisions.entries import is_about
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.controllers.jobflow.decisions.job import Job
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE
from orchestrator.controllers.jobflow.launch import Launch, overlong_pod_name_in
from orchestrator.controllers.jobflow.watches import STEP
from orchestrator.engine import store
from orchestrator.engine.outcomes import Done, Next, Outcome, Wait, earliest
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.meta import is_deleting, name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime import limits
from orchestrator.runtime.cache import OWNER
from orchestrator.runtime.cluster import FOREGROUND, Cluster
from orchestrator.runtime.tombstones import patience

# A status costs as much to write as its flow is long, so a long flow's is written less often.
SMALL_FLOW = 20
STATUS_LAG_PER_STEP = timedelta(milliseconds=10)
_JOBLESS = (*FINAL, *NEW_RUN, MISSING)


def reconcile(context: ReconcileContext, cluster: Cluster, header: Object) -> Outcome:
    if is_deleting(header):
        return Done()
    parsed = recent.find(header)
    is_fresh = parsed is None or "spec" in header
    if parsed is None:
        obj = header if "spec" in header else cluster.live(JOB_FLOW, name_of(header), namespace_of(header))
        if obj is None:
            return Done()
        parsed = recent.keep(obj)
    if parsed.flow.status.state.phase is FlowPhase.TERMINATING:
        return Done()
    return _hurry(context, cluster, parsed) or _FullPass(context, cluster, parsed.flow, is_fresh).run()


def _hurry(context: ReconcileContext, cluster: Cluster, parsed: recent.Parsed) -> Outcome | None:
    """Starts what is ready, and leaves the status to the full pass that is soon due."""
    flow, redis = parsed.flow, context.work_queue.redis
    if len(flow.steps) <= SMALL_FLOW or flow.status.is_final or flow.is_asked_to_rerun or context.unsure:
        return None
    left: Any = redis.pttl(_pace_key(flow))
    if left <= 0 or (ready := parsed.frontier.advance(cluster)) is None:
        return None
    if tombstones.of(flow.obj, redis, [flow.job_of(step.name) for step in ready]):
        return None
    launch = Launch(cluster, redis, flow, ready, context.now())
    if launch.faults:
        return None
    launch.create({})
    return Next(STEP, earliest(launch.wake_at, context.now() + timedelta(milliseconds=left + 1)))


def _pace_key(flow: Flow) -> str:
    return store.key("jobflow", "paced", uid_of(flow.obj))


class _FullPass:
    def __init__(self, context: ReconcileContext, cluster: Cluster, flow: Flow, is_fresh: bool) -> None:
        self._redis = context.work_queue.redis
        self._cluster, self._flow = cluster, flow
        # The flow was read or written in this pass, so it may be acted on.
        self._is_fresh = is_fresh
        self._now: datetime = context.now().replace(microsecond=0)
        self._patience = patience(context.watched)

    def run(self) -> Outcome:
        cluster = self._cluster
        if self._flow.is_asked_to_rerun:
            self._rerun()
        if not self._flow.entries and not self._flow.status.is_final:
            flow = self._flow
            templates = cluster.get_many(JOB_TEMPLATE, [step.name for step in flow.spec.flows], namespace_of(flow.obj))
            self._flow = replace(flow, fault=flow.fault or overlong_pod_name_in(flow, templates))
        jobs = self._jobs()
        plan = progress.plan(self._flow, jobs, self._now, self._patience)
        if not plan.status.is_final and (slip := self._flow.fault or self._flow.slip):
            effect = "nothing starts until this is mended" if self._flow.fault else "no step is retried"
            cluster.announce(JOB_FLOW, self._flow.obj, "InvalidFlow", f"{effect}: {slip}", warning=True)
        launch = Launch(cluster, self._redis, self._flow, plan.start, self._now)
        if launch.faults:
            self._fail(launch.faults, plan.status)
            return Next(STEP)

        self._store(plan.status, {name: job.report["cause"] for name, job in jobs.items()})
        if len(self._flow.steps) > SMALL_FLOW:
            self._redis.set(_pace_key(self._flow), "", px=STATUS_LAG_PER_STEP * len(self._flow.steps))
        if (plan.start or plan.delete) and not (self._is_fresh or cluster.is_current(JOB_FLOW, self._flow.obj)):
            return Wait()
        chores: list[Callable[[], object]] = [
            *(partial(self._tend, job) for job in plan.tend),
            *(partial(cluster.delete, job.backend.kind, job.obj, **self._how_to_delete(job)) for job in plan.delete),
        ]
        error = attempt_all(chores[: limits.PARALLEL_WRITES])
        launch.create({name: entry.run for name, entry in self._flow.entries.items()})
        if error:
            raise error
        wake_at = self._now if len(chores) > limits.PARALLEL_WRITES else earliest(plan.wake_at, launch.wake_at)
        return Next(STEP, wake_at) if wake_at else Done()

    def _tend(self, job: Job) -> None:
        try:
            job.backend.tend(self._cluster, job.obj)
        except KubeError as error:
            message = f"Job {job.name} cannot go on yet: {error.cause}"
            self._cluster.announce(JOB_FLOW, self._flow.obj, "CreateFailed", message, warning=True)
            raise

    def _how_to_delete(self, job: Job) -> dict[str, str]:
        """Before a new run in the foreground, so that its pods and its Service find their names free."""
        entry = self._flow.entries.get(job.name)
        return FOREGROUND if entry and entry.state in NEW_RUN else {}

    def _rerun(self) -> None:
        """The request goes before anything is started, so a crash in between cannot make it count twice."""
        flow = self._flow
        if flow.status.state.phase is FlowPhase.FAILED:
            if flow.fault:
                self._cluster.announce(JOB_FLOW, flow.obj, "InvalidFlow", flow.fault, warning=True)
            else:
                self._store(progress.rerun(flow, self._now))
        answered = self._cluster.merge(JOB_FLOW, self._flow.obj, {"metadata": {"annotations": {RERUN: None}}})
        self._flow = recent.keep(answered).flow

    def _jobs(self) -> dict[str, Job]:
        flow = self._flow
        uid, namespace = uid_of(flow.obj), namespace_of(flow.obj)
        jobs = {
            job.name: job
            for backend in BACKENDS
            for obj in self._cluster.find(backend.kind, OWNER, uid, namespace)
            if (job := Job.of(backend, obj))
        }
        # Read second: the watcher notes a departure before it takes the Job out of the cache.
        gone = tombstones.of(flow.obj, self._redis)
        expected = {name for name, entry in flow.entries.items() if entry.state not in _JOBLESS}
        expected |= {name for name, job in gone.items() if job.unheard and is_about(flow.entries.get(name), job)}
        for name in expected - jobs.keys():
            for backend in BACKENDS:
                if obj := self._cluster.live_child(backend.kind, backend.object_name(name), flow.obj):
                    jobs[name] = Job.of(backend, obj)
        return gone | jobs

    def _fail(self, faults: dict[str, str], status: FlowStatus) -> None:
        for step, fault in faults.items():
            self._cluster.announce(JOB_FLOW, self._flow.obj, "StepInvalid", f"step {step}: {fault}", warning=True)
        self._store(progress.failed(status, [self._flow.job_of(step) for step in faults], self._now))

    def _store(self, status: FlowStatus, causes: Mapping[str, str] | None = None) -> None:
        flow = self._flow
        if status == flow.status:
            return
        stored = self._cluster.set_status(JOB_FLOW, flow.obj, status.document())
        self._flow, self._is_fresh = recent.keep(stored).flow, True
        self._cluster.count(events.increments(flow, status))
        for notice in events.notices(flow, status, causes or {}):
            self._cluster.announce(JOB_FLOW, flow.obj, *notice)
