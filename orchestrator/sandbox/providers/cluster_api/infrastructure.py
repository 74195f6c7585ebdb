"""The infrastructure provider under the real controllers: a machine for each SandboxMachine."""

from functools import partial
from typing import Any

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import condition, is_deleting
from orchestrator.kube.objects.shapes import Node, Unstructured
from orchestrator.sandbox.providers.cluster_api.api import INFRA_MACHINE, MACHINE, status_of
from orchestrator.sandbox.providers.cluster_api.cloud import Cloud, has_made
from orchestrator.sandbox.simulation import PREFIX, Rule, new_condition, with_conditions

_FINALIZER = PREFIX + "machine"
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")


def rules(api: KubeApi, cloud: Cloud) -> list[Rule[Any]]:
    return [Rule(INFRA_MACHINE, partial(_reconcile, api, cloud)), Rule(NODE, partial(_report_no_pressure, api))]


def _reconcile(api: KubeApi, cloud: Cloud, request: Unstructured) -> None:
    metadata = request["metadata"]
    finalizers = metadata.get("finalizers", [])
    if is_deleting(request):
        cloud.end(request)
        if _FINALIZER in finalizers:
            others = [each for each in finalizers if each != _FINALIZER]
            api.merge(INFRA_MACHINE, request, {"metadata": {"finalizers": others}})
        return
    # The contract has a provider wait for this: a MachineSet makes the request first, and may fail to make its Machine.
    if not any(map(MACHINE.is_kind_of, metadata.get("ownerReferences", []))):
        return
    if _FINALIZER not in finalizers:
        request = api.merge(INFRA_MACHINE, request, {"metadata": {"finalizers": [*finalizers, _FINALIZER]}})
    provider_id = cloud.run(request)
    if provider_id is None:
        status = cloud.why_not_started(request)
        if condition(request, "Ready").get("reason") != status["conditions"][0]["reason"]:
            api.set_status(INFRA_MACHINE, request, status)
    elif "initialization" not in status_of(request):
        request = api.merge(INFRA_MACHINE, request, {"spec": {"providerID": provider_id}})
        status = {"initialization": {"provisioned": True}, "conditions": [new_condition("Ready", "True")]}
        api.set_status(INFRA_MACHINE, request, status)


def _report_no_pressure(api: KubeApi, node: Node) -> None:
    """A Machine is not Ready until its Node has these conditions, which the sandbox's kubelet leaves out."""
    missing = [new_condition(name, "False") for name in _PRESSURES if not condition(node, name)]
    if missing and has_made(node) and condition(node, "Ready"):
        api.merge(NODE, node, {"status": {"conditions": with_conditions(node, *missing)}}, "status")
