"""A group of machines at any provider, each with a pod that no other node has room for."""

from itertools import count

from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.sandbox.karpenter.api import claim_provider_id
from orchestrator.sandbox.karpenter.launch import LAUNCH
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually

NAME = "workers"
LARGE = {"cpu": "3"}


class Group:
    def __init__(self, provider, site, fleet, stepper):
        self.provider, self.site, self.fleet, self.stepper = provider, site, fleet, stepper

    def start(self, size=2, **more):
        self.nodes = self.site.add_group(NAME, size, **more)
        self.fleet.workload("web", size, needs=LARGE)
        self.first_machines = set(self.site.machines(NAME))
        # The newest, since a provider that chose for itself would end the oldest.
        self.old = self.nodes[-1]
        self.old_machine = self.fleet.node(self.old)["spec"]["providerID"]
        return self

    @property
    def naming(self):
        """The other providers are found from the node."""
        return {"provider": self.provider} if self.provider in ("autoscaler", "webhook") else {}

    def submit(self, command_id="c", **fields):
        self.stepper.client.submit(id=command_id, **{"candidates": [self.old], "launch": True, **self.naming, **fields})

    def until(self, reached, command_id="c"):
        return self.stepper.until(reached, command_id)

    def until_grown(self):
        """Until the provider has been asked for a machine."""
        self.until(lambda _: self.site.size(NAME) > len(self.nodes))

    def node_names(self):
        return sorted(map(name_of, self.fleet.api.items(NODE)))

    def assert_ends_with(self, kept, new, launched):
        """`kept` are provider IDs, and `new` counts the others."""
        size = len(kept) + new
        eventually(lambda: len(self.site.machines(NAME)) == len(self.node_names()) == size == self.site.size(NAME))
        assert set(self.site.machines(NAME)) & self.first_machines == kept
        assert self.site.launched(NAME) == len(self.nodes) + launched
        eventually(lambda: (self.fleet.marked(), self.fleet.cordoned(), self.fleet.placeholders()) == ([], [], []))
        assert self.stepper.claims() == {}
        eventually(lambda: None not in self.fleet.homes("web") and len(self.fleet.homes("web")) == len(self.nodes))

    def assert_replaced(self, others=0):
        self.assert_ends_with(self.first_machines - {self.old_machine}, 1 + others, 1 + others)

    def assert_unchanged(self, launched=0):
        self.assert_ends_with(self.first_machines, 0, launched)


class KarpenterSite:
    """A NodePool, as a `Site`."""

    env = {}

    def __init__(self, fleet):
        self._fleet = fleet
        self._started, self._numbers = set(), count()

    def add_group(self, name, size):
        self._fleet.pool(name)
        self._fleet.patch(NODE_POOL, name, {"spec": {"template": {"metadata": {"labels": {GROUP_LABEL: name}}}}})
        self.scale(name, size)
        return [f"{name}-{number}" for number in range(size)]

    def set_launch_mode(self, group, mode):
        annotations = {LAUNCH: {"join": None, "no-capacity": "stall", "stall": "hold"}[mode]}
        self._fleet.patch(NODE_POOL, group, {"spec": {"template": {"metadata": {"annotations": annotations}}}})
        for claim in self._fleet.claim_names() if mode == "join" else []:
            self._fleet.annotate(NODE_CLAIM, claim, annotations)

    def scale(self, group, size):
        """Ends the oldest."""
        for provider_id in self.machines(group)[: max(0, self.size(group) - size)]:
            self.end(provider_id)
        names = [f"{group}-{next(self._numbers)}" for _ in range(self.size(group), size)]
        pool = self._fleet.api.get(NODE_POOL, group)["spec"]["template"]["metadata"]
        mode = pool.get("annotations", {}).get(LAUNCH)
        self._fleet.nodes(*names, pool=group, launch=mode)

    def end(self, provider_id):
        """Nothing takes its place, since a NodePool is kept at no size."""
        fleet = self._fleet
        (claim,) = (each for each in fleet.api.items(NODE_CLAIM) if claim_provider_id(each) == provider_id)
        self._started.add(provider_id)
        for node in (each for each in fleet.api.items(NODE) if provider_id_of(each) == provider_id):
            # Karpenter does not drain a machine that is no longer there.
            fleet.patch(NODE, name_of(node), {"metadata": {"finalizers": None}})
            fleet.api.request("DELETE", NODE.path_of(node))
        fleet.api.request("DELETE", NODE_CLAIM.path_of(claim))
        eventually(lambda: provider_id not in self.machines(NAME))

    def size(self, group):
        self.machines(group)
        return len(self._fleet.claim_names())

    def machines(self, group):
        found = list(map(claim_provider_id, sorted(self._fleet.api.items(NODE_CLAIM), key=created_at)))
        self._started |= set(filter(None, found))
        return list(filter(None, found))

    def launched(self, group):
        self.machines(group)
        return len(self._started)
