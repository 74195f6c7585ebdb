"""Replacements that stayed after their command had ended, and that the next command for the same node takes over."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from orchestrator.api.disruption.rollout import RolloutNode, RolloutSpec, Stage, pinned
from orchestrator.api.disruption.status import NodeResult, NodeState, Reason, Status, is_transient
from orchestrator.api.errors import InvalidInput, Unreadable
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.storage.rollouts import status_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Cluster

# Failures that say nothing against the replacement.
_NOT_ITS_FAULT = (Reason.STUCK_AFTER_COMMIT, Reason.TIMEOUT, Reason.CANCELLED)
# What decides which kind of machine is launched.
_SHAPING = {"provider", "to_node_pool", "require", "expect", "wait_for_new_nodes"}


def note(node: RolloutNode, command: Status) -> None:
    """Of a command that has ended. An autoscaler needs none of this, since it sees the room that is there."""
    if not command.admitted_at or command.summons_capacity or not command.awaits_capacity:
        return
    kept = [each for each in command.with_role("replacement") if each.state == NodeState.KEPT]
    wanted = command.wait_for_new_nodes.count if command.wait_for_new_nodes else len(command.wait_for_nodes or ())
    node.replacement = None if wanted else next((each.node_claim for each in kept), None)
    joined = [pinned(each.node, each.node_uid) for each in kept if each.node and each.node_uid]
    node.kept_nodes = joined if joined and len(joined) >= wanted and not node.replacement else None


def still_there(cluster: Cluster, node: RolloutNode) -> tuple[str | None, list[str]]:
    """Its NodeClaim, or else the names of its Nodes."""

    def exists(**identity: str) -> bool:
        machine = read_live(cluster, NodeResult.parse({"role": "replacement", "name": node.name, **identity}))
        return bool(machine.parts) and not machine.is_deleting

    if node.replacement and exists(node_claim=node.replacement):
        return node.replacement, []
    nodes = [each.partition("@") for each in node.kept_nodes or []]
    is_whole = all(exists(node=name, node_uid=uid) for name, _, uid in nodes)
    return None, [name for name, _, _ in nodes] if is_whole else []


def forget_gone(cluster: Cluster, nodes: Iterable[RolloutNode]) -> None:
    """An autoscaler or a person may have removed one, or its node, and so made room for another."""
    for node in nodes:
        has_gone = node.stage is Stage.FAILED and not cluster.get(NODES, node.name)
        if has_gone or still_there(cluster, node) == (None, []):
            node.replacement = node.kept_nodes = None


def inherit(nodes: Iterable[RolloutNode], spec: RolloutSpec, earlier: Iterable[Unstructured], now: datetime) -> None:
    """From the last finished rollout that had each node, as after `rollout retry` or in a policy's next run."""
    by_uid, shape = {node.uid: node for node in nodes}, spec.command.model_dump(include=_SHAPING)
    for record in sorted(earlier, key=_started_at):
        with suppress(InvalidInput, Unreadable):
            theirs, status = RolloutSpec.parse(record["spec"]), status_of(record, now)
            if status.phase.is_final and theirs.action == "replace":
                is_alike = theirs.command.model_dump(include=_SHAPING) == shape
                for old in (each for each in status.nodes if each.uid in by_uid):
                    is_fit = is_alike and _is_unblamed(old)
                    by_uid[old.uid].replacement = old.replacement if is_fit else None
                    by_uid[old.uid].kept_nodes = old.kept_nodes if is_fit else None


def _started_at(record: Unstructured) -> str:
    """Finer than the time of its creation."""
    status = record.get("status")
    return str(status.get("startedAt", "")) if status else ""


def _is_unblamed(node: RolloutNode) -> bool:
    return node.stage is Stage.SKIPPED or node.reason in _NOT_ITS_FAULT or is_transient(node.reason or "")
