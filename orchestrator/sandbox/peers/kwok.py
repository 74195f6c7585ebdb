"""The real Karpenter with its KWOK provider, whose machines are Node objects and nothing more."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.nodes import INSTANCE_TYPE
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sandbox import manifests
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.karpenter.api import CAPACITY_TYPE, NODE_POOL, NodePool
from orchestrator.sandbox.simulation import new_condition

NODE_CLASS = Kind("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "kwoknodeclasses", optional=True)
DEFAULT_CLASS = "default"
PROCESS = "karpenter"
# As large as the stand-in's `medium`, and the next size.
TYPES = ("s-4x-amd64-linux", "s-8x-amd64-linux")


def checked(program: Path) -> Path:
    """Its absolute path. Raises unless it can be run here."""
    if not program.is_file():
        raise InvalidInput(f"there is no program at {program}; give the path of Karpenter with its KWOK provider")
    if not os.access(program, os.X_OK):
        raise InvalidInput(f"{program} is not executable")
    if sys.platform != "linux":
        raise Unavailable("Karpenter listens on every interface, and only on Linux can it get a network of its own")
    return program.absolute()


def start(plane: ControlPlane, program: Path) -> None:
    """Returns once it is at work."""
    add_node_class(plane.api, DEFAULT_CLASS)
    env = {
        "KUBECONFIG": str(plane.kubeconfig),
        "DISABLE_LEADER_ELECTION": "true",
        "FEATURE_GATES": "StaticCapacity=true",
    }
    # Its ports for metrics and health are open on every interface, and no setting closes them.
    plane.run_confined(PROCESS, program, env)
    # Its health port is out of reach, so the sign of life is a pool that it declares Ready.
    manifest = node_pool("sandbox-probe")
    manifest["spec"]["replicas"] = 0
    probe = plane.api.create(NODE_POOL, manifest)
    plane.wait_for_condition(NODE_POOL, probe, "Ready", f"{program} to act as Karpenter with the KWOK provider")
    plane.api.delete(NODE_POOL, probe)


def node_class_crd() -> JsonObject:
    return crds.cluster_scoped(NODE_CLASS, crds.ANYTHING, crds.ANYTHING, {})


def add_node_class(api: KubeApi, name: str, boot_delay: str = "0s") -> None:
    """Does nothing if there is one of this name."""
    if api.get(NODE_CLASS, name) is None:
        created = api.create(NODE_CLASS, NODE_CLASS.new({"name": name}, spec={"nodeRegistrationDelay": boot_delay}))
        # No controller sets this. Upstream's CRD has it as a default.
        api.set_status(NODE_CLASS, created, {"conditions": [new_condition("Ready", "True")]})


def node_pool(
    name: str,
    consolidate_after: str = "Never",
    budget: str = "100%",
    types: Sequence[str] = TYPES,
    capacity_types: Sequence[str] = ("on-demand",),
    node_class: str = DEFAULT_CLASS,
) -> JsonObject:
    """With every field that upstream's CRD has a default for, since ours has none."""
    pool = manifests.node_pool(name, consolidate_after, budget=budget)
    pool["spec"]["disruption"]["consolidationPolicy"] = "WhenEmpty"
    pool["spec"]["template"]["spec"] = {
        "nodeClassRef": {"group": NODE_CLASS.group, "kind": NODE_CLASS.name, "name": node_class},
        "requirements": [manifests.one_of(INSTANCE_TYPE, *types), manifests.one_of(CAPACITY_TYPE, *capacity_types)],
        "expireAfter": "720h",
    }
    return pool


def node_claim(pool: NodePool, node_name: str) -> JsonObject:
    """Its Node will be `kwok-<node_name>-` and something random, and boots without delay."""
    claim = manifests.claim_from_template(pool)
    claim["metadata"]["name"] = node_name
    claim["spec"]["nodeClassRef"]["name"] = DEFAULT_CLASS
    return claim
