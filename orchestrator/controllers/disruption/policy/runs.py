"""A policy's rollouts: starting one, following it, and taking it back."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from orchestrator.api.disruption.policy import PolicyRun, PolicySpec
from orchestrator.api.disruption.rollout import RolloutPhase, RolloutSpec, RolloutStatus, Stage, StopCause, pinned
from orchestrator.api.disruption.status import Requester
from orchestrator.controllers.disruption.policy.matching import Match
from orchestrator.controllers.disruption.policy.record import NODE_POLICY, rollout_name
from orchestrator.controllers.disruption.rollout.record import CHANGED_BY, NODE_ROLLOUT, POLICY
from orchestrator.controllers.disruption.storage.record import naming
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of, created_at, name_of
from orchestrator.kube.objects.shapes import JsonObject, Node, Patch, Unstructured
from orchestrator.runtime.cluster import Cluster

ROLLOUTS_KEPT = 30


def _title(policy: Unstructured) -> str:
    return f"NodePolicy {name_of(policy)}"


def start(
    cluster: Cluster, policy: Unstructured, spec: PolicySpec, number: int, nodes: Sequence[Match], now: datetime
) -> Unstructured | None:
    """Its name comes from its number, so one that an earlier pass made and did not note is found, and not doubled."""
    name, window = rollout_name(policy, number), spec.rollout.window
    chosen = {
        "selector": spec.selector,
        "nodes": [pinned(each.name, each.uid) for each in nodes],
        "allowEmpty": True,
        # Each opening gets a rollout of its own, with its own gates and its own end.
        "until": window and window.closes_at(now),
    }
    metadata = {
        "name": name,
        "labels": {POLICY: name_of(policy)},
        "annotations": naming(Requester(_title(policy), "policy")),
        "ownerReferences": [NODE_POLICY.reference(policy)],
    }
    if number > ROLLOUTS_KEPT and (oldest := cluster.live(NODE_ROLLOUT, rollout_name(policy, number - ROLLOUTS_KEPT))):
        cluster.delete(NODE_ROLLOUT, oldest)
    document = RolloutSpec.parse(spec.rollout.document() | chosen).document()
    with suppress(Conflict):
        return cluster.create(NODE_ROLLOUT, NODE_ROLLOUT.new(metadata, spec=document))
    return cluster.live(NODE_ROLLOUT, name)


def run_of(rollout: Unstructured) -> PolicyRun:
    return PolicyRun(rollout=name_of(rollout), at=created_at(rollout), nodes=len(rollout["spec"].get("nodes", [])))


def follow(cluster: Cluster, spec: PolicySpec, run: PolicyRun, rollout: RolloutStatus, now: datetime) -> None:
    renewed, annotation = run.renewed or {}, spec.when and spec.when.annotation
    for node in rollout.nodes:
        is_back = node.stage is Stage.DONE and node.committed_at and spec.rollout.action != "replace"
        for name in [node.name] if is_back else node.new_nodes or []:
            if name not in renewed and is_back and annotation and (found := cluster.live(NODE, name)):
                cluster.edit(NODE, found, partial(_without, annotation))
            renewed.setdefault(name, now)
    run.renewed = renewed or None
    if rollout.phase.is_final:
        run.finished_at = rollout.finished_at or now
        run.nodes = sum(bool(node.attempts) for node in rollout.nodes)
        run.failed = [node.uid for node in rollout.at(Stage.FAILED)] or None
        is_expected = rollout.phase is RolloutPhase.SUCCEEDED or rollout.stopping == StopCause.OUT_OF_TIME
        if not is_expected and not (run.is_withdrawn and rollout.phase is RolloutPhase.CANCELLED):
            run.failure = rollout.reason
        has_changed = any(node.committed_at for node in rollout.nodes)
        run.halts = (rollout.stopping == StopCause.GATE_FAILED and has_changed) or None


def _without(annotation: str, node: Node) -> Patch | None:
    """It has been rebooted, so whatever asked for that must ask again."""
    return {"metadata": {"annotations": {annotation: None}}} if annotation in annotations_of(node) else None


def recovered(rollout: RolloutStatus, matching: Collection[str]) -> set[str]:
    """The entries of its list of nodes that are still to begin, and whose UIDs no longer match."""
    return {pinned(node.name, node.uid) for node in rollout.at(Stage.QUEUED) if node.uid not in matching}


def amend(cluster: Cluster, policy: Unstructured, rollout: Unstructured, **fields: object) -> None:
    def change(current: Unstructured) -> JsonObject | None:
        if "finishedAt" in current.get("status", {}) or all(current["spec"].get(k) == v for k, v in fields.items()):
            return None
        by = f"{current['metadata']['generation'] + 1}:{_title(policy)}"
        return {"metadata": {"annotations": {CHANGED_BY: by}}, "spec": fields}

    cluster.edit(NODE_ROLLOUT, rollout, change)
