"""Kubernetes' strategic merge patch, for pods."""

from collections import deque
from typing import Any

from orchestrator.api.errors import InvalidInput
from orchestrator.kube.objects.merge import POD_KEYS, Merger
from orchestrator.kube.objects.shapes import JsonObject

_DIRECTIVE, _RETAIN = "$patch", "$retainKeys"
_ORDER, _DELETE_VALUES = "$setElementOrder/", "$deleteFromPrimitiveList/"
_SETS = ("finalizers",)


class _Strategic(Merger):
    def merge(self, original: Any, patch: Any, path: tuple[str, ...] = ()) -> Any:
        if isinstance(patch, list) and path[-1] in _SETS:
            before = original if isinstance(original, list) else []
            values = [value for n, value in enumerate([*before, *patch]) if value not in [*before, *patch][:n]]
            return _ordered(values, patch, before, None)
        return super().merge(original, patch, path)

    def merge_map(self, original: JsonObject, patch: JsonObject, path: tuple[str, ...]) -> JsonObject:
        fields = {field: value for field, value in patch.items() if not field.startswith("$")}
        if _DIRECTIVE in patch:
            return super().merge_map({}, fields, path) if _directive(patch, path) == "replace" else {}
        if _RETAIN in patch:
            original = {field: value for field, value in original.items() if field in _listed(patch, _RETAIN, path)}
        merged = super().merge_map(original, fields, path)
        for name in patch.keys() - fields.keys() - {_RETAIN}:
            field = name.partition("/")[2]
            if not name.startswith((_ORDER, _DELETE_VALUES)):
                raise InvalidInput(f"{'.'.join((*path, name))}: unknown directive")
            if isinstance(items := merged.get(field), list):
                listed, key = _listed(patch, name, path), self.key_of((*path, field))
                if name.startswith(_ORDER):
                    merged[field] = _ordered(items, listed, original.get(field) or [], key)
                else:
                    merged[field] = [item for item in items if item not in listed]
        return merged

    def merge_list(self, original: list[Any], patch: list[JsonObject], key: str, path: tuple[str, ...]) -> list[Any]:
        plain = [item for item in patch if _DIRECTIVE not in item]
        for item in patch:
            if _DIRECTIVE in item and _directive(item, path) == "replace":
                original = []
            elif key not in item:
                raise InvalidInput(f"{'.'.join(path)}: each item needs its {key}")
            elif _DIRECTIVE in item:
                original = [each for each in original if _identity(each, key) != item[key]]
        return _ordered(super().merge_list(original, plain, key, path), plain, original, key)


def _directive(holder: JsonObject, path: tuple[str, ...]) -> str:
    if holder[_DIRECTIVE] not in ("replace", "delete"):
        raise InvalidInput(f"{'.'.join((*path, _DIRECTIVE))}: it is replace or delete")
    return str(holder[_DIRECTIVE])


def _listed(patch: JsonObject, name: str, path: tuple[str, ...]) -> list[Any]:
    if not isinstance(patch[name], list):
        raise InvalidInput(f"{'.'.join((*path, name))}: must be a list")
    return list(patch[name])


def _identity(item: Any, key: str | None) -> Any:
    return item.get(key) if key and isinstance(item, dict) else item


def _ordered(items: list[Any], wanted: list[Any], before: list[Any], key: str | None) -> list[Any]:
    """Items that the patch names follow its order. Each of the others stays ahead of those that it was ahead of."""
    order, old = [_identity(each, key) for each in wanted], [_identity(each, key) for each in before]
    named = sorted(
        (each for each in items if _identity(each, key) in order), key=lambda i: order.index(_identity(i, key))
    )
    others = deque(each for each in items if _identity(each, key) not in order)
    result = []
    for item in named:
        earlier = old[: old.index(_identity(item, key))] if _identity(item, key) in old else []
        while others and _identity(others[0], key) in earlier:
            result.append(others.popleft())
        result.append(item)
    return [*result, *others]


_PODS = _Strategic(
    {
        **POD_KEYS,
        **dict.fromkeys(("ephemeralContainers", "imagePullSecrets", "schedulingGates", "resourceClaims"), "name"),
        "volumeDevices": "devicePath",
        "topologySpreadConstraints": "topologyKey",
        "ownerReferences": "uid",
    }
)


def patch_pod(pod: JsonObject, patch: JsonObject) -> JsonObject:
    """Changes neither argument. Raises InvalidInput."""
    return _PODS.merge_map(pod, patch, ())
