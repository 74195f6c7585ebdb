"""The objects that a reconciler makes for the one that it is given."""

from collections.abc import Mapping
from typing import Any, cast

from orchestrator.kube.objects.deletion import BACKGROUND
from orchestrator.kube.objects.indexes import OWNER
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import is_controlled_by, is_deleting, name_of, uid_of
from orchestrator.kube.objects.names import digest, json_digest
from orchestrator.kube.objects.shapes import JsonObject, Named, Owned
from orchestrator.kube.objects.trimming import Cached
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.cluster import Cluster

# Its value is the controller's name. Only objects that have it are cached.
LABEL = "orchestrator.dev/controller"
# A digest of the manifest that was last applied.
_APPLIED = "orchestrator.dev/applied"
# The shortest limit of any common kind is a CronJob's.
_LONGEST_NAME = 52


def watch(controller: str, kind: Kind) -> Watch[Any, Any]:
    return Watch(Cached(kind), selector=f"{LABEL}={controller}")


def name_for(owner: Named, name: str) -> str:
    """Every worker arrives at the same one, and the owner's namesake at another."""
    unique = digest(f"{uid_of(owner)}/{name}", 8)
    readable = f"{name_of(owner)}-{name}".replace(".", "-")[: _LONGEST_NAME - len(unique) - 1].rstrip("-")
    return f"{readable}-{unique}"


def ensure(
    cluster: Cluster, controller: str, owner_kind: Kind, owner: Named, kind: Kind, name: str, given: Mapping[str, Any]
) -> JsonObject:
    metadata = given.get("metadata") or {}
    # Kubernetes collects as garbage a child whose owner is in another namespace.
    namespace = owner["metadata"].get("namespace") or metadata.get("namespace")
    if metadata.get("namespace") not in (None, namespace):
        raise ValueError(f"the {kind.name} {name!r} must be in the namespace of its owner, {namespace}")
    applied = json_digest(given, 16)
    # The objects of a listing have neither of these.
    manifest = {field: value for field, value in given.items() if field not in ("apiVersion", "kind")}
    manifest["metadata"] = {
        **metadata,
        **({"namespace": namespace} if namespace else {}),
        "name": name_for(owner, name),
        "labels": {**metadata.get("labels", {}), LABEL: controller},
        "annotations": {**metadata.get("annotations", {}), _APPLIED: applied},
        "ownerReferences": [owner_kind.controller_reference(owner)],
    }
    child = cluster.get(cluster.cached(kind), name_for(owner, name), namespace)
    if child and (is_deleting(child) or _has_all_of(child, manifest)):
        return cast(JsonObject, child)
    return cast(JsonObject, cluster.apply(kind, kind.new(**manifest)))


def _has_all_of(found: object, wanted: object) -> bool:
    """The API server adds defaults, and leaves out what is empty."""
    if isinstance(wanted, Mapping) and isinstance(found, dict):
        return all(_has_all_of(found.get(name), value) for name, value in wanted.items())
    if isinstance(wanted, list) and isinstance(found, list):
        return all(any(_has_all_of(each, item) for each in found) for item in wanted)
    return found == wanted or (found is None and not wanted)


def owned_by(cluster: Cluster, owner: Named, kind: Kind) -> list[JsonObject]:
    found = cluster.find(cluster.cached(kind), OWNER, uid_of(owner), owner["metadata"].get("namespace"))
    return [child for child in found if is_controlled_by(child, uid_of(owner))]


def delete(cluster: Cluster, owner: Named, kind: Kind, child: Named) -> None:
    if not is_controlled_by(cast(Owned, child), uid_of(owner)):
        raise ValueError(f"the {kind.name} {name_of(child)} is no child of {name_of(owner)}")
    if not is_deleting(child):
        cluster.delete(kind, child, **BACKGROUND)
