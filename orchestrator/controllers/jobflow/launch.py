"""Making the Jobs of steps that are ready."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from random import random

from orchestrator.api.errors import InvalidInput
from orchestrator.api.jobflow.spec import Step
from orchestrator.api.model import LONGEST_NAME
from orchestrator.api.moments import earliest
from orchestrator.api.wording import and_more
from orchestrator.controllers.jobflow import backends, tombstones
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.controllers.jobflow.decisions.job import Backend
from orchestrator.controllers.jobflow.decisions.patch import patched
from orchestrator.controllers.jobflow.kinds import FLOW_LABEL, JOB_FLOW, JOB_TEMPLATE, RUN, TEMPLATE_LABEL
from orchestrator.controllers.jobflow.watches import TEMPLATES
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import Conflict, KubeError, NotServed
from orchestrator.kube.client.fanout import attempt_all, in_parallel
from orchestrator.kube.objects.meta import is_controlled_by, name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Cluster, Store

RESYNC = timedelta(minutes=10)
# A Job that holds a name we need may lack our label, and then no watch reports when it goes.
_NAME_CHECK = timedelta(seconds=10)
# A new Job is listed in the status when it gets its first phase, which saves a write, or else after this long.
_FIRST_PHASE = timedelta(seconds=10)


def spec_of(flow: Flow, step: Step, template: Unstructured) -> JsonObject:
    """Raises InvalidInput."""
    spec = patched(template.get("spec") or {}, step.patch.job_spec)
    if pod := _overlong_pod_name(flow.job_of(step.name), spec):
        raise InvalidInput(f"the pod name {pod!r} is over {LONGEST_NAME} characters")
    return spec


def overlong_pod_name_in(flow: Flow, templates: Sequence[Unstructured]) -> str | None:
    """A fault of the whole flow, if it is known before any step has begun."""
    specs = {name_of(template): template.get("spec") or {} for template in templates}
    for step in flow.spec.flows:
        with suppress(InvalidInput):  # that fails the step, once it is ready to start
            spec = patched(specs.get(step.name, {}), step.patch.job_spec)
            if pod := _overlong_pod_name(flow.job_of(step.name), spec):
                return f"step {step.name!r}: the pod name {pod!r} is over {LONGEST_NAME} characters"
    return None


def _overlong_pod_name(job_name: str, spec: JsonObject) -> str | None:
    with suppress(AttributeError, TypeError):  # a malformed spec is refused by its back end
        for index, task in enumerate(spec.get("tasks") or []):
            last = f"{job_name}-{task.get('name') or f'default{index}'}-{max((task.get('replicas') or 0) - 1, 0)}"
            if len(last) > LONGEST_NAME:
                return last
    return None


class Launch:
    """Builds every Job before it creates any, so that a pass never both starts work and fails the flow."""

    def __init__(self, cluster: Cluster, store: Store, flow: Flow, steps: Sequence[Step], now: datetime) -> None:
        # Why a step's Job cannot be made, by step.
        self.faults: dict[str, str] = {}
        self.wake_at: datetime | None = None
        self._cluster, self._store, self._flow, self._now = cluster, store, flow, now
        self._read_error: KubeError | None = None
        self._namespace = namespace_of(flow.obj)
        self._missing: list[str] = []
        self._built: list[tuple[Step, Backend, JsonObject]] = []
        self._has_more = len(steps) > limits.PREPARED_WRITES
        if steps:
            self._build(self._slice(steps))

    def create(self, runs: dict[str, int]) -> None:
        """Raises the first error, having tried the others."""
        if self._missing:
            self._warn(
                "TemplateMissing", f"waiting for the JobTemplate {min(self._missing)}{and_more(len(self._missing))}"
            )
            self.wake_at = self._now + RESYNC
        writes = self._cluster.writes
        error = attempt_all([partial(self._create, runs, *each) for each in self._built]) or self._read_error
        if error:
            raise error
        if self._has_more and self._cluster.writes > writes:
            self.wake_at = self._now

    def _slice(self, steps: Sequence[Step]) -> list[Step]:
        """Steps that lack their template, or are blocked in some other way, must not crowd out the rest."""
        if not self._has_more:
            return list(steps)
        known = {name_of(each) for each in self._cluster.get_many(TEMPLATES, [s.name for s in steps], self._namespace)}
        return sorted(steps, key=lambda step: (step.name not in known, random()))[: limits.PREPARED_WRITES]

    def _build(self, steps: list[Step]) -> None:
        flow, backend = self._flow, backends.for_new_jobs(self._cluster)
        for step, template in zip(steps, in_parallel(self._template, steps), strict=True):
            if template is None:
                continue
            name = flow.job_of(step.name)
            labels = {
                TEMPLATE_LABEL: f"{self._namespace}.{step.name}",
                FLOW_LABEL: f"{self._namespace}.{name_of(flow.obj)}",
            }
            identity = JOB_FLOW.child_metadata(flow.obj, backend.object_name(name))
            metadata = {**identity, "labels": labels, "annotations": dict(labels)}
            try:
                self._built.append((step, backend, backend.build(name, metadata, spec_of(flow, step, template))))
            except InvalidInput as error:
                self.faults[step.name] = str(error)

    def _template(self, step: Step) -> Unstructured | None:
        """A flow or its rerun may come right after an edit, so only a step that has waited uses the cache."""
        has_waited = step.targets and self._flow.job_of(step.name) not in self._flow.entries
        try:
            template = self._cluster.get(TEMPLATES, step.name, self._namespace) if has_waited else None
            template = template or self._cluster.live(JOB_TEMPLATE, step.name, self._namespace)
        except KubeError as error:
            self._read_error = error
            return None
        if template is None:
            self._missing.append(step.name)
        return template

    def _create(self, runs: dict[str, int], step: Step, backend: Backend, obj: JsonObject) -> None:
        job, kind, name = self._flow.job_of(step.name), backend.kind, obj["metadata"]["name"]
        if run := runs.get(job):
            obj["metadata"]["annotations"][RUN] = str(run)
        called = f"{kind.name} {name}" + ("" if name == job else f" for Job {job}")
        try:
            self._follow(backend, self._cluster.create(kind, obj))
        except Conflict:
            found = self._cluster.live(kind, name, self._namespace)
            if found and not is_controlled_by(found, uid_of(self._flow.obj)):
                self._warn("NameTaken", f"step {step.name} waits, because {called} exists and is not this flow's")
            self.wake_at = earliest(self.wake_at, self._now + _NAME_CHECK)
        except NotServed as error:
            advice = "nothing here can run a step: install Volcano, or run with --controllers jobflow,framework"
            self._warn("NoBackend", advice)
            raise KubeError(advice, error.status, advice) from error
        except KubeError as error:
            self._warn("CreateFailed", f"cannot create {called} yet: {error.cause}")
            raise
        else:
            self._cluster.announce(
                JOB_FLOW, self._flow.obj, "Created", f"created {called}" + (f", run {run + 1}" if run else "")
            )

    def _follow(self, backend: Backend, made: Unstructured) -> None:
        tombstones.note_created(backend, made, self._store)
        if backend.report(made)["needsTending"]:
            self._cluster.wake_when_cached(backend.kind)
        else:
            self.wake_at = earliest(self.wake_at, self._now + _FIRST_PHASE)

    def _warn(self, reason: str, message: str) -> None:
        self._cluster.announce(JOB_FLOW, self._flow.obj, reason, message, warning=True)
