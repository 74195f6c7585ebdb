"""The part of the Karpenter stand-in that turns a NodeClaim into a Node."""

from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of, is_deleting, is_true, labels_of, name_of, pick, uid_of
from orchestrator.kube.objects.nodes import HOSTNAME, INSTANCE_TYPE, taints_of
from orchestrator.kube.objects.pods import parse_resources
from orchestrator.kube.objects.shapes import Node, Taint
from orchestrator.sandbox.karpenter.api import FINALIZER, NODE_CLAIM, NodeClaim, claim_taints
from orchestrator.sandbox.karpenter.claims import node_of, pool_of, update_status
from orchestrator.sandbox.karpenter.instance_types import Offering, offerings
from orchestrator.sandbox.karpenter.pools import sold_out
from orchestrator.sandbox.kubelet import MACHINE_LABEL
from orchestrator.sandbox.simulation import PREFIX, Simulation, new_condition, seconds

# `fail`: no capacity, so the claim is deleted. `stall`: never launched. `hold`: registered, never initialized.
LAUNCH = PREFIX + "launch"
_NODE_NAME = PREFIX + "node-name"
# The keys, or their beginnings, of taints that a healthy node loses as it starts.
_EPHEMERAL_TAINTS = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "readiness.k8s.io/",
)
# Every Node is unready for a moment, and that is not worth a write.
_QUIET_SECONDS = 1


class Launcher:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._api = simulation.api

    def reconcile_claim(self, claim: NodeClaim) -> None:
        mode = annotations_of(claim).get(LAUNCH)
        if is_deleting(claim):
            return
        # From the first sight of the claim, so that the writes of its launch do not lengthen the boot.
        is_stalled = mode == "stall" and not is_true(claim, "Launched")
        is_booting = not is_stalled and not is_true(claim, "Registered")
        has_booted = is_booting and self._simulation.has_lasted(claim, "booting", seconds(claim, "boot-delay"))
        if FINALIZER not in claim["metadata"].get("finalizers", []):
            finalizers = [*claim["metadata"].get("finalizers", []), FINALIZER]
            self._api.merge(NODE_CLAIM, claim, {"metadata": {"finalizers": finalizers}})
        elif not is_true(claim, "Launched"):
            self._launch(claim, mode)
        elif not is_true(claim, "Registered"):
            if has_booted:
                self._register(claim)
        elif not is_true(claim, "Initialized") and mode != "hold":
            self._initialize(claim)

    def _launch(self, claim: NodeClaim, mode: str | None) -> None:
        requirements, unavailable = claim["spec"]["requirements"], sold_out(pool_of(self._simulation, claim))
        if mode == "stall" or not any(
            each["key"] == INSTANCE_TYPE and each["operator"] == "In" for each in requirements
        ):
            why = "the launch is stalled" if mode == "stall" else f"no `In` requirement on {INSTANCE_TYPE}"
            waiting = [
                new_condition(stage, "Unknown", "AwaitingReconciliation") for stage in ("Registered", "Initialized")
            ]
            update_status(self._simulation, claim, new_condition("Launched", "Unknown", "LaunchFailed", why), *waiting)
        elif mode != "fail" and (left := [each for each in offerings(requirements) if not each.is_among(unavailable)]):
            self._start_machine(claim, left[0])
        else:
            self._api.delete(NODE_CLAIM, claim)

    def _start_machine(self, claim: NodeClaim, offering: Offering) -> None:
        # With the KWOK provider a Node's hostname label is not its name, and nothing may count on that.
        is_kwok = offering.type.is_sized and _NODE_NAME not in annotations_of(claim)
        # Custom labels are not derived from requirements, and the claim's own labels win.
        labels = offering.labels | ({HOSTNAME: name_of(claim)} if is_kwok else {}) | labels_of(claim)
        claim = self._api.merge(NODE_CLAIM, claim, {"metadata": {"labels": labels}})
        # A machine has whatever else is asked of it, such as GPUs.
        requests = _requests(claim)
        update_status(
            self._simulation,
            claim,
            new_condition("Launched", "True"),
            providerID=f"sandbox://{uid_of(claim)}",
            capacity=requests | offering.type.capacity,
            allocatable=requests | offering.type.allocatable,
        )

    def _register(self, claim: NodeClaim) -> None:
        name = annotations_of(claim).get(_NODE_NAME, f"node-{uid_of(claim)[:8]}")
        if self._api.get(NODE, name) is None:
            metadata = {
                "name": name,
                "labels": {
                    HOSTNAME: name,
                    **labels_of(claim),
                    MACHINE_LABEL: "true",
                    "karpenter.sh/registered": "true",
                },
                # Copied now, and never again.
                "annotations": annotations_of(claim),
                "finalizers": [FINALIZER],
                "ownerReferences": [{**NODE_CLAIM.reference(claim), "blockOwnerDeletion": True}],
            }
            taints = {_identity(each): each for each in [*_startup_taints(claim), *claim_taints(claim)]}
            spec = {"providerID": claim["status"]["providerID"], "taints": list(taints.values())}
            self._api.create(
                NODE, NODE.new(metadata, spec=spec, status=pick(claim["status"], "capacity", "allocatable"))
            )
        update_status(self._simulation, claim, new_condition("Registered", "True"), nodeName=name)

    def _initialize(self, claim: NodeClaim) -> None:
        node = node_of(self._simulation, claim)
        if node is None:
            return
        if cause := _why_uninitialized(claim, node):
            if self._simulation.has_lasted(claim, "initializing", _QUIET_SECONDS):
                update_status(self._simulation, claim, new_condition("Initialized", "Unknown", *cause))
        else:
            self._api.merge(NODE, node, {"metadata": {"labels": {"karpenter.sh/initialized": "true"}}})
            update_status(self._simulation, claim, new_condition("Initialized", "True"), new_condition("Ready", "True"))


def _why_uninitialized(claim: NodeClaim, node: Node) -> tuple[str, str] | None:
    """The reason and message for which a registered claim is not initialized."""
    if not is_true(node, "Ready"):
        return "NodeNotReady", "the Node is not Ready"
    startup = set(map(_identity, _startup_taints(claim)))
    if left := [each["key"] for each in taints_of(node) if _identity(each) in startup]:
        return "StartupTaintsExist", f"the Node has the startup taint {left[0]}"
    if left := [each["key"] for each in taints_of(node) if each["key"].startswith(_EPHEMERAL_TAINTS)]:
        return "KnownEphemeralTaintsExist", f"the Node has the taint {left[0]}"
    allocatable = parse_resources(node["status"].get("allocatable"))
    if left := [
        name for name, amount in parse_resources(_requests(claim)).items() if amount and not allocatable.get(name)
    ]:
        return "ResourceNotRegistered", f"the Node has no allocatable {left[0]}"
    return None


def _requests(claim: NodeClaim) -> dict[str, str]:
    return dict(claim["spec"].get("resources", {}).get("requests") or {})


def _startup_taints(claim: NodeClaim) -> list[Taint]:
    return claim["spec"].get("startupTaints") or []


def _identity(taint: Taint) -> tuple[str, str]:
    return taint["key"], taint["effect"]
