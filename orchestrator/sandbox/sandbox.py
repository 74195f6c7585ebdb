"""Starts and stops the whole sandbox."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from orchestrator.api.durations import parse_duration
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD
from orchestrator.kube.objects.shapes import JsonObject, Quantities
from orchestrator.sandbox import manifests
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.karpenter import stand_in
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.sandbox.kubelet import Kubelet
from orchestrator.sandbox.logs import LogServer
from orchestrator.sandbox.peers import kwok
from orchestrator.sandbox.providers.base import Site
from orchestrator.sandbox.simulation import PREFIX, Simulation

POOL = "default"
WORKLOAD = "web"
# Replacements boot slowly enough for a person to see the command wait for them.
_BOOT_DELAY = "3s"


@contextmanager
def running(
    karpenter_crds: Sequence[JsonObject] = (), other_crds: Sequence[JsonObject] = (), karpenter: Path | None = None
) -> Iterator[ControlPlane]:
    """A new, empty cluster. Nothing of it is left afterwards.

    `karpenter` is the real program with its KWOK provider, to run in place of the stand-in.
    """
    program = kwok.checked(karpenter) if karpenter else None
    with ExitStack() as stack:
        plane = ControlPlane(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="orchestrator-sandbox-"))))
        stack.callback(plane.stop)
        plane.start_api_server()
        # Of two with the same name, the first is installed.
        ours = [*manifests.karpenter_crds(), *([kwok.node_class_crd()] if program else [])]
        # Before the controller manager starts, or its garbage collector learns of them half a minute late.
        crds.install(plane.api, [*karpenter_crds, *ours, *other_crds])
        simulation = Simulation(plane.api, (NODE, POD) if program else (NODE, POD, *stand_in.KINDS))
        logs = LogServer(simulation, plane.folder)
        stack.callback(logs.stop)
        kubelet = Kubelet(simulation, logs.server_port)
        karpenters_rules = [] if program else stand_in.rules(simulation)
        stack.callback(simulation.stop)
        simulation.start([*karpenters_rules, *kubelet.rules()])
        plane.start_controllers()
        if program:
            kwok.start(plane, program)
        yield plane


def populate(plane: ControlPlane, nodes: int, plain_nodes: int = 0) -> None:
    """A NodePool with `node-1` and up, `plain-1` and up on two racks, and a Deployment with two pods for each."""
    if plane.is_running(kwok.PROCESS):
        kwok.add_node_class(plane.api, "slow", _BOOT_DELAY)
        manifest, node_claim = kwok.node_pool(POOL, "5m", budget="50%", node_class="slow"), kwok.node_claim
    else:
        manifest = manifests.node_pool(POOL, "5m", {PREFIX + "boot-delay": _BOOT_DELAY}, budget="50%")
        node_claim = manifests.node_claim
    pool = plane.wait_for_condition(NODE_POOL, plane.api.create(NODE_POOL, manifest), "Ready")
    claims = [plane.api.create(NODE_CLAIM, node_claim(pool, f"node-{n + 1}")) for n in range(nodes)]
    for claim in claims:
        plane.wait_for_condition(NODE_CLAIM, claim, "Initialized")
    for n in range(plain_nodes):
        node = plane.api.create(NODE, manifests.plain_node(f"plain-{n + 1}", {"rack": f"r{n % 2 + 1}"}))
        plane.wait_for_condition(NODE, node, "Ready")
    _add_workload(plane, nodes + plain_nodes)


def populate_site(plane: ControlPlane, site: Site, nodes: int) -> None:
    """A group named like the NodePool. Its pods fill their nodes, so that moving one takes a new machine."""
    site.add_group(POOL, nodes, maximum=2 * nodes + 1, boot_seconds=parse_duration(_BOOT_DELAY).total_seconds())
    _add_workload(plane, nodes, requests={"cpu": "1500m"})


def _add_workload(plane: ControlPlane, nodes: int, requests: Quantities | None = None) -> None:
    if nodes:
        workload = manifests.deployment(WORKLOAD, 2 * nodes, {PREFIX + "stop-delay": "1s"})
        if requests:
            workload["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": requests}
        plane.wait_for_condition(DEPLOYMENT, plane.api.create(DEPLOYMENT, workload), "Available")
