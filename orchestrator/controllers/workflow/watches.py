"""What the workflow controller watches, and its two kinds of key."""

from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.controllers.workflow.cached import (
    NODES,
    RESOURCES,
    TASK_PODS,
    WORKFLOWS,
    CachedResource,
    TaskPod,
    TombstoneMeta,
    note_tombstone,
    trimmed_conditions,
)
from orchestrator.controllers.workflow.conditions import ending_of
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_LABEL, WORKFLOW_NODE
from orchestrator.kube.objects.indexes import OWNER
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import controller_of, full_name, labels_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import Condition, Owned, Unstructured
from orchestrator.kube.objects.trimming import subset
from orchestrator.sdk import Store, Watch

WORKFLOW_KEY, NODE_KEY = "workflow/", "node/"
BY_WORKFLOW = "workflow"


def key_of(kind: Kind, namespace: str, name: str) -> str:
    return (NODE_KEY if kind is WORKFLOW_NODE else WORKFLOW_KEY) + full_name(name, namespace)


def owners_key(obj: Owned) -> list[str]:
    owner = controller_of(obj)
    kinds = (kind for kind in (WORKFLOW_NODE, WORKFLOW) if kind.is_kind_of(owner))
    return [key_of(kind, namespace_of(obj), owner["name"]) for kind in kinds] if owner else []


def _workflow_of(node: Unstructured) -> list[str]:
    return [full_name(labels_of(node).get(WORKFLOW_LABEL, ""), namespace_of(node))]


def _note_deleted(child: Owned, conditions: list[Condition], store: Store) -> None:
    if owners_key(child):
        metadata = subset(child["metadata"], TombstoneMeta)
        note_tombstone({"metadata": metadata, "status": {"conditions": conditions}}, store)


def _on_delete(child: CachedResource, store: Store) -> None:
    _note_deleted(child, trimmed_conditions(child), store)


def _on_pod_delete(pod: TaskPod, store: Store) -> None:
    _note_deleted(pod, [], store)


def _children_of_ended(nodes: Sequence[Unstructured], store: Store) -> Iterator[str]:
    """A node's own pass wakes them too, but they may then read it from a cache that is still behind."""
    for node in filter(ending_of, nodes):
        yield from (NODE_KEY + name for name in store.cache(NODES).names(OWNER, uid_of(node)))


WORKFLOW_WATCH = Watch(WORKFLOWS)
NODE_WATCH = Watch(NODES, _children_of_ended, {BY_WORKFLOW: _workflow_of}, on_delete=_on_delete)
MADE_WATCHES: list[Watch[Any, Any]] = [
    *(Watch(each, selector=WORKFLOW_LABEL, on_delete=_on_delete) for each in RESOURCES.values()),
    Watch(TASK_PODS, selector=WORKFLOW_LABEL, on_delete=_on_pod_delete),
]
