"""The annotations that a command puts on Cluster API's objects. These are pure functions to a merge patch.

Each has the command in its value, so that one which somebody else has set is neither overwritten nor removed.
"""

from collections.abc import Iterable

from orchestrator.controllers.disruption.nodes.markers import annotate
from orchestrator.controllers.disruption.providers.cluster_api import api as capi
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Patch, Resource

# The first keeps Cluster API from draining before we have. It is ignored on a Machine that has never had a Node.
HOOKS = tuple(f"{each}/orchestrator" for each in (capi.PRE_DRAIN_HOOK, capi.PRE_TERMINATE_HOOK))
# Added and removed at once, to give a Machine a new resourceVersion.
FENCE = "orchestrator.dev/fence"
ON_MACHINE = (*HOOKS, capi.DELETE_FIRST, capi.SKIP_REMEDIATION, FENCE)
_PREFIX = "orchestrator.dev/"
# The value that release 6eb06fa gave to `delete-machine`.
_UNNAMED = "orchestrator"


def add(obj: Resource, command: str, keys: Iterable[str]) -> Patch | None:
    """It takes over those that another command has left behind."""
    free = (key for key in keys if key not in annotations_of(obj) or is_ours(obj, key))
    return annotate(obj, {key: _value(key, command) for key in free})


def remove(obj: Resource, command: str, keys: Iterable[str] = ON_MACHINE) -> Patch | None:
    unnamed = [capi.DELETE_FIRST] if annotations_of(obj).get(capi.DELETE_FIRST) == _UNNAMED else []
    return annotate(obj, {key: None for key in keys if has(obj, command, key) or key in unnamed})


def has(obj: Resource, command: str, key: str) -> bool:
    return annotations_of(obj).get(key) == _value(key, command)


def is_ours(obj: Resource, key: str) -> bool:
    """Whether any command has set it."""
    value = annotations_of(obj).get(key)
    return value is not None and (key in HOOKS or value.startswith(_PREFIX))


def foreign_hooks(machine: Resource, *prefixes: str) -> list[str]:
    prefixes = prefixes or (capi.PRE_DRAIN_HOOK, capi.PRE_TERMINATE_HOOK)
    return sorted(key for key in annotations_of(machine) if key.startswith(prefixes) and key not in HOOKS)


def _value(key: str, command: str) -> str:
    return command if key in HOOKS else _PREFIX + command
