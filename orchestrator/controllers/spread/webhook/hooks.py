"""The spread controller's hooks, and which requests each is for."""

from functools import partial

from orchestrator.controllers.spread.webhook import validating
from orchestrator.controllers.spread.webhook.mutating import PodReviews
from orchestrator.controllers.spread.workload_kinds import WorkloadKinds
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.admission import MUTATING, VALIDATING, Hook, Webhook
from orchestrator.kube.objects.kinds import POD, Kind
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.kube.objects.spreads import MARK, SPREAD
from orchestrator.sdk import Store
from orchestrator.settings import Settings

_IS_OWNED = "has(object.metadata.ownerReferences)"
_IS_MARKED = (
    f"has(oldObject.metadata.annotations) && '{MARK}' in oldObject.metadata.annotations"
    " && !has(oldObject.metadata.deletionTimestamp)"
)
_ENDS = (
    f"{_IS_MARKED} && object.status.phase in ['Failed', 'Succeeded'] && object.status.phase != oldObject.status.phase"
)
_IS_CONTROLLED = "{}.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))"
# As when a drain starts the new pod first. Its owner replaces it at once, and the new pod should get its place.
_IS_RELEASED = f"{_IS_MARKED} && {_IS_CONTROLLED.format('oldObject')} && !{_IS_CONTROLLED.format('object')}"


def webhook(settings: Settings, api: KubeApi, store: Store) -> Webhook:
    kinds = WorkloadKinds(api, settings.namespace)
    pods = PodReviews(api, store, kinds)
    spreads = validating.SpreadReviews(api, kinds, settings.spread_recovery_seconds, pods.note_change)
    # The webhook's own pods, and the cluster's, must never depend on the webhook.
    excluded = [
        {
            "key": "kubernetes.io/metadata.name",
            "operator": "NotIn",
            "values": sorted({"kube-system", settings.namespace}),
        },
        {"key": "control-plane", "operator": "DoesNotExist"},
    ]

    def of_pods(operation: str, resource: str, seconds: int, only_if: str = "true") -> JsonObject:
        return {
            **_registration(POD, resource, [operation], seconds),
            "namespaceSelector": {"matchExpressions": excluded},
            "matchConditions": [{"name": "relevant", "expression": only_if}],
        }

    creates = of_pods("CREATE", "pods", 5, _IS_OWNED) | {"failurePolicy": settings.webhook_failure_policy}
    hooks = [
        Hook("create-pod", MUTATING, creates, pods.create),
        Hook("delete-pod", VALIDATING, of_pods("DELETE", "pods", 3, _IS_MARKED), pods.leave),
        Hook("end-pod", VALIDATING, of_pods("UPDATE", "pods/status", 3, _ENDS), pods.leave),
        Hook("release-pod", VALIDATING, of_pods("UPDATE", "pods", 3, _IS_RELEASED), pods.leave),
        Hook("evict-pod", VALIDATING, of_pods("CREATE", "pods/eviction", 3), pods.evict),
        Hook("validate", VALIDATING, _registration(SPREAD, SPREAD.plural, ["CREATE", "UPDATE"], 10), spreads.review),
    ]
    return Webhook(hooks, partial(validating.is_called, api, settings.namespace))


def _registration(kind: Kind, resource: str, operations: list[str], seconds: int) -> JsonObject:
    group, _, version = kind.api_version.rpartition("/")
    rule = {"apiGroups": [group], "apiVersions": [version], "resources": [resource], "operations": operations}
    return {"rules": [rule], "failurePolicy": "Ignore", "timeoutSeconds": seconds}
