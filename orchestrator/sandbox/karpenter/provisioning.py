"""The part of the Karpenter stand-in that launches nodes for pods with no place to run.

It knows requests, node selectors, required node affinity and taints, and nothing of volumes or of other pods.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import product
from typing import NamedTuple, cast

from orchestrator.kube.objects.kinds import DAEMON_SET, NODE
from orchestrator.kube.objects.meta import is_deleting, is_true, labels_of, name_of, uid_of, version_of
from orchestrator.kube.objects.nodes import ARCHITECTURE, INSTANCE_TYPE, ZONE, taints_of
from orchestrator.kube.objects.pods import Resources, format_resources, is_finished, parse_resources, requests_of, total
from orchestrator.kube.objects.selectors import node_matches, satisfies
from orchestrator.kube.objects.shapes import JsonObject, Labelled, Node, Pod, PodTemplate, Quantities, Taint
from orchestrator.sandbox import events, manifests
from orchestrator.sandbox.karpenter.api import (
    CAPACITY_TYPE,
    NODE_CLAIM,
    NODE_POOL,
    NodePool,
    claim_provider_id,
    claim_taints,
)
from orchestrator.sandbox.karpenter.claims import claim_of, is_launch_pending, node_name_of, node_of
from orchestrator.sandbox.karpenter.instance_types import OS, Offering, allowed_values, offerings
from orchestrator.sandbox.karpenter.pods import (
    is_daemon,
    is_held_indefinitely,
    needs_a_place,
    pending_pods,
    pods_on,
    tolerates_all,
)
from orchestrator.sandbox.karpenter.pools import can_launch, is_static, provisions, sold_out, usage
from orchestrator.sandbox.simulation import Simulation

# Pods that appear together should share a node.
_BATCH_SECONDS = 1
_PINNED = (INSTANCE_TYPE, ZONE, CAPACITY_TYPE, ARCHITECTURE, OS)


@dataclass
class _Machine:
    """One that exists, is starting, or could be launched, and what is free on it."""

    name: str
    labels: dict[str, str]
    taints: list[Taint]
    free: Resources
    # The NodeClaim of one that is starting.
    claim: str | None = None

    def admits(self, pod: PodTemplate) -> bool:
        spec = pod["spec"]
        # The machine may not exist yet, and a selector reads only its name and labels.
        node = cast(Labelled, {"metadata": {"name": self.name, "labels": self.labels}})
        required = (
            spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
        )
        return (
            spec.get("nodeSelector", {}).items() <= self.labels.items()
            and (not required or any(node_matches(term, node) for term in required["nodeSelectorTerms"]))
            and tolerates_all(pod, self.taints)
        )

    def fits(self, pod: Pod) -> bool:
        return self.admits(pod) and all(amount <= self.free.get(name, 0) for name, amount in requests_of(pod).items())

    def take(self, pod: PodTemplate) -> None:
        for name, amount in requests_of(pod).items():
            self.free[name] = self.free.get(name, Decimal()) - amount


class _Launch(NamedTuple):
    claim: JsonObject
    pods: list[Pod]


def _launches_for_pods(pool: NodePool) -> bool:
    return provisions(pool) and not is_static(pool) and can_launch(pool)


def _rank(pool: NodePool) -> tuple[int, str]:
    return -pool["spec"].get("weight", 0), name_of(pool)


class Provisioner:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._api = simulation.api
        self._nominated: set[str] = set()

    def reconcile_pool(self, pool: NodePool) -> None:
        """Makes at most one claim. A later round sees it, and counts its room."""
        simulation = self._simulation
        if not _launches_for_pods(pool):
            return
        pods = [*pending_pods(simulation), *self._displaced_pods()]
        self._nominated &= set(map(uid_of, pods))
        waited = [simulation.has_lasted(pod, "unplaced", _BATCH_SECONDS) for pod in pods]
        if not any(waited) or is_launch_pending(simulation):
            return
        known = {(uid_of(claim), version_of(claim)) for claim in simulation.objects(NODE_CLAIM).values()}
        unplaced = self._without_room(sorted(pods, key=lambda pod: -requests_of(pod).get("cpu", 0)))
        preferred = (each for each in simulation.objects(NODE_POOL).values() if _rank(each) < _rank(pool))
        launch = self._claim_for(pool, unplaced)
        if not launch or any(_launches_for_pods(each) and self._claim_for(each, unplaced) for each in preferred):
            return
        # The cache may lack the last claim made, or its size, and then its pods would get a second one.
        live = self._api.items(NODE_CLAIM)
        if {(uid_of(each), version_of(each)) for each in live} == known and all(map(claim_provider_id, live)):
            claim = self._api.create(NODE_CLAIM, launch.claim)
            for pod in launch.pods:
                self._nominate(pod, name_of(claim))

    def _nominate(self, pod: Pod, claim: str) -> None:
        if uid_of(pod) not in self._nominated:
            self._nominated.add(uid_of(pod))
            events.record(self._api, pod, "karpenter", "Nominated", f"Pod should schedule on: nodeclaim/{claim}")

    def _displaced_pods(self) -> Iterator[Pod]:
        for node in self._simulation.objects(NODE).values():
            if self._is_leaving(node):
                pods = filter(needs_a_place, pods_on(self._simulation, name_of(node)))
                yield from (pod for pod in pods if not is_held_indefinitely(self._simulation, pod))

    def _is_leaving(self, node: Node) -> bool:
        claim = claim_of(self._simulation, node)
        return is_deleting(node) or (claim is not None and is_deleting(claim))

    def _without_room(self, pods: Sequence[Pod]) -> list[Pod]:
        machines, unplaced = list(self._existing_machines()), []
        for pod in pods:
            if machine := next((machine for machine in machines if machine.fits(pod)), None):
                machine.take(pod)
                if machine.claim:
                    self._nominate(pod, machine.claim)
            else:
                unplaced.append(pod)
        return unplaced

    def _existing_machines(self) -> Iterator[_Machine]:
        simulation, starting = self._simulation, set()
        for claim in simulation.objects(NODE_CLAIM).values():
            if not is_deleting(claim) and not (is_true(claim, "Initialized") and node_of(simulation, claim)):
                starting.add(node_name_of(claim))
                allocatable = claim.get("status", {}).get("allocatable")
                # Its startup taints will go, so only the claim's lasting ones count.
                machine = self._machine(
                    node_name_of(claim) or "", labels_of(claim), claim_taints(claim), allocatable, is_new=True
                )
                yield replace(machine, claim=name_of(claim))
        for node in simulation.objects(NODE).values():
            if name_of(node) not in starting and not self._is_leaving(node):
                yield self._machine(name_of(node), labels_of(node), taints_of(node), node["status"].get("allocatable"))

    def _machine(
        self,
        name: str,
        labels: dict[str, str],
        taints: list[Taint],
        allocatable: Quantities | None,
        is_new: bool = False,
    ) -> _Machine:
        machine = _Machine(name, labels, taints, parse_resources(allocatable))
        for pod in pods_on(self._simulation, name):
            if not is_finished(pod) and not (is_new and is_daemon(pod)):
                machine.take(pod)
        for daemon_set in self._simulation.objects(DAEMON_SET).values() if is_new else ():
            if machine.admits(daemon_set["spec"]["template"]):
                machine.take(daemon_set["spec"]["template"])
        return machine

    def _claim_for(self, pool: NodePool, pods: Sequence[Pod]) -> _Launch | None:
        """The cheapest machine that takes as many of the pods as any one machine of the pool can."""
        if not pods:
            return None
        claim = manifests.claim_from_template(pool)
        taints = pool["spec"]["template"]["spec"].get("taints") or []
        choices = [
            (offering, self._machine("", labels, taints, offering.type.allocatable, is_new=True))
            for offering, labels in self._launchable(pool, claim["metadata"]["labels"])
        ]
        placed = []
        for pod in pods:
            if fitting := [(offering, machine) for offering, machine in choices if machine.fits(pod)]:
                choices = fitting
                placed.append(pod)
                for _, machine in choices:
                    machine.take(pod)
        if not placed:
            return None
        offering, machine = choices[0]
        claim["metadata"]["labels"] = {
            key: value for key, value in machine.labels.items() if key not in offering.labels
        }
        pinned = [manifests.one_of(key, value) for key, value in offering.labels.items() if key in _PINNED]
        others = [each for each in claim["spec"]["requirements"] if each["key"] not in _PINNED]
        claim["spec"]["requirements"] = [*others, *pinned]
        claim["spec"]["resources"] = {"requests": format_resources(total(map(requests_of, placed)))}
        return _Launch(claim, placed)

    def _launchable(self, pool: NodePool, claim_labels: dict[str, str]) -> Iterator[tuple[Offering, dict[str, str]]]:
        """Each that the pool may launch now, with all its labels. The cheapest come first."""
        requirements = pool["spec"]["template"]["spec"]["requirements"]
        used, limits = usage(self._simulation, pool), parse_resources(pool["spec"].get("limits"))
        for offering in offerings(requirements):
            after = total([used, parse_resources(offering.type.capacity), {"nodes": Decimal(1)}])
            if offering.is_among(sold_out(pool)) or any(after.get(name, 0) > limit for name, limit in limits.items()):
                continue
            fixed = offering.labels | pool["spec"]["template"].get("metadata", {}).get("labels", {})
            custom = {each["key"] for each in requirements if each["operator"] == "In"} - fixed.keys()
            for values in product(*(allowed_values(requirements, key) for key in custom)):
                labels = claim_labels | fixed | dict(zip(custom, values, strict=True))
                if all(satisfies(labels.get(each["key"]), [each]) for each in requirements):
                    yield offering, labels
