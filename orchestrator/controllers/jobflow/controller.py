"""Registers the jobflow controller."""

import re

from orchestrator.api.errors import InvalidInput
from orchestrator.api.jobflow.spec import FlowSpec
from orchestrator.controllers.jobflow import events, requeue, templates
from orchestrator.controllers.jobflow.as_framework.plugins import NETWORK_POLICY
from orchestrator.controllers.jobflow.as_framework.translate import framework_for
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.controllers.jobflow.outline import draw
from orchestrator.controllers.jobflow.reconcile import reconcile as reconcile_flow
from orchestrator.controllers.jobflow.watches import FLOW_KEY, FLOW_VERSIONS, TEMPLATE_KEY, TEMPLATES, WATCHES
from orchestrator.kube import coexistence
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.install import crds
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, EVENT, SERVICE, VOLUME_CLAIM
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Backoff, Cluster, Context, Outcome
from orchestrator.sdk.fields import from_fields


def reconcile(context: Context, cluster: Cluster) -> Outcome:
    if context.key.startswith(FLOW_KEY):
        return requeue.with_retry_limits(
            context, cluster, FLOW_VERSIONS, context.key.removeprefix(FLOW_KEY), reconcile_flow
        )
    return requeue.with_retry_limits(
        context, cluster, TEMPLATES, context.key.removeprefix(TEMPLATE_KEY), templates.reconcile
    )


def definitions() -> list[JsonObject]:
    flow = crds.schema_of(FlowSpec, strict=True)
    return [
        crds.definition(JOB_FLOW, flow, crds.ANYTHING, {"Status": ".status.state.phase"}, short_names=["jf"]),
        crds.definition(JOB_TEMPLATE, crds.ANYTHING, crds.ANYTHING, {}, short_names=["jt"]),
    ]


def validate_flow(flow: Unstructured) -> str | None:
    spec, metadata = FlowSpec.parse(flow["spec"], strict=True), flow["metadata"]
    spec.check_labels(metadata.get("namespace") or "default", metadata.get("name") or "")
    spec.retries(annotations_of(flow))
    probed = (index for index, step in enumerate(spec.flows) if step.depends_on.probe)
    return next((f"flows[{index}].dependsOn.probe: it is ignored" for index in probed), None)


def validate_template(template: Unstructured) -> str | None:
    """Only Volcano can say what Volcano accepts, so what we could not run is no more than a warning."""
    try:
        framework_for("job", {"namespace": "default", "annotations": {}}, template["spec"])
    except InvalidInput as error:
        return f"{error} (so it fails where Volcano is not installed)"
    return None


def warnings(api: KubeApi) -> list[str]:
    found = coexistence.warnings(api, ORIGINAL, JOB_FLOW, JOB_TEMPLATE)
    if not api.serves(VOLCANO_JOB) and not api.serves(FRAMEWORK):
        found.append("nothing can run a step: install Volcano, or run with --controllers jobflow,framework")
    return found


def _has_no_flows(arguments: str, _: dict[str, str]) -> bool:
    given = re.search(r"--controllers[= ](\S+)", arguments)
    listed = set(given[1].strip("'\"").split(",")) if given else {"*"}
    return "-jobflow-controller" in listed or not listed & {"*", "jobflow-controller", "+jobflow-controller"}


ORIGINAL = coexistence.Original(
    "vc-controller-manager",
    "give Volcano --controllers=*,-sharding-controller,-jobflow-controller,-jobtemplate-controller",
    _has_no_flows,
)

CONTROLLER = from_fields(
    name="jobflow",
    backoff=Backoff(first=0.005, cap=1000),
    watches=WATCHES,
    reconcile=reconcile,
    crds=definitions,
    permissions=(
        Permission(JOB_FLOW, "get list watch patch"),
        Permission(JOB_FLOW, "patch", "status"),
        Permission(JOB_FLOW, "update", "finalizers"),
        Permission(JOB_TEMPLATE, "get list watch"),
        Permission(JOB_TEMPLATE, "patch", "status"),
        Permission(VOLCANO_JOB, "get list watch create delete"),
        Permission(FRAMEWORK, "get list watch create patch delete"),
        Permission(FRAMEWORK, "update", "finalizers"),
        *(Permission(kind, "get create") for kind in (SERVICE, CONFIG_MAP, NETWORK_POLICY, VOLUME_CLAIM)),
        Permission(EVENT, "create"),
    ),
    page=("Job flows", JOB_FLOW, draw),
    validators={JOB_FLOW: validate_flow, JOB_TEMPLATE: validate_template},
    warnings=warnings,
    metrics=(events.FINISHED, events.DROPPED),
)
