"""The Secrets that a pod was given, and so may have printed."""

import base64
from collections.abc import Iterator
from typing import cast

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import SECRET
from orchestrator.kube.objects.meta import namespace_of
from orchestrator.kube.objects.pods import containers_of
from orchestrator.kube.objects.shapes import JsonObject, Pod

# A shorter value is a switch or a number, and would be found all over a log.
_SHORTEST = 4


def values_given_to(api: KubeApi, pod: Pod) -> list[str]:
    """Raises KubeError if one cannot be read."""
    references, values = set(_references(pod)), []
    for name in sorted({name for name, _ in references}):
        if (secret := api.get(SECRET, name, namespace_of(pod))) is None:
            continue
        for key, value in secret.get("data", {}).items():
            if (name, key) in references or (name, None) in references:
                values.append(base64.b64decode(value).decode("utf-8-sig", errors="replace").strip())
    return [each for each in values if len(each) >= _SHORTEST]


def _references(pod: Pod) -> Iterator[tuple[str, str | None]]:
    """A Secret's name, and its key unless the pod may have them all."""
    for container in containers_of(pod["spec"]):
        for variable in container.get("env", []):
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                yield reference["name"], reference["key"]
        yield from ((each["secretRef"]["name"], None) for each in container.get("envFrom", []) if "secretRef" in each)
    for volume in cast(list[JsonObject], pod["spec"].get("volumes", [])):
        if "secret" in volume:
            yield volume["secret"]["secretName"], None
        sources = volume.get("projected", {}).get("sources") or []
        yield from ((each["secret"]["name"], None) for each in sources if "secret" in each)
