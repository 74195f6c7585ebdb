"""Pools and nodes that are made in the same way beside the stand-in and beside the real Karpenter."""

from itertools import count

from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    NODE_CLAIM,
    NODE_POOL,
    POOL_HASH,
    POOL_LABEL,
)
from orchestrator.kube.client.watch import ListWatch
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import annotations_of, condition, is_deleting, is_true, name_of, uid_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE, taints_of
from orchestrator.sandbox.karpenter.pools import PROVISION
from orchestrator.sandbox.manifests import one_of
from orchestrator.sandbox.peers import kwok
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.fleet import Fleet
from tests.support.watching import start_watches

SMALL, MEDIUM, LARGE = "c-2x-amd64-linux", "c-4x-amd64-linux", "c-16x-amd64-linux"
ZONE_A, ZONE_B, ZONE_C, ZONE_D = (f"test-zone-{letter}" for letter in "abcd")
# The real one would replace a drifted node by itself, and the stand-in never does.
NO_DRIFT = ({"nodes": "100%"}, {"nodes": "0", "reasons": ["Drifted"]})


def taint(key, effect="NoSchedule"):
    return {"key": key, "effect": effect}


class GeneratedNamesFleet(Fleet):
    """The real provider names its Nodes itself, so a Node's name says nothing of its claim's."""

    def claim(self, node):
        return next((each for each in self.api.items(NODE_CLAIM) if _node_name(each) == node), None)


class History:
    """Every state that the objects of a kind go through, as a watch shows them."""

    def __init__(self, api, kind):
        self.changes = []
        self._watch = ListWatch(api, kind, self)
        start_watches(self._watch)

    def replace(self, pages):
        self.changes += [(obj, False) for page in pages for obj in page["items"]]

    def apply(self, changes, version):
        self.changes += changes

    def fall_behind(self):
        pass

    def latest(self):
        """The last state of each, by UID, in the order in which they appeared."""
        return {uid_of(obj): obj for obj, _ in list(self.changes)}

    def close(self):
        self._watch.stop()


class Peer:
    def __init__(self, plane, fleet):
        self.is_real = plane.is_running(kwok.PROCESS)
        self.api = plane.api
        self._fleet = fleet
        self._numbers = count(1)
        self._by_hand = set()
        self._histories = []
        self._claims = self.history(NODE_CLAIM)

    def pool(
        self,
        name="default",
        types=(MEDIUM,),
        zones=(),
        capacity_types=("on-demand",),
        taints=(),
        labels=None,
        consolidate_after="Never",
        budgets=NO_DRIFT,
        requirements=(),
        boot_delay=None,
        template=None,
        **spec,
    ):
        """Returns once it is Ready. Like every real pool, it launches nodes for pods that have no place.

        `template` adds to the claims' spec (`startupTaints`), and `spec` to the pool's (`replicas`, `limits`).
        """
        node_class = f"boots-in-{boot_delay}" if boot_delay else kwok.DEFAULT_CLASS
        if self.is_real and boot_delay:
            kwok.add_node_class(self.api, node_class, boot_delay)
        pool = kwok.node_pool(name, consolidate_after, "100%", types, capacity_types, node_class)
        pool["metadata"]["annotations"] = {PROVISION: "true"}
        pool["spec"] |= spec
        pool["spec"]["disruption"]["budgets"] = list(budgets)
        delay = {PREFIX + "boot-delay": boot_delay} if boot_delay else {}
        pool["spec"]["template"]["metadata"] = {"labels": labels or {}, "annotations": delay}
        claims = pool["spec"]["template"]["spec"]
        claims |= ({"taints": list(taints)} if taints else {}) | (template or {})
        claims["requirements"] += [*requirements, *([one_of(ZONE, *zones)] if zones else [])]
        self.api.create(NODE_POOL, pool)
        self._await_pool(name)

    def change_pool(self, name="default", **spec):
        """A merge patch of its spec. Returns once Karpenter has seen it."""
        self._fleet.patch(NODE_POOL, name, {"spec": spec})
        self._await_pool(name)

    def require(self, key, *values, pool="default"):
        """Makes the pool allow only these values of a label."""
        old = self.api.get(NODE_POOL, pool)["spec"]["template"]["spec"]["requirements"]
        self.change_pool(pool, template={"spec": {"requirements": _replaced(old, [one_of(key, *values)])}})

    def nodes(self, number=1, pool="default", type=None, zone=None, capacity_type=None, labels=None):
        """Returns the names of that many new Ready Nodes. They skip the pool's boot delay and startup taints.

        A static pool would remove them as surplus: it makes its own, which `await_nodes` returns.
        """
        if self.api.get(NODE_POOL, pool) is None:
            self.pool(pool, types=[type or MEDIUM])
        pinned = {INSTANCE_TYPE: type, ZONE: zone, CAPACITY_TYPE: capacity_type}
        requirements = [one_of(key, value) for key, value in pinned.items() if value]
        claims = [self.claim(pool, requirements, labels, startupTaints=[]) for _ in range(number)]
        return [self.node_of(claim) for claim in claims]

    def claim(self, pool="default", requirements=(), labels=None, **spec):
        """Makes a NodeClaim and returns its name at once. `requirements` replace the pool's on the same keys."""
        claim = kwok.node_claim(self.api.get(NODE_POOL, pool), f"{pool}-n{next(self._numbers)}")
        claim["metadata"]["labels"] |= labels or {}
        claim["metadata"]["annotations"].pop(PREFIX + "boot-delay", None)
        claim["spec"] |= {"requirements": _replaced(claim["spec"]["requirements"], requirements), **spec}
        self._by_hand.add(name_of(claim))
        return name_of(self.api.create(NODE_CLAIM, claim))

    def node_of(self, claim, stage="Initialized"):
        """Waits until the claim has got that far, and returns its Node's name."""
        self._fleet.await_stage(claim, stage)
        return _node_name(self.api.get(NODE_CLAIM, claim))

    def await_nodes(self, number, pool="default"):
        """Waits until the pool has just that many claims, all initialized and none deleting. Returns their Nodes."""

        def settled():
            claims = self.api.items(NODE_CLAIM, labelSelector=f"{POOL_LABEL}={pool}")
            ready = [_node_name(each) for each in claims if is_true(each, "Initialized") and not is_deleting(each)]
            return len(claims) == len(ready) == number and [sorted(ready)]

        return eventually(settled)[0]

    def node_owned_pod(self, name, node, annotations=None):
        self._fleet.pod(name, node, annotations)
        owner = NODE.reference(self._fleet.node(node))
        self._fleet.patch(POD, name, {"metadata": {"ownerReferences": [owner]}}, "default")

    def untaint(self, node, key):
        """As the agent behind a startup taint would."""
        index = [each["key"] for each in taints_of(self._fleet.node(node))].index(key)
        patch = [
            {"op": "test", "path": f"/spec/taints/{index}/key", "value": key},
            {"op": "remove", "path": f"/spec/taints/{index}"},
        ]
        self.api.request("PATCH", NODE.path(node), patch, content_type="application/json-patch+json")

    def created(self):
        """The last state of every NodeClaim that there has been during the test, oldest first."""
        present = {uid_of(each) for each in self.api.items(NODE_CLAIM)}
        eventually(lambda: present <= self._claims.latest().keys())
        return list(self._claims.latest().values())

    def bought(self):
        """Those of `created` that the test did not make itself with `nodes` or `claim`."""
        return [each for each in self.created() if name_of(each) not in self._by_hand]

    def history(self, kind):
        self._histories.append(History(self.api, kind))
        return self._histories[-1]

    def close(self):
        for history in self._histories:
            history.close()
        # First, or they would launch nodes while the fleet is being wiped.
        for pool in self.api.items(NODE_POOL):
            self.api.delete(NODE_POOL, pool)

    def _await_pool(self, name):
        def is_seen():
            pool = self.api.get(NODE_POOL, name)
            is_current = condition(pool, "Ready").get("observedGeneration") == pool["metadata"]["generation"]
            return is_current and is_true(pool, "Ready") and POOL_HASH in annotations_of(pool)

        eventually(is_seen)


def _node_name(claim):
    return claim.get("status", {}).get("nodeName")


def _replaced(requirements, by):
    return [*(each for each in requirements if each["key"] not in {new["key"] for new in by}), *by]
