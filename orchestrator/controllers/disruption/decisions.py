"""The command's rules, as pure functions of state and time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from orchestrator.api.disruption.requirements import parse_requirement
from orchestrator.api.disruption.status import Claim, NodeResult, NodeState, Phase, Reason, Status
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.nodes.markers import newer_marker
from orchestrator.controllers.disruption.providers.karpenter.api import has_disrupted_taint
from orchestrator.kube.objects.meta import condition, created_at, is_true, labels_of
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.selectors import satisfies
from orchestrator.kube.objects.shapes import Object

GRACE = timedelta(seconds=5)
DRY_RUN_RETENTION = timedelta(minutes=1)
PODS_TIMEOUT = timedelta(hours=24)
# Whoever queued a deletion while no worker ran would not expect it to start days later.
LONGEST_PENDING = timedelta(hours=1)
# These taints are the sign that a Ready Node cannot take pods yet.
_STARTING = (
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
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"


def step_for(status: Status) -> str:
    match status.phase:
        case Phase.PENDING:
            return "admit"
        case Phase.WAITING:
            launching = unlaunched(status) and not status.terminate_first and status.reason != Reason.WAITING_FOR_PODS
            return "prepare" if status.reason == Reason.ADMITTED or launching else "wait"
        case Phase.TERMINATING:
            return "terminate"
        case Phase.ROLLING_BACK:
            return "rollback"
    return "cleanup"


def unlaunched(status: Status) -> list[NodeResult]:
    return [each for each in status.with_role("replacement") if each.replaces and not each.launched_at]


def choice_position(replacement: NodeResult) -> int:
    if replacement.choices:
        return replacement.choice or 0
    return (replacement.attempt or 0) % len(replacement.instance_types or [None])


def has_next_choice(replacement: NodeResult) -> bool:
    """Whether one is left that has never been tried."""
    tried = choice_position(replacement) if replacement.too_small else replacement.attempt or 0
    return tried + 1 < len(replacement.choices or replacement.instance_types or [])


def deadline(status: Status) -> datetime | None:
    """When the present phase has lasted too long. A rollback never has."""
    if status.phase is Phase.PENDING:
        return status.submitted_at + LONGEST_PENDING
    if status.reason == Reason.WAITING_FOR_PODS and status.admitted_at:
        return status.admitted_at + (status.wait_for_pods_timeout or PODS_TIMEOUT)
    if (status.phase is Phase.WAITING or status.reason == Reason.WAITING_FOR_CAPACITY) and status.admitted_at:
        return (status.clock_started_at or status.admitted_at) + status.timeout
    if status.phase is Phase.TERMINATING and status.committed_at:
        deletes = [node.deleted_at for node in status.nodes if node.deleted_at]
        return max([status.committed_at, *deletes]) + status.drain_timeout
    return None


def is_overdue(status: Status, now: datetime) -> bool:
    due = deadline(status)
    return due is not None and now > due


def grace_ends(status: Status, replacement: NodeResult) -> datetime:
    return (replacement.launched_at or status.admitted_at or status.submitted_at) + GRACE


def conflict_over(command_id: str, node: NodeResult, holder: Claim) -> TerminalError:
    if holder.command == command_id:
        return TerminalError(Reason.CONFLICT, f"{node.name} is both a candidate and a replacement")
    return TerminalError(Reason.CONFLICT, f"{node.name} is already a {holder.role} in command {holder.command}")


def check_candidate(candidate: NodeResult, machine: Machine) -> None:
    """Karpenter taints every node that is being deleted; before that, its taint means a command of its own."""
    if machine.node and has_disrupted_taint(machine.node) and not machine.is_deleting:
        raise TerminalError(Reason.CANDIDATE_BUSY, f"Karpenter is already disrupting {candidate.name}; let it finish")
    if complaint := _newer_marker(machine):
        raise TerminalError(Reason.CANDIDATE_BUSY, f"{candidate.name} {complaint}")


def _newer_marker(machine: Machine) -> str | None:
    """We would have to overwrite it to guard the machine."""
    found = next(filter(None, (newer_marker(obj) for _, obj in machine.parts)), None)
    return found and f"has a marker from a newer release; upgrade, or remove its annotation {found}"


def assess(replacement: NodeResult, machine: Machine, in_grace: bool) -> tuple[NodeState, str]:
    """How a replacement stands now. Having been ready earlier counts for nothing."""
    claim, node = machine.claim, machine.node
    if replacement.node_claim and claim is None:
        if replacement.node_claim_uid:
            why = "was deleted, as Karpenter does when there is no capacity" if replacement.replaces else "was deleted"
            return NodeState.PENDING if in_grace else NodeState.LOST, why
        return (NodeState.PENDING, "is not visible yet") if in_grace else (NodeState.LOST, "does not exist")
    if not machine.parts:
        return (NodeState.LOST, "was deleted") if replacement.node_uid else (NodeState.LAUNCHING, "has not joined")
    if machine.is_deleting:
        return NodeState.LOST, "is being deleted"
    if claim and not machine.is_initialized:
        return NodeState.LAUNCHING, _launch_progress(claim)
    if node is None or not machine.is_ready:
        return NodeState.LAUNCHING, "has no Ready Node" if claim else "is not Ready"
    if has_disrupted_taint(node):
        return NodeState.LAUNCHING, "is being disrupted by Karpenter"
    if complaint := _newer_marker(machine):
        return NodeState.LAUNCHING, complaint
    if node["spec"].get("unschedulable"):
        return NodeState.LAUNCHING, "is cordoned"
    keys = [each["key"] for each in taints_of(node) if each.get("effect") != "PreferNoSchedule"]
    if AUTOSCALER_TAINT in keys:
        return NodeState.LAUNCHING, "is being removed by Cluster Autoscaler"
    if starting := [key for key in keys if key.startswith(_STARTING) or key.endswith(_AGENT_STARTING)]:
        return NodeState.LAUNCHING, f"still has the taint {starting[0]}"
    return NodeState.READY, "is ready"


def unmet(expect: Mapping[str, str] | None, node: Object) -> tuple[str, bool] | None:
    """The first expectation that a Node fails, and whether for good: a missing label may yet be added."""
    facts = {**labels_of(node), **node.get("status", {}).get("nodeInfo", {})}
    for key, pattern in (expect or {}).items():
        if not facts.get(key):
            return f"has no {key}, where {pattern} is expected", False
        if not fnmatchcase(str(facts[key]), pattern):
            return f"has {key} {facts[key]}, where {pattern} is expected", True
    return None


def unmet_requirement(require: Sequence[str] | None, labels: Mapping[str, str]) -> str | None:
    parsed = {text: parse_requirement(text) for text in require or []}
    return next((text for text, each in parsed.items() if not satisfies(labels.get(each["key"]), [each])), None)


def _launch_progress(claim: Object) -> str:
    stage = next(name for name in ("Launched", "Registered", "Initialized") if not is_true(claim, name))
    pending = condition(claim, stage)
    detail = ": ".join(dict.fromkeys(pending[field] for field in ("reason", "message") if pending.get(field)))
    return f"is not {stage}" + (f" ({detail[:200]})" if detail else "")


def startup_seconds(claim: Object) -> float | None:
    if not is_true(claim, "Initialized"):
        return None
    initialized = datetime.fromisoformat(condition(claim, "Initialized")["lastTransitionTime"])
    return max(0, (initialized - created_at(claim)).total_seconds())


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class NotYet:
    message: str
    look_by: datetime | None


def judge(status: Status, now: datetime) -> Ready | NotYet | TerminalError:
    """Readiness is judged before the timeout, so that a late worker does not discard a ready command."""
    replacements = status.with_role("replacement")
    if lost := [each for each in replacements if each.state == NodeState.LOST]:
        return TerminalError(Reason.REPLACEMENT_LOST, f"replacement {describe(lost)}")
    waiting = [each for each in replacements if each.state != NodeState.READY]
    if not waiting:
        return Ready()
    if is_overdue(status, now):
        return timed_out(status, f"replacement {describe(waiting)}")
    graces = [grace_ends(status, each) for each in waiting if each.state == NodeState.PENDING]
    look_by = min(filter(None, [deadline(status), *graces]), default=None)
    return NotYet(f"replacement {describe(waiting)}", look_by)


def timed_out(status: Status, cause: str) -> TerminalError:
    return TerminalError(Reason.TIMEOUT, f"not ready within {format_duration(status.timeout)}: {cause}")


def describe(nodes: list[NodeResult]) -> str:
    return f"{nodes[0].name} {nodes[0].message or 'is ' + nodes[0].state}{and_more(len(nodes))}"


def disruption_reason(status: Status) -> str:
    return f"{status.method}/{'replace' if status.with_role('replacement') else status.action}"
