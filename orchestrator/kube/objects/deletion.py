"""Options for a delete."""

from orchestrator.kube.objects.meta import uid_of, version_of
from orchestrator.kube.objects.shapes import JsonObject, Named

FOREGROUND = {"propagationPolicy": "Foreground"}
# Even for an object with the finalizer foregroundDeletion, which would stay until the garbage collector got to it.
BACKGROUND = {"propagationPolicy": "Background"}


def unchanged_since(obj: Named) -> JsonObject:
    """Preconditions for a delete."""
    return {"uid": uid_of(obj), "resourceVersion": version_of(obj)}
