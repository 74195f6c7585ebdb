"""The nodes that a workflow is made of, and what each node makes."""

from datetime import datetime, timedelta

from orchestrator.api.durations import parse_go_duration
from orchestrator.api.workflow import FIELDS, Template
from orchestrator.controllers.workflow.kinds import MADE, PARENT_LABEL, WORKFLOW_LABEL, WORKFLOW_NODE, fixed_name
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import name_of, pick, timestamp, uid_of
from orchestrator.kube.objects.shapes import Object

_FINALIZERS = {"finalizers": ["foregroundDeletion"]}


def node(kind: Kind, parent: Object, workflow: str, template: Template, name: str, now: datetime) -> Object:
    duration = parse_go_duration(template.deadline) if template.deadline else None
    # Chaos Mesh stores whole seconds, which would do away with a deadline of 300ms.
    is_fine = bool(duration and duration.microseconds)
    start = now if is_fine else (now + timedelta(seconds=0.5)).replace(microsecond=0)
    spec = {
        **template.snapshot(),
        "templateName": template.name,
        "workflowName": workflow,
        "type": template.template_type,
        "startTime": timestamp(start, is_fine),
        **({} if duration is None else {"deadline": timestamp(start + duration, is_fine)}),
    }
    return WORKFLOW_NODE.new(_metadata(kind, parent, workflow, name) | _FINALIZERS, spec=spec)


def made_name(owner: Object) -> str:
    return fixed_name(name_of(owner), uid_of(owner))


def made_by(owner: Object) -> Object:
    """The pod, StatusCheck, Schedule or chaos object."""
    node_type = owner["spec"]["type"]
    given = owner["spec"].get(FIELDS[node_type][0]) or {}
    metadata = _metadata(WORKFLOW_NODE, owner, owner["spec"]["workflowName"], made_name(owner))
    if node_type in ("Task", "StatusCheck"):
        metadata |= _FINALIZERS
    if node_type == "Task":
        metadata["labels"] = (given.get("labels") or {}) | metadata["labels"]
        given = {"restartPolicy": "Never", "containers": [given.get("container")], **pick(given, "volumes")}
    return MADE[node_type].new(metadata, spec=given)


def _metadata(kind: Kind, owner: Object, workflow: str, name: str) -> Object:
    return {**kind.child_metadata(owner, name), "labels": {WORKFLOW_LABEL: workflow, PARENT_LABEL: name_of(owner)}}
