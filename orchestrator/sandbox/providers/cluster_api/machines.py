"""The part of the stand-in that takes a Machine from its creation to its end."""

from contextlib import suppress

from orchestrator.kube.client.errors import KubeError, NotFound
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import (
    annotations_of,
    condition,
    controller_of,
    is_deleting,
    name_of,
    namespace_of,
)
from orchestrator.kube.objects.nodes import is_cordoned, provider_id_of
from orchestrator.kube.objects.pods import is_mirror
from orchestrator.kube.objects.shapes import Condition, JsonObject, Node, Pod, Unstructured
from orchestrator.sandbox.karpenter.drain import has_volumes_to_detach
from orchestrator.sandbox.karpenter.pods import is_daemon, pods_on
from orchestrator.sandbox.providers.cluster_api.api import (
    CLUSTER_LABEL,
    MACHINE,
    MACHINE_ANNOTATION,
    MACHINE_FINALIZER,
    PRE_DRAIN_HOOK,
    PRE_TERMINATE_HOOK,
    SKIP_DRAIN,
    SKIP_VOLUMES,
    node_name_of,
)
from orchestrator.sandbox.providers.cluster_api.cloud import Cloud
from orchestrator.sandbox.providers.cluster_api.drain_rules import Behaviour, DrainRules
from orchestrator.sandbox.providers.cluster_api.status import holds_still, report
from orchestrator.sandbox.simulation import Simulation, new_condition

_UNREACHABLE_GRACE_SECONDS = 1


class Lifecycle:
    def __init__(self, simulation: Simulation, cloud: Cloud) -> None:
        self._simulation = simulation
        self._api = simulation.api
        self._cloud = cloud

    def reconcile(self, machine: Unstructured) -> None:
        if holds_still(self._simulation, MACHINE, machine):
            return
        finalizers = machine["metadata"].get("finalizers", [])
        if is_deleting(machine):
            if MACHINE_FINALIZER in finalizers:
                self._delete(machine)
        elif MACHINE_FINALIZER not in finalizers:
            self._api.merge(MACHINE, machine, {"metadata": {"finalizers": [*finalizers, MACHINE_FINALIZER]}})
        else:
            self._provision(machine)

    def _provision(self, machine: Unstructured) -> None:
        provider_id = self._cloud.run(machine)
        if provider_id and "providerID" not in machine["spec"]:
            machine = self._api.merge(MACHINE, machine, {"spec": {"providerID": provider_id}})
        node = self._node_of(machine)
        if node and not _node_annotations(machine).items() <= annotations_of(node).items():
            self._api.merge(NODE, node, {"metadata": {"annotations": _node_annotations(machine)}})
        # A Machine whose Node has been deleted goes on naming it, and stays Running. No failure changes the phase.
        phase = "Running" if node or node_name_of(machine) else "Provisioned" if provider_id else "Pending"
        status: JsonObject = {"phase": phase}
        infrastructure = new_condition("InfrastructureReady", "True", "Ready")
        if provider_id is None:
            failure = self._cloud.why_not_started(machine)
            infrastructure = failure.pop("conditions")[0] | {"type": "InfrastructureReady"}
            if failure:
                status["deprecated"] = {"v1beta1": failure}
        self._report(machine, node, status, new_condition("Deleting", "False", "NotDeleting"), infrastructure)

    def _delete(self, machine: Unstructured) -> None:
        node = self._node_of(machine)
        if node is None and not node_name_of(machine):
            # Read live: a Node that registered a moment ago would otherwise be left behind.
            provider_id = machine["spec"].get("providerID")
            node = next(
                (each for each in self._api.items(NODE) if provider_id and provider_id_of(each) == provider_id), None
            )
        if reason := self._what_deletion_awaits(machine, node):
            self._report(machine, node, {"phase": "Deleting"}, new_condition("Deleting", "True", reason))
            return
        self._cloud.end(machine)
        if node:
            with suppress(NotFound):
                self._api.delete(NODE, node)
        others = [each for each in machine["metadata"]["finalizers"] if each != MACHINE_FINALIZER]
        self._api.merge(MACHINE, machine, {"metadata": {"finalizers": others}})

    def _what_deletion_awaits(self, machine: Unstructured, node: Node | None) -> str | None:
        annotations = annotations_of(machine)
        # A Machine that never had a Node has no drain, and no hook before it.
        if (node or node_name_of(machine)) and any(key.startswith(PRE_DRAIN_HOOK) for key in annotations):
            return "WaitingForPreDrainHook"
        if node and SKIP_DRAIN not in annotations and not self._drain(machine, node):
            return "DrainingNode"
        if node and SKIP_VOLUMES not in annotations and has_volumes_to_detach(self._simulation, node):
            return "WaitingForVolumeDetach"
        if any(key.startswith(PRE_TERMINATE_HOOK) for key in annotations):
            return "WaitingForPreTerminateHook"
        return None

    def _drain(self, machine: Unstructured, node: Node) -> bool:
        """Takes the next step, and returns whether no pod is left to wait for."""
        if not is_cordoned(node):
            self._api.merge(NODE, node, {"spec": {"unschedulable": True}})
            return False
        is_unreachable = condition(node, "Ready").get("status") == "Unknown"
        rules = DrainRules(self._api, machine)
        judged = [(pod, rules.behaviour_of(pod)) for pod in pods_on(self._simulation, name_of(node))]
        pods = [(pod, behaviour) for pod, behaviour in judged if not self._stays(pod, behaviour, is_unreachable)]
        for pod, behaviour in pods:
            if not is_deleting(pod) and behaviour == "Drain":
                # A refusal for one pod, such as a PodDisruptionBudget's, does not hold up the others.
                with suppress(KubeError):
                    self._api.evict(pod, _UNREACHABLE_GRACE_SECONDS if is_unreachable else None)
        return not pods

    def _stays(self, pod: Pod, behaviour: Behaviour, is_unreachable: bool) -> bool:
        """Despite its name, `WaitCompleted` waits until the pod has gone."""
        if is_daemon(pod) or is_mirror(pod) or behaviour == "Skip":
            return True
        is_stranded = is_unreachable and is_deleting(pod)
        return is_stranded and self._simulation.has_lasted(pod, "stranded", _UNREACHABLE_GRACE_SECONDS)

    def _node_of(self, machine: Unstructured) -> Node | None:
        provider_id = machine["spec"].get("providerID")
        nodes = self._simulation.group(NODE, provider_id_of, provider_id) if provider_id else ()
        return nodes[0] if nodes else None

    def _report(self, machine: Unstructured, node: Node | None, status: JsonObject, *conditions: Condition) -> None:
        healthy = _health(machine, node)
        is_ready = healthy == "True" and not is_deleting(machine)
        health = [new_condition(name, healthy) for name in ("NodeReady", "NodeHealthy")]
        readiness = [new_condition(name, str(is_ready)) for name in ("Ready", "Available")]
        if node:
            status = status | {"nodeRef": {"name": name_of(node)}}
        report(self._simulation, MACHINE, machine, status, *conditions, *health, *readiness)


def _health(machine: Unstructured, node: Node | None) -> str:
    if node:
        return condition(node, "Ready").get("status", "Unknown")
    return "False" if node_name_of(machine) else "Unknown"


def _node_annotations(machine: Unstructured) -> dict[str, str]:
    annotations = {
        MACHINE_ANNOTATION: name_of(machine),
        CLUSTER_LABEL: machine["spec"]["clusterName"],
        "cluster.x-k8s.io/cluster-namespace": namespace_of(machine),
    }
    if owner := controller_of(machine):
        annotations |= {"cluster.x-k8s.io/owner-kind": owner["kind"], "cluster.x-k8s.io/owner-name": owner["name"]}
    return annotations
