"""PriorityClasses that a controller's pods depend on."""

from collections.abc import Iterable
from contextlib import suppress

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.install.manifests import manifest_name
from orchestrator.kube.objects.kinds import PRIORITY_CLASS
from orchestrator.kube.objects.shapes import JsonObject


def install(api: KubeApi, classes: Iterable[JsonObject]) -> dict[str, str]:
    """Creates those that are missing. Returns what became of each, by its label."""
    results = {}
    for each in classes:
        label = f"priorityclass/{manifest_name(each)}"
        results[label] = "is already there"
        if api.get(PRIORITY_CLASS, manifest_name(each)) is None:
            with suppress(Conflict):
                api.create(PRIORITY_CLASS, each)
                results[label] = "created"
    return results
