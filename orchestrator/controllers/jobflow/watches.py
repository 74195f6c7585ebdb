"""What the jobflow controller caches, and its two kinds of key."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NotRequired

from typing_extensions import TypedDict

from orchestrator.api.jobflow.spec import RERUN, RETRIES
from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.decisions.job import CachedJob
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, TEMPLATE_LABEL
from orchestrator.kube.objects.meta import (
    cached_labels,
    full_name,
    full_name_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.shapes import JsonObject, Labelled, Named, OwnedMeta, Unstructured
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata, whole
from orchestrator.sdk import Store, Watch

FLOW_KEY, TEMPLATE_KEY = "flow/", "template/"
BY_TEMPLATE = "template"


class CachedFlowMeta(OwnedMeta, total=False):
    generation: int
    # Only the retries and rerun annotations are kept.
    annotations: dict[str, str]


class CachedFlowStatus(TypedDict, total=False):
    state: JsonObject


class CachedFlow(TypedDict):
    """Enough to tell that it has changed. Workers keep the flows themselves, since a large one is slow to parse."""

    metadata: CachedFlowMeta
    status: CachedFlowStatus
    # The full names of its steps' templates.
    templates: list[str]


class FlowVersion(Named):
    """What a pass reads first, to learn which version of its flow is current."""

    # The whole flow, if the cache was bypassed.
    live: NotRequired[Unstructured]


def _trim_flow(flow: Unstructured) -> CachedFlow:
    steps = (flow.get("spec") or {}).get("flows") or []
    return {
        "metadata": trimmed_metadata(flow, CachedFlowMeta, annotations=[RETRIES, RERUN]),
        "status": subset(flow.get("status") or {}, CachedFlowStatus),
        "templates": [full_name(step.get("name", ""), namespace_of(flow)) for step in steps],
    }


def _keep_live(flow: Unstructured) -> FlowVersion:
    return {"metadata": flow["metadata"], "live": flow}


def _template_of_job(obj: Labelled) -> list[str]:
    # A namespace has no dot in its name, and a template may.
    namespace, _, name = cached_labels(obj).get(TEMPLATE_LABEL, "").partition(".")
    return [full_name(name, namespace)] if name and namespace == namespace_of(obj) else []


def _templates_of_jobs(changed: Sequence[CachedJob], _: Store) -> Iterator[str]:
    versions = Counter(map(uid_of, changed))
    for obj in changed:
        has_come_or_gone = versions[uid_of(obj)] == 1
        if has_come_or_gone:
            yield from (TEMPLATE_KEY + name for name in _template_of_job(obj))


def _flows_of_templates(changed: Sequence[Unstructured], store: Store) -> Iterator[str]:
    flows = store.cache(FLOWS)
    versions = Counter((uid_of(obj), obj["metadata"].get("generation")) for obj in changed)
    for obj in changed:
        has_new_spec = versions[uid_of(obj), obj["metadata"].get("generation")] == 1
        if has_new_spec:
            yield from (FLOW_KEY + name for name in flows.names(BY_TEMPLATE, full_name_of(obj)))


FLOWS = Cached(JOB_FLOW, _trim_flow)
# Reads the cache that FLOWS fills. A read that bypasses the cache keeps the whole flow, which saves fetching it twice.
FLOW_VERSIONS = Cached(JOB_FLOW, _keep_live)
TEMPLATES: Cached[Unstructured, Unstructured] = Cached(JOB_TEMPLATE, whole)

FLOW_WATCH = Watch(FLOWS, indexes={BY_TEMPLATE: lambda flow: flow["templates"]}, keeps_whole=True)
TEMPLATE_WATCH = Watch(TEMPLATES, _flows_of_templates)
JOB_WATCHES = [
    Watch(
        backend.cached,
        _templates_of_jobs,
        {BY_TEMPLATE: _template_of_job},
        selector=TEMPLATE_LABEL,
        on_delete=lambda job, store: store.tombstones.note(job),
    )
    for backend in BACKENDS
]
