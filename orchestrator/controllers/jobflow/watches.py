"""What the jobflow controller caches, and its two kinds of key."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from redis import Redis

from orchestrator.api.jobflow.spec import RERUN, RETRIES
from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.decisions import job
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, TEMPLATE_LABEL
from orchestrator.engine.outcomes import Backoff
from orchestrator.engine.work_queue import QueueSpec, WorkQueue
from orchestrator.kube.objects.meta import (
    annotations_of,
    controller_of,
    full_name,
    full_name_of,
    labels_of,
    namespace_of,
    pick,
    uid_of,
)
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime import tombstones
from orchestrator.runtime.cache import Cache, each_to, legacy_watch
from orchestrator.runtime.trimming import whole

STEP = "sync"
QUEUE = QueueSpec("jobflow", (STEP,), Backoff(first=0.005, cap=1000))
FLOW_KEY, TEMPLATE_KEY = "flow/", "template/"
BY_TEMPLATE = "template"


def _trim_flow(flow: Object) -> Object:
    """Enough to tell that it has changed. Workers keep the flows themselves, since a large one is slow to parse."""
    metadata = {**pick(flow["metadata"], "generation"), "annotations": pick(annotations_of(flow), RETRIES, RERUN)}
    status = flow.get("status") or {}
    return {"metadata": metadata, "status": pick(status, "state"), "templates": _templates_of_flow(flow)}


def _templates_of_flow(flow: Object) -> list[str]:
    steps = (flow.get("spec") or {}).get("flows") or []
    return flow.get("templates") or [full_name(step.get("name", ""), namespace_of(flow)) for step in steps]


def _template_of_job(obj: Object) -> list[str]:
    # A namespace has no dot in its name, and a template may.
    namespace, _, name = labels_of(obj).get(TEMPLATE_LABEL, "").partition(".")
    return [full_name(name, namespace)] if name and namespace == namespace_of(obj) else []


def _keys_of_jobs(changed: Sequence[Object], _: Redis) -> Iterator[str]:
    versions = Counter(map(uid_of, changed))
    for obj in changed:
        if (owner := controller_of(obj)) and JOB_FLOW.is_kind_of(owner):
            yield FLOW_KEY + full_name(owner["name"], namespace_of(obj))
        has_come_or_gone = versions[uid_of(obj)] == 1
        if has_come_or_gone:
            yield from (TEMPLATE_KEY + name for name in _template_of_job(obj))


def _keys_of_templates(changed: Sequence[Object], redis: Redis) -> Iterator[str]:
    flows = Cache(WorkQueue(redis, QUEUE), _FLOWS)
    versions = Counter((uid_of(obj), obj["metadata"].get("generation")) for obj in changed)
    for obj in changed:
        yield TEMPLATE_KEY + full_name_of(obj)
        has_new_spec = versions[uid_of(obj), obj["metadata"].get("generation")] == 1
        if has_new_spec:
            yield from (FLOW_KEY + name for name in flows.names(BY_TEMPLATE, full_name_of(obj)))


_FLOWS = legacy_watch(
    JOB_FLOW, _trim_flow, each_to(lambda flow: [FLOW_KEY + full_name_of(flow)]), {BY_TEMPLATE: _templates_of_flow}
)
WATCHES = (
    _FLOWS,
    legacy_watch(JOB_TEMPLATE, whole, _keys_of_templates),
    *(
        legacy_watch(
            backend.kind,
            partial(job.trimmed, backend),
            _keys_of_jobs,
            {BY_TEMPLATE: _template_of_job},
            selector=TEMPLATE_LABEL,
            on_delete=tombstones.note,
        )
        for backend in BACKENDS
    ),
)
