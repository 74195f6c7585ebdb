"""Merging a patch into an object whose lists have keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.api.errors import InvalidInput
from orchestrator.kube.objects.shapes import JsonObject

# The lists of a pod that every dialect merges, and by what.
POD_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "hostAliases": "ip",
}


@dataclass(frozen=True)
class Merger:
    """Maps merge, null deletes, and a list without a key is replaced. New items of a list with one are appended."""

    keys: Mapping[str, str]

    def merge(self, original: Any, patch: Any, path: tuple[str, ...] = ()) -> Any:
        """Changes neither argument. Raises InvalidInput."""
        if isinstance(patch, dict):
            return self.merge_map(original if isinstance(original, dict) else {}, patch, path)
        if isinstance(patch, list) and (key := self.key_of(path)):
            if not all(isinstance(item, dict) and not isinstance(item.get(key), dict | list) for item in patch):
                raise InvalidInput(f"{'.'.join(path)}: each item must be a mapping with a plain {key}")
            return self.merge_list(original if isinstance(original, list) else [], patch, key, path)
        return patch

    def key_of(self, path: tuple[str, ...]) -> str | None:
        return self.keys.get(path[-1]) if path else None

    def merge_map(self, original: JsonObject, patch: JsonObject, path: tuple[str, ...]) -> JsonObject:
        merged = dict(original)
        for field, value in patch.items():
            if value is None:
                merged.pop(field, None)
            else:
                merged[field] = self.merge(original.get(field), value, (*path, field))
        return merged

    def merge_list(self, original: list[Any], patch: list[JsonObject], key: str, path: tuple[str, ...]) -> list[Any]:
        merged = list(original)
        for item in patch:
            same = (n for n, each in enumerate(merged) if isinstance(each, dict) and each.get(key) == item.get(key))
            if (index := next(same, None)) is None:
                merged.append(self.merge({}, item, path))
            else:
                merged[index] = self.merge(merged[index], item, path)
        return merged
