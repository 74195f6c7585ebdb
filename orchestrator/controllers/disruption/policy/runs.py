"""A policy's rollouts: starting one, following it, and taking it back."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from orchestrator.api.disruption import people
from orchestrator.api.disruption.gate import failed
from orchestrator.api.disruption.policy import PolicyRun, PolicySpec
from orchestrator.api.disruption.rollout import RolloutPhase, RolloutSpec, RolloutStatus, Stage, StopCause, pinned
from orchestrator.api.disruption.status import Requester
from orchestrator.controllers.disruption.gates import expected_gates
from orchestrator.controllers.disruption.nodes.markers import REBOOTED_AT, annotate
from orchestrator.controllers.disruption.policy.matching import Match
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY, rollout_name
from orchestrator.controllers.disruption.storage.record import POLICY, naming, requester_of
from orchestrator.controllers.disruption.storage.rollouts import CHANGED_BY, NODE_ROLLOUT, ROLLOUTS
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.indexes import ALL
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import cached_labels, created_at, name_of, timestamp
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Cluster

# A finished rollout is an audit record, and goes only when it is past both.
ROLLOUTS_KEPT = 30
KEPT_FOR = timedelta(days=90)
# A rollout that was held up for longer counts against the cap from its last node, and not from its start.
_HELD_UP = timedelta(hours=12)
_VIA = "policy"


def _title(policy: Unstructured) -> str:
    return people.POLICY + name_of(policy)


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
        "annotations": naming(Requester(_title(policy), _VIA)),
        "ownerReferences": [NODE_POLICY.reference(policy)],
    }
    _prune(cluster, policy, now)
    document = RolloutSpec.parse(spec.rollout.document() | chosen).document()
    with suppress(Conflict):
        return cluster.create(NODE_ROLLOUT, NODE_ROLLOUT.new(metadata, spec=document))
    return cluster.live(NODE_ROLLOUT, name)


def _prune(cluster: Cluster, policy: Unstructured, now: datetime) -> None:
    ours = [each for each in cluster.find(ROLLOUTS, ALL, ALL) if cached_labels(each).get(POLICY) == name_of(policy)]
    for each in sorted(ours, key=created_at)[:-ROLLOUTS_KEPT][: limits.SERIAL_WRITES]:
        if "finishedAt" in each["status"] and created_at(each) < now - KEPT_FOR:
            cluster.delete(NODE_ROLLOUT, each)


def is_started_by(policy: Unstructured, rollout: Unstructured) -> bool:
    """Anybody who may submit could take the name, but only we may name another requester."""
    return requester_of(rollout) == (_title(policy), _VIA)


def disown(cluster: Cluster, rollout: Unstructured) -> None:
    """Deleting a policy cancels the rollout that is running, and should not take the record of the others along."""
    patch = {"metadata": {"ownerReferences": None}}
    cluster.edit(NODE_ROLLOUT, rollout, lambda current: patch if current["metadata"].get("ownerReferences") else None)


def follow(cluster: Cluster, spec: PolicySpec, run: PolicyRun, rollout: RolloutStatus, now: datetime) -> None:
    renewed = run.renewed or {}
    # Whatever set the annotation that asked for a reboot must ask again.
    answered = {spec.when.annotation: None} if spec.when and spec.when.annotation else {}
    for node in rollout.nodes:
        is_back = node.stage is Stage.DONE and node.committed_at and spec.rollout.action != "replace"
        for name in [node.name] if is_back else node.new_nodes or []:
            if name not in renewed and is_back and (found := cluster.live(NODE, name)):
                wanted = {REBOOTED_AT: timestamp(node.finished_at or now), **answered}
                cluster.edit(NODE, found, partial(annotate, wanted=wanted))
                # This pass goes on to count the nodes in a cache that still shows the annotation.
                cluster.wake_when_cached(NODE)
            renewed.setdefault(name, now)
    run.renewed, run.gates = renewed or None, expected_gates.joined(run.gates, rollout.expected_gates)
    if rollout.phase.is_final:
        run.finished_at = rollout.finished_at or now
        run.nodes = sum(bool(node.attempts) for node in rollout.nodes)
        last = max((node.started_at for node in rollout.nodes if node.started_at), default=run.at)
        run.at = last if last > run.at + _HELD_UP else run.at
        run.blocked = [node.uid for node in rollout.at(Stage.SKIPPED) if node.blocked_at] or None
        run.failed = [node.uid for node in rollout.at(Stage.FAILED)] or None
        is_expected = rollout.phase is RolloutPhase.SUCCEEDED or rollout.stopping == StopCause.OUT_OF_TIME
        if not is_expected and not (run.is_withdrawn and rollout.phase is RolloutPhase.CANCELLED):
            run.failure = rollout.reason
        has_changed = any(node.committed_at for node in rollout.nodes)
        has_fault = rollout.stopping == StopCause.GATE_FAILED or bool(failed(rollout.gates))
        run.halts = (has_fault and has_changed) or None


def amend(cluster: Cluster, policy: Unstructured, rollout: Unstructured, **fields: object) -> None:
    def change(current: Unstructured) -> JsonObject | None:
        if "finishedAt" in current.get("status", {}) or all(current["spec"].get(k) == v for k, v in fields.items()):
            return None
        by = f"{current['metadata']['generation'] + 1}:{_title(policy)}"
        return {"metadata": {"annotations": {CHANGED_BY: by}}, "spec": fields}

    cluster.edit(NODE_ROLLOUT, rollout, change)
