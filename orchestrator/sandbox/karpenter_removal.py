"""The half of the Karpenter stand-in that takes machines away, with no more regard for us than the real one."""

from contextlib import suppress

from orchestrator.api.durations import parse_duration
from orchestrator.kube.errors import TooManyRequests
from orchestrator.kube.karpenter import (
    DISRUPTED_TAINT,
    DO_NOT_DISRUPT,
    NODE_CLAIM,
    NODE_POOL,
    POOL_LABEL,
    has_disrupted_taint,
    provider_id_of,
)
from orchestrator.kube.objects import (
    NODE,
    POD,
    Kind,
    Object,
    annotations_of,
    is_deleting,
    is_true,
    labels_of,
    name_of,
    taints_of,
)
from orchestrator.kube.pods import is_workload, tolerates
from orchestrator.sandbox.karpenter_launch import FINALIZER
from orchestrator.sandbox.simulation import PREFIX, Simulation

# On a Node: Karpenter has a command of its own for it, and so keeps its taint there.
QUEUED = PREFIX + "karpenter-queued"
# The real one takes 15 to 25 s to act on an empty node.
_VALIDATION_SECONDS = 2
# The real one gives up on a pod a minute after its grace period.
_DEAD_POD_SECONDS = 2


class Remover:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._api = simulation.api

    def tend_claim(self, claim: Object) -> None:
        if not is_deleting(claim):
            self._consolidate(claim)
            return
        # Read live: a Node that registered a moment ago would otherwise be left behind.
        nodes = self._api.items(NODE) if provider_id_of(claim) and not self._node_of(claim) else []
        node = self._node_of(claim) or next((n for n in nodes if provider_id_of(n) == provider_id_of(claim)), None)
        if node is None:
            self._release(NODE_CLAIM, claim)
        elif not is_deleting(node):
            self._api.delete(NODE, node)

    def tend_node(self, node: Object) -> None:
        if FINALIZER not in node["metadata"].get("finalizers", []):
            return
        wants_taint = is_deleting(node) or QUEUED in annotations_of(node)
        if wants_taint != has_disrupted_taint(node):
            taints = [taint for taint in taints_of(node) if taint["key"] != DISRUPTED_TAINT]
            taints += [{"key": DISRUPTED_TAINT, "effect": "NoSchedule"}] if wants_taint else []
            self._api.merge(NODE, node, {"spec": {"taints": taints}})
        elif is_deleting(node):
            self._drain(node)

    def _consolidate(self, claim: Object) -> None:
        node = self._node_of(claim)
        pool = self._simulation.objects(NODE_POOL).get(labels_of(claim).get(POOL_LABEL, ""))
        if not node or not pool or not is_true(claim, "Initialized"):
            return
        after = pool["spec"].get("disruption", {}).get("consolidateAfter", "0s")
        # Only the Node's copy of the guard counts, and our taint counts for nothing.
        if after == "Never" or annotations_of(node).get(DO_NOT_DISRUPT) == "true" or self._workloads(node):
            return
        patience = 0 if after == "0s" else parse_duration(after).total_seconds()
        if self._simulation.has_lasted(claim, "empty", patience + _VALIDATION_SECONDS):
            self._api.delete(NODE_CLAIM, claim)

    def _drain(self, node: Object) -> None:
        for claim in self._simulation.objects(NODE_CLAIM).values():
            if provider_id_of(claim) == provider_id_of(node) and not is_deleting(claim):
                self._api.delete(NODE_CLAIM, claim)
        pods = [pod for pod in self._workloads(node) if not tolerates(pod, DISRUPTED_TAINT)]
        if not is_true(node, "Ready"):
            lasted = self._simulation.has_lasted
            pods = [pod for pod in pods if not (is_deleting(pod) and lasted(pod, "dead", _DEAD_POD_SECONDS))]
        for pod in pods:
            if not is_deleting(pod) and annotations_of(pod).get(DO_NOT_DISRUPT) != "true":
                with suppress(TooManyRequests):
                    self._api.evict(pod)
        if not pods:
            self._release(NODE, node)

    def _node_of(self, claim: Object) -> Object | None:
        node = self._simulation.objects(NODE).get(claim.get("status", {}).get("nodeName", ""))
        return node if node and provider_id_of(node) == provider_id_of(claim) else None

    def _workloads(self, node: Object) -> list[Object]:
        pods = self._simulation.objects(POD).values()
        here = (pod for pod in pods if pod["spec"].get("nodeName") == name_of(node))
        # A pod that has stopped still needs its kubelet to finish its deletion.
        return [pod for pod in here if is_workload(pod) or is_deleting(pod)]

    def _release(self, kind: Kind, obj: Object) -> None:
        finalizers = obj["metadata"].get("finalizers", [])
        if FINALIZER in finalizers:
            self._api.merge(kind, obj, {"metadata": {"finalizers": [each for each in finalizers if each != FINALIZER]}})
