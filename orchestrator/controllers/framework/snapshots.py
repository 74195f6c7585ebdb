"""Objects as they were before a retry or a deletion, on standard error in FrameworkController's format."""

import sys
from typing import Any

import orjson

from orchestrator.api.framework.status import FrameworkStatus, Role, Task
from orchestrator.controllers.framework import config
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.kube.client.decoding import storable
from orchestrator.kube.objects.frameworks import FRAMEWORK, NAME_LABEL
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import full_name, name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import JsonObject, Named, Pod, Resource, Unstructured

_COPIES_OF_THE_SPEC = ("kubectl.kubernetes.io/last-applied-configuration", "managedFields")


def framework_deleted(framework: Unstructured) -> None:
    if config.current().log_object_snapshot.framework.on_framework_deletion:
        _log("OnFrameworkDeletion", FRAMEWORK.new(**_body(framework)))


def pod_deleted(pod: Pod) -> None:
    if config.current().log_object_snapshot.pod.on_pod_deletion:
        _log("OnPodDeletion", POD.new(**_body(pod)))


def before_change(framework: Unstructured, before: FrameworkStatus, after: FrameworkStatus, scope: Scope) -> None:
    """Called before the write, so that a crash repeats a line and never loses one."""
    wanted = scope.config.log_object_snapshot
    if after.attempt_status.id != before.attempt_status.id:
        if wanted.framework.on_framework_retry:
            _log("OnFrameworkRetry", FRAMEWORK.new(**_body(framework)))
        return
    attempts = {task.instance_uid: task.attempt_status.id for _, task in after.tasks()}
    for role, task in before.tasks():
        attempt = attempts.get(task.instance_uid)
        if attempt is None and wanted.task.on_task_deletion:
            _log("OnTaskDeletion", _as_object(framework, before, role, task, scope))
        elif attempt not in (None, task.attempt_status.id) and wanted.task.on_task_retry:
            _log("OnTaskRetry", _as_object(framework, before, role, task, scope))


def _body(obj: Resource) -> JsonObject:
    return {field: value for field, value in obj.items() if field not in ("apiVersion", "kind")}


def _as_object(framework: Named, status: FrameworkStatus, role: Role, task: Task, scope: Scope) -> JsonObject:
    labels = {NAME_LABEL: name_of(framework), "FC_TASKROLE_NAME": role.name, "FC_TASK_INDEX": str(task.index)}
    annotations = labels | {
        "FC_FRAMEWORK_UID": uid_of(framework),
        "FC_FRAMEWORK_ATTEMPT_ID": str(status.attempt_status.id),
        "FC_TASKROLE_UID": role.instance_uid,
    }
    identity = {"name": task.attempt_status.pod_name, "namespace": namespace_of(framework), "uid": task.instance_uid}
    spec = scope.spec.roles.get(role.name)
    return {
        "apiVersion": FRAMEWORK.api_version,
        "kind": "Task",
        "metadata": {**identity, "labels": labels, "annotations": annotations},
        "spec": spec and spec.task.model_dump(mode="json"),
        "status": task.model_dump(mode="json"),
    }


def _log(trigger: str, obj: JsonObject) -> None:
    name = full_name(obj["metadata"]["name"], obj["metadata"].get("namespace"))
    line = f"{name}: {trigger}: ObjectSnapshot: {orjson.dumps(_without_secrets(storable(obj))).decode()}\n"
    # Celery turns `sys.stderr` into a logger, which would wrap the line.
    if sys.__stderr__:
        sys.__stderr__.write(line)


def _without_secrets(part: Any, field: str = "") -> Any:
    """People put passwords into `env`, and logs are read more widely than pods are."""
    if isinstance(part, list):
        return [_without_secrets(each, field) for each in part]
    if not isinstance(part, dict):
        return part
    if field == "env" and "value" in part and not str(part.get("name")).startswith("FC_"):
        return {**part, "value": "(redacted)"}
    return {name: _without_secrets(value, name) for name, value in part.items() if name not in _COPIES_OF_THE_SPEC}
