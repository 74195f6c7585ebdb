"""Puts the parts of the Karpenter stand-in together."""

from functools import partial

from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, PDB
from orchestrator.sandbox.karpenter.consolidation import consolidate
from orchestrator.sandbox.karpenter.drain import VOLUME_ATTACHMENT
from orchestrator.sandbox.karpenter.drift import mark_drift
from orchestrator.sandbox.karpenter.launch import Launcher
from orchestrator.sandbox.karpenter.pools import reconcile_pool
from orchestrator.sandbox.karpenter.provisioning import Provisioner
from orchestrator.sandbox.karpenter.removal import Remover
from orchestrator.sandbox.karpenter.static import scale
from orchestrator.sandbox.simulation import Rule, Simulation

# Besides the Nodes and pods that the kubelet watches.
KINDS = (NODE_POOL, NODE_CLAIM, DAEMON_SET, PDB, VOLUME_ATTACHMENT)


def rules(simulation: Simulation) -> list[Rule]:
    remover = Remover(simulation)
    return [
        (NODE_POOL, partial(reconcile_pool, simulation)),
        (NODE_POOL, partial(scale, simulation)),
        (NODE_POOL, Provisioner(simulation).reconcile_pool),
        (NODE_CLAIM, Launcher(simulation).reconcile_claim),
        (NODE_CLAIM, partial(mark_drift, simulation)),
        (NODE_CLAIM, partial(consolidate, simulation)),
        (NODE_CLAIM, remover.reconcile_claim),
        (NODE, remover.reconcile_node),
    ]
