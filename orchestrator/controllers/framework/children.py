"""The manifests of the ConfigMap of a framework's attempt, and of the pod of a task's attempt."""

import re

import orjson

from orchestrator.api.framework.options import ORDINAL
from orchestrator.api.framework.status import FrameworkStatus, Role, Task
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.kube.objects.frameworks import FRAMEWORK, NAME_LABEL
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import name_of, namespace_of, pick, uid_of
from orchestrator.kube.objects.pods import containers_of
from orchestrator.kube.objects.shapes import JsonObject, Named

_PLACEHOLDER = re.compile(r"\{\{(FC_[A-Z_]+)\}\}")
# The API server sets these. A template that was copied from a live pod has them, and would be refused for ever.
_SERVER_SET = ("uid", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields")


def config_map(framework: Named, status: FrameworkStatus) -> JsonObject:
    name = status.attempt_status.config_map_name
    annotations = {
        "FC_FRAMEWORK_NAMESPACE": namespace_of(framework),
        NAME_LABEL: name_of(framework),
        "FC_CONFIGMAP_NAME": name,
        "FC_FRAMEWORK_UID": uid_of(framework),
        "FC_FRAMEWORK_ATTEMPT_ID": str(status.attempt_status.id),
    }
    return CONFIG_MAP.new(
        {
            **FRAMEWORK.child_metadata(framework, name),
            "labels": pick(annotations, NAME_LABEL),
            "annotations": annotations,
            "finalizers": ["foregroundDeletion"],
        }
    )


def pod(framework: Named, status: FrameworkStatus, role: Role, task: Task, scope: Scope) -> JsonObject:
    attempt, owner = status.attempt_status, scope.config_map
    assert owner is not None
    placeholders = {
        "FC_FRAMEWORK_NAMESPACE": namespace_of(framework),
        NAME_LABEL: name_of(framework),
        "FC_TASKROLE_NAME": role.name,
        "FC_TASK_INDEX": str(task.index),
        "FC_CONFIGMAP_NAME": attempt.config_map_name,
        "FC_POD_NAME": task.attempt_status.pod_name,
    }
    identity = placeholders | {
        "FC_FRAMEWORK_UID": uid_of(framework),
        "FC_FRAMEWORK_ATTEMPT_ID": str(attempt.id),
        "FC_FRAMEWORK_ATTEMPT_INSTANCE_UID": f"{attempt.id}_{uid_of(owner)}",
        "FC_CONFIGMAP_UID": uid_of(owner),
        "FC_TASKROLE_UID": role.instance_uid,
        "FC_TASK_UID": task.instance_uid,
        "FC_TASK_ATTEMPT_ID": str(task.attempt_status.id),
    }
    env = [
        *({"name": name, "value": value} for name, value in identity.items()),
        {"name": "FC_POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
        {"name": "FC_TASK_ATTEMPT_INSTANCE_UID", "value": f"{task.attempt_status.id}_$(FC_POD_UID)"},
    ]
    ordinal = {ORDINAL: str(task.index + 1)} if role.name in scope.options.roles else {}
    filled = _filled(scope.spec.roles[role.name].task.pod, placeholders | ordinal)
    spec, given = filled.get("spec") or {}, filled.get("metadata") or {}
    for container in containers_of(spec):
        container["env"] = [*env, *(container.get("env") or [])]
        container["terminationMessagePolicy"] = container.get("terminationMessagePolicy") or "FallbackToLogsOnError"
    ours = CONFIG_MAP.child_metadata(owner, task.attempt_status.pod_name)
    metadata = {
        **{field: value for field, value in given.items() if field not in _SERVER_SET},
        **ours,
        "labels": (given.get("labels") or {}) | pick(placeholders, NAME_LABEL, "FC_TASKROLE_NAME", "FC_TASK_INDEX"),
        "annotations": (given.get("annotations") or {}) | identity,
        "ownerReferences": [*(given.get("ownerReferences") or []), *ours["ownerReferences"]],
    }
    return POD.new(metadata, spec=spec)


def _filled(template: JsonObject, values: dict[str, str]) -> JsonObject:
    """A copy with the placeholders replaced, in keys too."""

    def replacement(found: re.Match[str]) -> str:
        return orjson.dumps(values.get(found[1], found[0])).decode()[1:-1]

    copy: JsonObject = orjson.loads(_PLACEHOLDER.sub(replacement, orjson.dumps(template).decode()))
    return copy
