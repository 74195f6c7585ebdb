"""Puts the parts of the Karpenter stand-in together."""

from functools import partial

from orchestrator.kube.karpenter import NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects import DAEMON_SET, NODE, PDB
from orchestrator.sandbox.karpenter_consolidation import consolidate
from orchestrator.sandbox.karpenter_drain import VOLUME_ATTACHMENT
from orchestrator.sandbox.karpenter_drift import judge_drift
from orchestrator.sandbox.karpenter_launch import Launcher
from orchestrator.sandbox.karpenter_pools import tend_pool
from orchestrator.sandbox.karpenter_provisioning import Provisioner
from orchestrator.sandbox.karpenter_removal import Remover
from orchestrator.sandbox.karpenter_static import scale
from orchestrator.sandbox.simulation import Rule, Simulation

# Besides the Nodes and pods that the kubelet watches.
KINDS = (NODE_POOL, NODE_CLAIM, DAEMON_SET, PDB, VOLUME_ATTACHMENT)


def rules(simulation: Simulation) -> list[Rule]:
    remover = Remover(simulation)
    return [
        (NODE_POOL, partial(tend_pool, simulation)),
        (NODE_POOL, partial(scale, simulation)),
        (NODE_POOL, Provisioner(simulation).tend_pool),
        (NODE_CLAIM, Launcher(simulation).tend_claim),
        (NODE_CLAIM, partial(judge_drift, simulation)),
        (NODE_CLAIM, partial(consolidate, simulation)),
        (NODE_CLAIM, remover.tend_claim),
        (NODE, remover.tend_node),
    ]
