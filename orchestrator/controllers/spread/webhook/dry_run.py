"""Whether a spread's patches make pods that the API server accepts, and that their workload still owns."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.spread import workloads
from orchestrator.controllers.spread.validation import pods_from
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError, NotServed
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import pick
from orchestrator.kube.objects.pods import containers_of
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.kube.objects.spread_injection import would_orphan
from orchestrator.kube.objects.spreads import Spread

POD_TEMPLATE = Kind("v1", "PodTemplate", "podtemplates")
DRY_RUN = {"dryRun": "All"}


def try_patches(api: KubeApi, spread: Spread) -> None:
    """In a dry run of a PodTemplate, which meets no quota and no other webhook of pods. Raises InvalidInput."""
    target, workload = spread.spec.target_ref, None
    kind = workloads.BUILT_IN.get(target.group_kind)
    if kind and any(subset.patch for subset in spread.spec.subsets):
        with suppress(NotServed):
            workload = api.get(kind, target.name, spread.namespace)
    if workload is None:
        return
    template = _as_admission_sees_it(workload["spec"])
    for index, pod in enumerate(pods_from(template, spread.spec)):
        if would_orphan(template, pod, workload["spec"].get("selector")):
            raise InvalidInput(f"subsets[{index}].patch: it changes a label that the workload selects its pods by")
        trial = POD_TEMPLATE.new({"generateName": "trial-"}, template=pick(pod, "metadata", "spec"))
        try:
            if spread.spec.subsets[index].patch:
                api.request("POST", POD_TEMPLATE.path(namespace=spread.namespace), trial, DRY_RUN)
        except KubeError as error:
            if error.status not in (400, 422):
                raise
            cause = error.answer.partition(" is invalid: ")[2] or error.answer
            raise InvalidInput(f"subsets[{index}].patch: it makes an invalid pod: {cause}") from None


def _as_admission_sees_it(workload_spec: Mapping[str, Any]) -> JsonObject:
    """With its claims as volumes, and with the requests that a pod, unlike a template, takes from its limits."""
    template: JsonObject = {"metadata": {}, **workload_spec["template"]}
    spec = template["spec"]
    claims = [claim["metadata"]["name"] for claim in workload_spec.get("volumeClaimTemplates") or []]
    spec["volumes"] = [
        *(volume for volume in spec.get("volumes") or [] if volume["name"] not in claims),
        *({"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims),
    ]
    for container in containers_of(spec):
        resources = container.setdefault("resources", {})
        resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
    return template
