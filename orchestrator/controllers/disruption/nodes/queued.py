"""The taint by which a queued node points to its rollout."""

from orchestrator.controllers.disruption.nodes.markers import MarkedNode, avoid, rollouts_guarding
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.shapes import HasNodeSpec, Patch

# Steers moved pods away from nodes whose turn is still to come, so that each pod moves once.
QUEUED_TAINT = "orchestrator.dev/queued"
BY_ROLLOUT = "rollout"


def queued_by(node: MarkedNode) -> list[str]:
    tainting = [taint["value"] for taint in taints_of(node) if taint["key"] == QUEUED_TAINT and taint.get("value")]
    return list(dict.fromkeys([*tainting, *rollouts_guarding(node)]))


def enqueue(node: HasNodeSpec, rollout: str) -> Patch | None:
    return avoid(node, rollout, QUEUED_TAINT)


def dequeue(node: HasNodeSpec, rollout: str) -> Patch | None:
    others = [taint for taint in taints_of(node) if (taint["key"], taint.get("value")) != (QUEUED_TAINT, rollout)]
    return None if others == taints_of(node) else {"spec": {"taints": others}}
