"""A new cluster for each run, with its old nodes and its workloads on them."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.race.observer import watching
from benchmarks.race.workloads import Fleet
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.kinds import NAMESPACE, NODE, PDB, POD, Kind
from orchestrator.kube.objects.meta import (
    condition,
    created_at,
    full_name,
    is_true,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.nodes import ZONE, taints_of
from orchestrator.sandbox import manifests, sandbox
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, NODE_POOL, POOL_HASH
from orchestrator.sandbox.peers import kwok
from orchestrator.sandbox.providers.cluster_api import manager, site
from orchestrator.sandbox.providers.cluster_api.api import MACHINE
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually

POOL = "default"
_SET_UP_SECONDS = 1200


@dataclass(frozen=True)
class Cluster:
    plane: ControlPlane
    fleet: Fleet
    # How many machines there may be beyond the fleet's.
    extra: int
    old_nodes: list[str]
    # The kind that has an object for each machine, and what serves it.
    machine_kind: Kind
    source: str

    @property
    def api(self):
        return self.plane.api


def path_in(variable):
    return Path(os.environ[variable]).absolute() if os.environ.get(variable) else None


@contextmanager
def karpenter_cluster(fleet, extra, program, is_static=False):
    """One NodePool whose budget is `extra`. Without the real program, the sandbox's stand-in serves it."""
    folder = path_in("KARPENTER_CRDS") if program else None
    with sandbox.running(manager.read_crds(folder) if folder else (), CONTROLLER.crds(), program) as plane:
        api, boot = plane.api, f"{fleet.boot:g}s"
        manifest = kwok.node_pool(POOL, budget=str(extra), types=kwok.TYPES[:1], node_class="race")
        template = manifest["spec"]["template"]
        template["spec"]["requirements"].append(manifests.one_of(ZONE, "test-zone-a"))
        if program:
            kwok.add_node_class(api, "race", boot)
        elif fleet.boot:
            template["metadata"]["annotations"] = {PREFIX + "boot-delay": boot}
        if is_static:
            manifest["spec"]["replicas"] = fleet.nodes
        api.create(NODE_POOL, manifest)
        eventually(lambda: POOL_HASH in api.get(NODE_POOL, POOL)["metadata"].get("annotations", {}))
        pool = plane.wait_for_condition(NODE_POOL, manifest, "Ready")
        # They boot as slowly as the new ones will, since a forecast has nothing else to go by.
        if not is_static:
            in_parallel(lambda _: api.create(NODE_CLAIM, manifests.claim_from_template(pool)), range(fleet.nodes))
        _await_all(api, NODE_CLAIM, fleet.nodes, lambda claim: is_true(claim, "Initialized"))
        yield Cluster(plane, fleet, extra, _await_nodes(api, fleet), NODE_CLAIM, "Karpenter" if program else "stand-in")


@contextmanager
def cluster_api_cluster(fleet, extra):
    """One MachineDeployment."""
    with (
        sandbox.running() as plane,
        site.running(plane, path_in("CLUSTER_API"), path_in("CLUSTER_API_CRDS")) as machines,
    ):
        machines.add_group(POOL, fleet.nodes, boot_seconds=fleet.boot)
        yield Cluster(plane, fleet, extra, _await_nodes(plane.api, fleet), MACHINE, "Cluster API")


def add_workloads(cluster, seed):
    """Returns once all are Ready. Their pods are bound here, since the scheduler would mix them anew each time."""
    api, fleet = cluster.api, cluster.fleet
    workloads, places = fleet.workloads(), fleet.places(cluster.old_nodes, seed)
    unbound, seen, ready = [], set(), set()

    def note(pod, _is_gone, _now):
        if uid_of(pod) not in seen:
            seen.add(uid_of(pod))
            unbound.append((pod, places[full_name(labels_of(pod)["app"], namespace_of(pod))].pop()))
        if is_true(pod, "Ready"):
            ready.add(uid_of(pod))

    def bind(placed):
        pod, node = placed
        binding = {"metadata": {"name": name_of(pod)}, "target": {"name": node}}
        api.request("POST", POD.path_of(pod, "binding"), {"apiVersion": "v1", "kind": "Binding", **binding})

    def are_ready():
        in_parallel(bind, [unbound.pop() for _ in range(len(unbound))])
        return len(ready) == fleet.nodes * fleet.pods_per_node

    with cluster.plane.without_scheduler(), watching(api, {POD: note}):
        for name in {each.namespace for each in workloads}:
            api.create(NAMESPACE, NAMESPACE.new({"name": name}))
        in_parallel(lambda made: api.create(*made), [made for each in workloads for made in fleet.manifests(each)])
        eventually(are_ready, timeout=_SET_UP_SECONDS)
    budgets = sum(bool(each.max_unavailable) for each in workloads)
    _await_all(api, PDB, budgets, lambda pdb: pdb["status"]["currentHealthy"] == pdb["status"]["expectedPods"] > 0)
    _await_scheduler(api)


def _await_scheduler(api):
    # Karpenter buys no machine for a pod that a Node owns.
    owner = NODE.reference(next(api.pages(NODE, limit="1"))["items"][0])
    spec = {"nodeSelector": {"no-such": "node"}, "containers": [{"name": "main", "image": "simulated"}]}
    probe = api.create(POD, POD.new({"name": "probe", "namespace": "default", "ownerReferences": [owner]}, spec=spec))
    eventually(lambda: condition(api.get(POD, "probe", "default"), "PodScheduled"), timeout=_SET_UP_SECONDS)
    api.delete(POD, probe)


def _await_nodes(api, fleet):
    """Their names, the oldest first."""
    nodes = _await_all(api, NODE, fleet.nodes, lambda node: is_true(node, "Ready") and not taints_of(node))
    return [name_of(each) for each in sorted(nodes, key=lambda node: (created_at(node), name_of(node)))]


def _await_all(api, kind, count, is_ready):
    ready = {}

    def note(obj, is_gone, _now):
        ready.pop(uid_of(obj), None)
        if not is_gone and is_ready(obj):
            ready[uid_of(obj)] = obj

    with watching(api, {kind: note}) as lock:
        eventually(lambda: len(ready) == count, timeout=_SET_UP_SECONDS)
        with lock:
            return list(ready.values())
