"""Registers the spread controller."""

from orchestrator.api.spread import SpreadSpec
from orchestrator.controllers.spread import original, pod_updates, workloads
from orchestrator.controllers.spread.outline import draw
from orchestrator.controllers.spread.reconcile import RESCHEDULED, reconcile, settings
from orchestrator.controllers.spread.validation import check_rules
from orchestrator.controllers.spread.watches import OTHER_WATCHES, SPREAD_WATCH
from orchestrator.controllers.spread.webhook.dry_run import POD_TEMPLATE
from orchestrator.controllers.spread.webhook.hooks import webhook
from orchestrator.controllers.spread.workload_kinds import CONFIGURATION
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import CONFIG_MAP, EVENT, NODE, POD
from orchestrator.kube.objects.permissions import OUR_NAMESPACE
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.kube.objects.spreads import SPREAD
from orchestrator.sdk import Backoff, Controller, Permission

_SHARED_PERMISSIONS = (
    *(Permission(kind, "get") for kind in (workloads.CLONE_SET, workloads.ADVANCED_STATEFUL_SET)),
    Permission(CONFIG_MAP, "get", names=(CONFIGURATION,)),
    Permission(POD_TEMPLATE, "create"),
)


def definitions() -> list[JsonObject]:
    columns = {
        "WorkloadName": ".spec.targetRef.name",
        "WorkloadKind": ".spec.targetRef.kind",
        "Strategy": ".spec.scheduleStrategy.type",
    }
    schema = crds.schema_of(SpreadSpec, strict=True)
    return [crds.definition(SPREAD, schema, crds.ANYTHING, columns, short_names=["ws"])]


def validate(spread: Unstructured) -> str | None:
    spec = SpreadSpec.parse(spread["spec"], strict=True)
    check_rules(spec, settings().spread_recovery_seconds)
    if spec.target_ref.group_kind not in workloads.BUILT_IN:
        return f"targetRef: {spec.target_ref.kind} must be listed in the ConfigMap {CONFIGURATION}"
    for index, subset in enumerate(spec.subsets):
        if unknown := subset.patch.keys() - {"metadata", "spec"}:
            return f"subsets[{index}].patch.{min(unknown)}: it has no effect; a patch has metadata and spec"
    return None


CONTROLLER = Controller("spread", Backoff(first=0.1, cap=10))
CONTROLLER.reconciler(SPREAD_WATCH)(reconcile)
CONTROLLER.watch(*OTHER_WATCHES)
CONTROLLER.install(definitions)
CONTROLLER.allow(
    *(Permission(kind, "get") for kind in (SPREAD, NODE, *workloads.CACHED)),
    Permission(SPREAD, "patch", "status"),
    Permission(POD, "get patch delete"),
    *_SHARED_PERMISSIONS,
    Permission(EVENT, "create"),
)
CONTROLLER.webhook = webhook
CONTROLLER.webhook_permissions = (
    Permission(SPREAD, "list"),
    Permission(SPREAD, "create", namespace=OUR_NAMESPACE),
    *(Permission(kind, "get") for kind in (POD, *workloads.CACHED)),
    *_SHARED_PERMISSIONS,
)
CONTROLLER.page("Spreads", SPREAD, draw)
CONTROLLER.validators[SPREAD] = validate
CONTROLLER.check(original.warnings)
CONTROLLER.export(pod_updates.UNSPREAD, pod_updates.ADOPTED, RESCHEDULED)
