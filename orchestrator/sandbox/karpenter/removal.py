"""The part of the Karpenter stand-in that ends deleted machines, with no more regard for us than the real one."""

from datetime import UTC, datetime

from orchestrator.api.durations import parse_go_duration
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of, is_deleting, labels_of, timestamp
from orchestrator.kube.objects.nodes import has_taint, provider_id_of, taints_of
from orchestrator.kube.objects.shapes import Condition, Node
from orchestrator.sandbox.karpenter import drain
from orchestrator.sandbox.karpenter.api import (
    DISRUPTED_TAINT,
    FINALIZER,
    NODE_CLAIM,
    NodeClaim,
    claim_provider_id,
)
from orchestrator.sandbox.karpenter.claims import claim_of, node_name_of, node_of, remove_finalizer, update_status
from orchestrator.sandbox.simulation import PREFIX, Simulation, new_condition

# On a Node: Karpenter has a command of its own for it, and so keeps its taint there.
QUEUED = PREFIX + "karpenter-queued"
_DEADLINE = "karpenter.sh/nodeclaim-termination-timestamp"
_NO_LOAD_BALANCERS = {"node.kubernetes.io/exclude-from-external-load-balancers": "karpenter"}


class Remover:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._api = simulation.api

    def reconcile_claim(self, claim: NodeClaim) -> None:
        if not is_deleting(claim):
            return
        grace = claim["spec"].get("terminationGracePeriod")
        if grace and _DEADLINE not in annotations_of(claim):
            deadline = datetime.fromisoformat(claim["metadata"]["deletionTimestamp"]) + parse_go_duration(grace)
            claim = self._api.merge(NODE_CLAIM, claim, {"metadata": {"annotations": {_DEADLINE: timestamp(deadline)}}})
        node = node_of(self._simulation, claim)
        if node is None and claim_provider_id(claim):
            # Read live: a Node that registered a moment ago would otherwise be left behind.
            name = node_name_of(claim)
            nodes = self._api.items(NODE, fieldSelector=f"metadata.name={name}") if name else self._api.items(NODE)
            node = next((each for each in nodes if provider_id_of(each) == claim_provider_id(claim)), None)
            self._simulation.look_again()
        if node is None:
            remove_finalizer(self._simulation, NODE_CLAIM, claim)
        elif not is_deleting(node):
            self._api.delete(NODE, node)

    def reconcile_node(self, node: Node) -> None:
        if FINALIZER not in node["metadata"].get("finalizers", []):
            return
        wants_taint = is_deleting(node) or QUEUED in annotations_of(node)
        labels = _NO_LOAD_BALANCERS if is_deleting(node) else {}
        if wants_taint != has_taint(node, DISRUPTED_TAINT) or not labels.items() <= labels_of(node).items():
            taints = [taint for taint in taints_of(node) if taint["key"] != DISRUPTED_TAINT]
            taints += [drain.TAINT] if wants_taint else []
            self._api.merge(NODE, node, {"metadata": {"labels": labels}, "spec": {"taints": taints}})
        elif is_deleting(node):
            self._terminate(node)

    def _terminate(self, node: Node) -> None:
        # Deadlines pass, and denied evictions come to be allowed.
        self._simulation.look_again()
        claim = claim_of(self._simulation, node)
        if claim and not is_deleting(claim):
            self._api.delete(NODE_CLAIM, claim)
            return
        noted = annotations_of(claim).get(_DEADLINE) if claim else None
        deadline = datetime.fromisoformat(noted) if noted else None
        if not drain.drain(self._simulation, node, deadline):
            self._update_status(claim, new_condition("Drained", "Unknown", "Draining"))
            return
        drained = new_condition("Drained", "True")
        if not drain.has_volumes_to_detach(self._simulation, node):
            volumes = new_condition("VolumesDetached", "True")
        elif deadline and deadline < datetime.now(UTC):
            volumes = new_condition("VolumesDetached", "False", "TerminationGracePeriodElapsed")
        else:
            self._update_status(claim, drained, new_condition("VolumesDetached", "Unknown", "AwaitingVolumeDetachment"))
            return
        self._update_status(claim, drained, volumes, new_condition("InstanceTerminating", "True"))
        remove_finalizer(self._simulation, NODE, node)

    def _update_status(self, claim: NodeClaim | None, *conditions: Condition) -> None:
        if claim:
            update_status(self._simulation, claim, *conditions)
