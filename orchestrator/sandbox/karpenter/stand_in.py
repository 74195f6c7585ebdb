"""Puts the parts of the Karpenter stand-in together."""

from functools import partial
from typing import Any

from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, PDB, VOLUME_ATTACHMENT
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.sandbox.karpenter.consolidation import consolidate
from orchestrator.sandbox.karpenter.drift import mark_drift
from orchestrator.sandbox.karpenter.launch import Launcher
from orchestrator.sandbox.karpenter.pools import reconcile_pool
from orchestrator.sandbox.karpenter.provisioning import Provisioner
from orchestrator.sandbox.karpenter.removal import Remover
from orchestrator.sandbox.karpenter.static import scale
from orchestrator.sandbox.simulation import Rule, Simulation

# Besides the Nodes and pods that the kubelet watches.
KINDS = (NODE_POOL, NODE_CLAIM, DAEMON_SET, PDB, VOLUME_ATTACHMENT)


def rules(simulation: Simulation) -> list[Rule[Any]]:
    remover = Remover(simulation)
    return [
        Rule(NODE_POOL, partial(reconcile_pool, simulation)),
        Rule(NODE_POOL, partial(scale, simulation)),
        Rule(NODE_POOL, Provisioner(simulation).reconcile_pool),
        Rule(NODE_CLAIM, Launcher(simulation).reconcile_claim, polls=False),
        Rule(NODE_CLAIM, partial(mark_drift, simulation), polls=False),
        Rule(NODE_CLAIM, partial(consolidate, simulation), polls=False),
        Rule(NODE_CLAIM, remover.reconcile_claim, polls=False),
        Rule(NODE, remover.reconcile_node, polls=False),
    ]
