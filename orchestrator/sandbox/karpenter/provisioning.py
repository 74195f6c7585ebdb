"""The part of the Karpenter stand-in that launches nodes for pods with no place to run.

It knows requests, node selectors, required node affinity and taints, and nothing of volumes or of other pods.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import product

from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    NODE_CLAIM,
    NODE_POOL,
    provider_id_of,
)
from orchestrator.kube.objects.kinds import DAEMON_SET, NODE
from orchestrator.kube.objects.meta import is_deleting, is_true, labels_of, name_of, uid_of, version_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE, taints_of
from orchestrator.kube.objects.pods import Resources, format_resources, is_finished, parse_resources, requests_of, total
from orchestrator.kube.objects.selectors import node_matches, satisfies
from orchestrator.kube.objects.shapes import Object
from orchestrator.sandbox import manifests
from orchestrator.sandbox.karpenter.claims import claim_of, is_launch_pending, node_name_of, node_of
from orchestrator.sandbox.karpenter.instance_types import ARCH, OS, Offering, allowed_values, offerings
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
_PINNED = (INSTANCE_TYPE, ZONE, CAPACITY_TYPE, ARCH, OS)


@dataclass
class _Capacity:
    """What is free on a machine that exists, is starting, or could be launched."""

    name: str
    labels: dict[str, str]
    taints: list[Object]
    free: Resources

    def admits(self, pod: Object) -> bool:
        spec, node = pod["spec"], {"metadata": {"name": self.name, "labels": self.labels}}
        required = (
            spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
        )
        return (
            spec.get("nodeSelector", {}).items() <= self.labels.items()
            and (not required or any(node_matches(term, node) for term in required["nodeSelectorTerms"]))
            and tolerates_all(pod, self.taints)
        )

    def fits(self, pod: Object) -> bool:
        return self.admits(pod) and all(amount <= self.free.get(name, 0) for name, amount in requests_of(pod).items())

    def take(self, pod: Object) -> None:
        for name, amount in requests_of(pod).items():
            self.free[name] = self.free.get(name, Decimal()) - amount


def _launches_for_pods(pool: Object) -> bool:
    return provisions(pool) and not is_static(pool) and can_launch(pool)


def _rank(pool: Object) -> tuple[int, str]:
    return -pool["spec"].get("weight", 0), name_of(pool)


class Provisioner:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._api = simulation.api

    def reconcile_pool(self, pool: Object) -> None:
        """Makes at most one claim. A later round sees it, and counts its room."""
        simulation = self._simulation
        if not _launches_for_pods(pool):
            return
        pods = [*pending_pods(simulation), *self._displaced_pods()]
        waited = [simulation.has_lasted(pod, "unplaced", _BATCH_SECONDS) for pod in pods]
        if not any(waited) or is_launch_pending(simulation):
            return
        known = {(uid_of(claim), version_of(claim)) for claim in simulation.objects(NODE_CLAIM).values()}
        unplaced = self._without_room(sorted(pods, key=lambda pod: -requests_of(pod).get("cpu", 0)))
        preferred = (each for each in simulation.objects(NODE_POOL).values() if _rank(each) < _rank(pool))
        claim = self._claim_for(pool, unplaced)
        if not claim or any(_launches_for_pods(each) and self._claim_for(each, unplaced) for each in preferred):
            return
        # The cache may lack the last claim made, or its size, and then its pods would get a second one.
        live = self._api.items(NODE_CLAIM)
        if {(uid_of(each), version_of(each)) for each in live} == known and all(map(provider_id_of, live)):
            self._api.create(NODE_CLAIM, claim)

    def _displaced_pods(self) -> Iterator[Object]:
        for node in self._simulation.objects(NODE).values():
            if self._is_leaving(node):
                pods = filter(needs_a_place, pods_on(self._simulation, name_of(node)))
                yield from (pod for pod in pods if not is_held_indefinitely(self._simulation, pod))

    def _is_leaving(self, node: Object) -> bool:
        claim = claim_of(self._simulation, node)
        return is_deleting(node) or (claim is not None and is_deleting(claim))

    def _without_room(self, pods: Sequence[Object]) -> list[Object]:
        rooms, unplaced = list(self._rooms()), []
        for pod in pods:
            if room := next((room for room in rooms if room.fits(pod)), None):
                room.take(pod)
            else:
                unplaced.append(pod)
        return unplaced

    def _rooms(self) -> Iterator[_Capacity]:
        simulation, starting = self._simulation, set()
        for claim in simulation.objects(NODE_CLAIM).values():
            if not is_deleting(claim) and not (is_true(claim, "Initialized") and node_of(simulation, claim)):
                starting.add(node_name_of(claim))
                allocatable = claim.get("status", {}).get("allocatable")
                # Its startup taints will go, so only the claim's lasting ones count.
                yield self._room(
                    node_name_of(claim) or "", labels_of(claim), taints_of(claim), allocatable, is_new=True
                )
        for node in simulation.objects(NODE).values():
            if name_of(node) not in starting and not self._is_leaving(node):
                yield self._room(name_of(node), labels_of(node), taints_of(node), node["status"].get("allocatable"))

    def _room(
        self, name: str, labels: dict[str, str], taints: list[Object], allocatable: Object | None, is_new: bool = False
    ) -> _Capacity:
        room = _Capacity(name, labels, taints, parse_resources(allocatable))
        for pod in pods_on(self._simulation, name):
            if not is_finished(pod) and not (is_new and is_daemon(pod)):
                room.take(pod)
        for daemon_set in self._simulation.objects(DAEMON_SET).values() if is_new else ():
            if room.admits(daemon_set["spec"]["template"]):
                room.take(daemon_set["spec"]["template"])
        return room

    def _claim_for(self, pool: Object, pods: Sequence[Object]) -> Object | None:
        """The cheapest machine that takes as many of the pods as any one machine of the pool can."""
        if not pods:
            return None
        claim = manifests.claim_from_template(pool)
        choices = [
            (offering, self._room("", labels, taints_of(claim), offering.type.allocatable, is_new=True))
            for offering, labels in self._machines(pool, claim)
        ]
        placed = []
        for pod in pods:
            if fitting := [(offering, room) for offering, room in choices if room.fits(pod)]:
                choices = fitting
                placed.append(pod)
                for _, room in choices:
                    room.take(pod)
        if not placed:
            return None
        offering, room = choices[0]
        claim["metadata"]["labels"] = {key: value for key, value in room.labels.items() if key not in offering.labels}
        pinned = [manifests.one_of(key, value) for key, value in offering.labels.items() if key in _PINNED]
        others = [each for each in claim["spec"]["requirements"] if each["key"] not in _PINNED]
        claim["spec"]["requirements"] = [*others, *pinned]
        claim["spec"]["resources"] = {"requests": format_resources(total(map(requests_of, placed)))}
        return claim

    def _machines(self, pool: Object, claim: Object) -> Iterator[tuple[Offering, dict[str, str]]]:
        """Each that the pool may launch now, with all its labels. The cheapest come first."""
        requirements = claim["spec"]["requirements"]
        used, limits = usage(self._simulation, pool), parse_resources(pool["spec"].get("limits"))
        for offering in offerings(requirements):
            after = total([used, parse_resources(offering.type.capacity), {"nodes": Decimal(1)}])
            if offering.is_among(sold_out(pool)) or any(after.get(name, 0) > limit for name, limit in limits.items()):
                continue
            fixed = offering.labels | pool["spec"]["template"].get("metadata", {}).get("labels", {})
            custom = {each["key"] for each in requirements if each["operator"] == "In"} - fixed.keys()
            for values in product(*(allowed_values(requirements, key) for key in custom)):
                labels = labels_of(claim) | fixed | dict(zip(custom, values, strict=True))
                if all(satisfies(labels.get(each["key"]), [each]) for each in requirements):
                    yield offering, labels
