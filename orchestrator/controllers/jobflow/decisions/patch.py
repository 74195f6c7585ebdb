"""Applying a step's patch to its template."""

from orchestrator.api.errors import InvalidInput
from orchestrator.kube.objects.merge import POD_KEYS, Merger
from orchestrator.kube.objects.shapes import JsonObject

# Volcano's CRD writes these into every patch, so they say nothing of what its author wanted.
_CRD_DEFAULTS = {"queue": "default", "maxRetry": 3}
_REPLACED = frozenset(("affinity", "securityContext", "livenessProbe", "readinessProbe", "startupProbe"))
# Each of their items has exactly one source, such as `value` or `valueFrom`.
_ONE_OF = frozenset(("env", "volumes"))


class _JobMerger(Merger):
    def key_of(self, path: tuple[str, ...]) -> str | None:
        if path[:1] == ("plugins",):
            return None
        return "mountPath" if path == ("volumes",) else super().key_of(path)

    def merge_map(self, original: JsonObject, patch: JsonObject, path: tuple[str, ...]) -> JsonObject:
        if path and path[-1] in _REPLACED:
            original = {}
        elif path and path[-1] in _ONE_OF and len(patch) > 1:
            original = {field: value for field, value in original.items() if field in patch}
        elif path[-1:] == ("ports",) and original and patch.get("protocol") == "TCP":
            patch = {field: value for field, value in patch.items() if field != "protocol"}  # a CRD default too
        return super().merge_map(original, patch, path)


_MERGER = _JobMerger({**POD_KEYS, "tasks": "name", "tolerations": "key"})


def patched(template: JsonObject, patch: JsonObject) -> JsonObject:
    """Raises InvalidInput, naming the field."""
    patch = {field: value for field, value in patch.items() if (field, value) not in _CRD_DEFAULTS.items()}
    if isinstance(tasks := patch.get("tasks"), list):
        patch["tasks"] = [_with_task_name(task, template.get("tasks")) for task in tasks]
    try:
        return _MERGER.merge_map(template, patch, ())
    except InvalidInput as error:
        raise InvalidInput(f"patch.jobSpec.{error}") from None


def _with_task_name(task: object, tasks: object) -> object:
    if not isinstance(task, dict) or task.get("name"):
        return task
    match tasks:
        case [dict() as only]:
            return {**task, "name": only.get("name")}
    raise InvalidInput("patch.jobSpec.tasks: a task without a name needs a template with exactly one task")
