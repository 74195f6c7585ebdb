"""Registers the jobflow controller."""

import re

from orchestrator.api.errors import InvalidInput
from orchestrator.api.jobflow.spec import FlowSpec
from orchestrator.controllers.jobflow import events, requeue, templates, watches
from orchestrator.controllers.jobflow.as_framework.plugins import NETWORK_POLICY
from orchestrator.controllers.jobflow.as_framework.translate import framework_for
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.controllers.jobflow.outline import draw
from orchestrator.controllers.jobflow.reconcile import reconcile as reconcile_flow
from orchestrator.kube import coexistence
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.install import crds
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, EVENT, SERVICE, VOLUME_CLAIM
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Backoff, Context, Controller, Outcome, Permission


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


CONTROLLER = Controller("jobflow", Backoff(first=0.005, cap=1000))


@CONTROLLER.key_reconciler(watches.FLOW_WATCH, owns=watches.JOB_WATCHES, prefix=watches.FLOW_KEY)
def sync_flow(name: str, context: Context) -> Outcome:
    return requeue.with_retry_limits(context, watches.FLOW_VERSIONS, name, reconcile_flow)


@CONTROLLER.key_reconciler(watches.TEMPLATE_WATCH, prefix=watches.TEMPLATE_KEY)
def sync_template(name: str, context: Context) -> Outcome:
    return requeue.with_retry_limits(context, watches.TEMPLATES, name, templates.reconcile)


CONTROLLER.install(definitions)
CONTROLLER.allow(
    Permission(JOB_FLOW, "get patch"),
    Permission(JOB_TEMPLATE, "get"),
    *(Permission(kind, "patch", "status") for kind in (JOB_FLOW, JOB_TEMPLATE)),
    Permission(VOLCANO_JOB, "get create delete"),
    Permission(FRAMEWORK, "get create patch delete"),
    *(Permission(kind, "update", "finalizers") for kind in (JOB_FLOW, FRAMEWORK)),
    *(Permission(kind, "get create") for kind in (SERVICE, CONFIG_MAP, NETWORK_POLICY, VOLUME_CLAIM)),
    Permission(EVENT, "create"),
)
CONTROLLER.page("Job flows", JOB_FLOW, draw)
CONTROLLER.validators |= {JOB_FLOW: validate_flow, JOB_TEMPLATE: validate_template}
CONTROLLER.check(warnings)
CONTROLLER.export(events.FINISHED, events.DROPPED)
