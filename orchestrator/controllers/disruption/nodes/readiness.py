"""Whether a machine is fit to be a candidate, and whether a replacement is ready. Pure decisions."""

from datetime import datetime, timedelta

from orchestrator.api.disruption.status import NodeResult, NodeState, Reason, Status
from orchestrator.controllers.disruption.errors import ReplacementLost, TerminalError
from orchestrator.controllers.disruption.nodes.autoscalers import SCALE_DOWN_TAINT, has_disrupted_taint
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.nodes.markers import newer_marker
from orchestrator.controllers.disruption.waiting import NotYet, describe
from orchestrator.kube.objects.meta import condition
from orchestrator.kube.objects.nodes import is_cordoned, taints_of
from orchestrator.kube.objects.pods import CORDON_TAINT

# A new object may take this long to become visible.
GRACE = timedelta(seconds=5)
DEAD_AFTER = timedelta(minutes=1)
_STARTUP_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "startup-taint.cluster-autoscaler.",
    "ignore-taint.cluster-autoscaler.",
    "node.cluster.x-k8s.io/uninitialized",
    "karpenter.sh/unregistered",
    "readiness.k8s.io/",
)
# Network and storage agents, such as Cilium's and the EBS driver, lift these when they are up.
_AGENT_STARTING = "/agent-not-ready"


def _is_startup_taint(key: str) -> bool:
    """Such a taint is the sign that a Ready Node cannot take pods yet."""
    return key.startswith(_STARTUP_TAINTS) or key.endswith(_AGENT_STARTING)


def is_dead(node: CachedNode, chosen_at: datetime | None, now: datetime) -> bool:
    """A node that is not Ready may only have a kubelet that restarts. One that a caller chose as it was is dead."""
    ready = condition(node, "Ready")
    if ready.get("status") == "True":
        return False
    since = ready.get("lastTransitionTime")
    return not since or datetime.fromisoformat(since) <= max(now - DEAD_AFTER, chosen_at or now - DEAD_AFTER)


def grace_ends(status: Status, replacement: NodeResult) -> datetime:
    return (replacement.launched_at or status.admitted_at or status.submitted_at) + GRACE


def check_candidate(candidate: NodeResult, machine: Machine[CachedNode]) -> None:
    """Karpenter taints every node that is being deleted; before that, its taint means a command of its own."""
    if machine.node and has_disrupted_taint(machine.node) and not machine.is_deleting:
        raise TerminalError(Reason.CANDIDATE_BUSY, f"Karpenter is already disrupting {candidate.name}; let it finish")
    if complaint := _newer_marker(machine):
        raise TerminalError(Reason.CANDIDATE_BUSY, f"{candidate.name} {complaint}")


def _newer_marker(machine: Machine[CachedNode]) -> str | None:
    """We would have to overwrite it to guard the machine."""
    found = next(filter(None, (newer_marker(obj) for _, obj in machine.parts)), None)
    return found and f"has a marker from a newer release; upgrade, or remove its annotation {found}"


def assess(
    replacement: NodeResult, machine: Machine[CachedNode], in_grace: bool, is_untested: bool = False
) -> tuple[NodeState, str]:
    """How a replacement stands now. Having been ready earlier counts for nothing. We cordon one that `is_untested`."""
    instance, node = machine.instance, machine.node
    if replacement.node_claim and instance is None:
        if replacement.node_claim_uid:
            why = "was deleted, as Karpenter does when there is no capacity" if replacement.replaces else "was deleted"
            return NodeState.PENDING if in_grace else NodeState.LOST, why
        return (NodeState.PENDING, "is not visible yet") if in_grace else (NodeState.LOST, "does not exist")
    if not machine.parts:
        return (NodeState.LOST, "was deleted") if replacement.node_uid else (NodeState.LAUNCHING, "has not joined")
    if machine.is_deleting:
        return NodeState.LOST, "is being deleted"
    if instance and not instance.is_initialized:
        return NodeState.LAUNCHING, instance.launch_progress
    if node is None or not machine.is_ready:
        return NodeState.LAUNCHING, "has no Ready Node" if instance else "is not Ready"
    if has_disrupted_taint(node):
        return NodeState.LAUNCHING, "is being disrupted by Karpenter"
    if complaint := _newer_marker(machine):
        return NodeState.LAUNCHING, complaint
    if is_cordoned(node) and not is_untested:
        return NodeState.LAUNCHING, "is cordoned"
    keys = [each["key"] for each in taints_of(node) if each.get("effect") != "PreferNoSchedule"]
    keys = [key for key in keys if key != CORDON_TAINT or not is_untested]
    if SCALE_DOWN_TAINT in keys:
        return NodeState.LAUNCHING, "is being removed by Cluster Autoscaler"
    if starting := next(filter(_is_startup_taint, keys), None):
        return NodeState.LAUNCHING, f"still has the taint {starting}"
    return NodeState.READY, "is cordoned until its gates pass" if is_untested else "is ready"


def judge(status: Status) -> NotYet | None:
    """Of all its replacements, by their states. Raises ReplacementLost."""
    replacements = status.with_role("replacement")
    if lost := [each for each in replacements if each.state == NodeState.LOST]:
        raise ReplacementLost(f"replacement {describe(lost)}")
    waiting = [each for each in replacements if each.state != NodeState.READY]
    graces = [grace_ends(status, each) for each in waiting if each.state == NodeState.PENDING]
    return NotYet(f"replacement {describe(waiting)}", min(graces, default=None)) if waiting else None
