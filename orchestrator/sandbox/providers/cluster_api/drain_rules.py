"""What the stand-in's drain does with a pod, by its label or else by a MachineDrainRule. `order` is left out."""

from collections.abc import Mapping
from typing import Literal

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import NAMESPACE
from orchestrator.kube.objects.meta import labels_of, name_of, namespace_of
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import JsonObject, Pod, Resource, Unstructured
from orchestrator.sandbox.providers.cluster_api.api import CLUSTER, DRAIN_LABEL, DRAIN_RULE

Behaviour = Literal["Drain", "Skip", "WaitCompleted"]
_BY_LABEL: dict[str, Behaviour] = {"skip": "Skip", "wait-completed": "WaitCompleted"}


class DrainRules:
    """Those that apply to one Machine."""

    def __init__(self, api: KubeApi, machine: Unstructured) -> None:
        self._api = api
        cluster = api.get(CLUSTER, machine["spec"]["clusterName"], namespace_of(machine))
        # Of several that match a pod, the first by name decides.
        self._specs = [
            rule["spec"]
            for rule in sorted(api.items(DRAIN_RULE, namespace_of(machine)), key=name_of)
            if _selects(rule["spec"].get("machines"), {"selector": machine, "clusterSelector": cluster})
        ]

    def behaviour_of(self, pod: Pod) -> Behaviour:
        if labelled := _BY_LABEL.get(labels_of(pod).get(DRAIN_LABEL, "")):
            return labelled
        for spec in self._specs:
            namespace = self._api.get(NAMESPACE, namespace_of(pod))
            if _selects(spec.get("pods"), {"selector": pod, "namespaceSelector": namespace}):
                behaviour: Behaviour = spec["drain"]["behavior"]
                return behaviour
        return "Drain"


def _selects(terms: list[JsonObject] | None, subjects: Mapping[str, Resource | None]) -> bool:
    """One term must match with all of its selectors. Whatever is left out matches everything."""
    return any(
        all(matches(term.get(field, {}), labels_of(obj) if obj else {}) for field, obj in subjects.items())
        for term in terms or [{}]
    )
