"""A node that somebody's own tool has rebooted is released by a command, which runs its `onNewNode` gates."""

from functools import partial

from orchestrator.api.disruption.rollout import RolloutNode, Stage
from orchestrator.api.disruption.status import Phase, Reason, Status, is_transient
from orchestrator.controllers.disruption.errors import GateFailed
from orchestrator.controllers.disruption.gates import release
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.rollout import audit
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster


def close_for_gates(cluster: Cluster, queued: RolloutNode, node: Node) -> bool:
    """Returns whether any gate is due. The tool may have uncordoned the node, or had it register anew."""
    try:
        names = list(release.applying(cluster.live_items(GATE), node, queued.release_gates or []))
    except GateFailed:
        # The command is refused for the same cause, and says so.
        names = queued.release_gates or []
    else:
        if not names:
            return False
    cluster.edit(NODE, node, partial(markers.close_untested, command=queued.command or "", gates=names))
    return True


def follow(queued: RolloutNode, command: Status | None) -> None:
    """One that was lost with Redis, or came at a bad moment, makes way for another."""
    if command:
        queued.message, queued.remedy = f"rebooted; {command.last_error or command.message}", command.remedy
        audit.note_approvals(queued, command)
    if command is None or (command.phase is Phase.REFUSED and _was_ill_timed(command.reason)):
        queued.release = None
    elif command.phase is Phase.SUCCEEDED:
        queued.stage, queued.retired_at = Stage.SETTLING, None
    elif command.phase.is_final:
        queued.stage, queued.reason = Stage.FAILED, command.reason
        queued.is_fatal = command.reason == Reason.GATE_FAILED or None


def _was_ill_timed(reason: str) -> bool:
    """Somebody may have uncordoned the node in the meantime."""
    return is_transient(reason) or reason == Reason.NOT_DRAINED
