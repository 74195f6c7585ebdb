"""What the workflow controller watches, and its two kinds of key."""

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
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_LABEL, WORKFLOW_NODE
from orchestrator.kube.objects.indexes import each_to
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import controller_of, full_name, labels_of, name_of, namespace_of
from orchestrator.kube.objects.shapes import Condition, Named, Owned, Unstructured
from orchestrator.kube.objects.trimming import subset
from orchestrator.sdk import Store, Watch

WORKFLOW_KEY, NODE_KEY = "workflow/", "node/"
BY_WORKFLOW = "workflow"


def key_of(kind: Kind, namespace: str, name: str) -> str:
    return (NODE_KEY if kind is WORKFLOW_NODE else WORKFLOW_KEY) + full_name(name, namespace)


def _own_key(kind: Kind, obj: Named) -> list[str]:
    return [key_of(kind, namespace_of(obj), name_of(obj))]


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


def _keys_of_workflow(workflow: Unstructured) -> list[str]:
    return _own_key(WORKFLOW, workflow)


def _keys_of_node(node: Unstructured) -> list[str]:
    return [*_own_key(WORKFLOW_NODE, node), *owners_key(node)]


WATCHES: tuple[Watch[Any, Any], ...] = (
    Watch(WORKFLOWS, each_to(_keys_of_workflow)),
    # A node must be woken by its own ending: its children may have read it from a cache that was still behind.
    Watch(NODES, each_to(_keys_of_node), {BY_WORKFLOW: _workflow_of}, on_delete=_on_delete),
    *(Watch(each, each_to(owners_key), selector=WORKFLOW_LABEL, on_delete=_on_delete) for each in RESOURCES.values()),
    Watch(TASK_PODS, each_to(owners_key), selector=WORKFLOW_LABEL, on_delete=_on_pod_delete),
)
