"""The manifests of a workflow's nodes, and of the resource that each node creates."""

from datetime import datetime, timedelta

from orchestrator.api.durations import parse_go_duration
from orchestrator.api.workflow import FIELDS, Template
from orchestrator.controllers.workflow.kinds import MADE, PARENT_LABEL, WORKFLOW_LABEL, WORKFLOW_NODE, fixed_name
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import name_of, pick, timestamp, uid_of
from orchestrator.kube.objects.shapes import JsonObject, Named, Unstructured

_FINALIZERS = {"finalizers": ["foregroundDeletion"]}


def node(kind: Kind, parent: Named, workflow: str, template: Template, name: str, now: datetime) -> JsonObject:
    duration = parse_go_duration(template.deadline) if template.deadline else None
    # Chaos Mesh stores whole seconds, which would do away with a deadline of 300ms.
    has_fraction = bool(duration and duration.microseconds)
    start = now if has_fraction else (now + timedelta(seconds=0.5)).replace(microsecond=0)
    spec = {
        **template.snapshot(),
        "templateName": template.name,
        "workflowName": workflow,
        "type": template.template_type,
        "startTime": timestamp(start, has_fraction),
        **({} if duration is None else {"deadline": timestamp(start + duration, has_fraction)}),
    }
    return WORKFLOW_NODE.new(_metadata(kind, parent, workflow, name) | _FINALIZERS, spec=spec)


def resource_name(owner: Named) -> str:
    return fixed_name(name_of(owner), uid_of(owner))


def resource_of(owner: Unstructured) -> JsonObject:
    """The pod, StatusCheck, Schedule or chaos object."""
    node_type = owner["spec"]["type"]
    given = owner["spec"].get(FIELDS[node_type][0]) or {}
    metadata = _metadata(WORKFLOW_NODE, owner, owner["spec"]["workflowName"], resource_name(owner))
    if node_type in ("Task", "StatusCheck"):
        metadata |= _FINALIZERS
    if node_type == "Task":
        metadata["labels"] = (given.get("labels") or {}) | metadata["labels"]
        given = {"restartPolicy": "Never", "containers": [given.get("container")], **pick(given, "volumes")}
    return MADE[node_type].new(metadata, spec=given)


def _metadata(kind: Kind, owner: Named, workflow: str, name: str) -> JsonObject:
    return {**kind.child_metadata(owner, name), "labels": {WORKFLOW_LABEL: workflow, PARENT_LABEL: name_of(owner)}}
