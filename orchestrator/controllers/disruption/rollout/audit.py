"""What a rollout's record keeps for whoever asks later who did what. Pure decisions."""

from datetime import datetime
from typing import Literal

from orchestrator.api.disruption.rollout import (
    RolloutChange,
    RolloutNode,
    RolloutPhase,
    RolloutSpec,
    RolloutStatus,
    Versions,
)
from orchestrator.api.disruption.status import Reason, Status
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.storage.record import requester_of
from orchestrator.controllers.disruption.storage.rollouts import CHANGED_BY
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Unstructured

_CHANGES_KEPT = 100
_OVERRIDES_KEPT = 12


def versions_of(node: CachedNode) -> Versions:
    info = node["status"].get("nodeInfo", {})
    fields = {"kubelet": "kubeletVersion", "kernel": "kernelVersion", "osImage": "osImage"}
    return Versions.model_validate({name: str(info.get(field) or "")[:100] or None for name, field in fields.items()})


def note_change(record: Unstructured, spec: RolloutSpec, status: RolloutStatus, now: datetime) -> None:
    generation, history = record["metadata"]["generation"], status.history or []
    if generation == status.observed_generation:
        return
    flips = [each.change == "paused" for each in history if each.change in ("paused", "resumed")]
    was_paused = flips[-1] if flips else status.phase is RolloutPhase.PAUSED
    stamped, _, name = annotations_of(record).get(CHANGED_BY, "").partition(":")
    change: Literal["paused", "resumed", "cancelled", "edited"] | None = None
    if spec.cancelled and all(each.change != "cancelled" for each in history):
        change = "cancelled"
    elif record["spec"].get("paused", False) != was_paused:
        change = "resumed" if was_paused else "paused"
    elif status.observed_generation or stamped == str(generation):
        change = "edited"
    if change:
        by = requester_of(record).name if generation == 1 else name[:256] if stamped == str(generation) else None
        status.history = [*history, RolloutChange(at=now, change=change, by=by)][-_CHANGES_KEPT:]
    status.observed_generation = generation


def note_approvals(node: RolloutNode, command: Status) -> None:
    decided = [each for each in command.gates or [] if each.decided_by and each not in (node.approvals or [])]
    node.approvals = [*(node.approvals or []), *decided] or None


def note_command(node: RolloutNode, command: Status) -> None:
    node.committed_at = command.committed_at
    if command.committed_at:
        node.new_nodes = [each.node for each in command.with_role("replacement") if each.node] or None
    note_approvals(node, command)
    overrides = [each.message[:300] for each in command.history if each.reason == Reason.OVERRIDDEN]
    node.overridden = list(dict.fromkeys([*(node.overridden or []), *overrides]))[:_OVERRIDES_KEPT] or None
