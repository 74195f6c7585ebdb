"""What the disruption controller caches, and which commands a change wakes."""

from collections.abc import Iterable, Sequence

from redis import Redis

from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import BY_POOL, BY_PROVIDER_ID, Machine
from orchestrator.controllers.disruption.placement.neighbours import BY_SHUNNED_NAMESPACE, shunned_namespaces
from orchestrator.controllers.disruption.placement.placer import BY_CLOSED, is_closed
from orchestrator.controllers.disruption.providers.karpenter import static_pools
from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    DO_NOT_DISRUPT,
    NODE_CLAIM,
    NODE_POOL,
    POOL_LABEL,
    provider_id_of,
)
from orchestrator.controllers.disruption.rollout import record as rollout
from orchestrator.controllers.disruption.steps.cleanup import BY_COMMAND
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.store import identities, lookup_claims
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import annotations_of, condition, labels_of, name_of, pick
from orchestrator.kube.objects.pods import is_finished, refusal_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cache import each_to, legacy_watch


def _metadata(obj: Object) -> Object:
    return {
        "annotations": pick(
            annotations_of(obj), markers.MARKER, markers.DRAINED, markers.NO_SCALE_DOWN, DO_NOT_DISRUPT
        ),
        "labels": pick(labels_of(obj), POOL_LABEL, CAPACITY_TYPE, markers.NO_TRAFFIC),
    }


def _trim_node(node: Object) -> Object:
    # Without the heartbeat time, a kubelet's routine status update wakes nothing.
    ready = {"type": "Ready", **pick(condition(node, "Ready"), "status")}
    spec = pick(node["spec"], "providerID", "taints", "unschedulable")
    status = {"conditions": [ready], "nodeInfo": pick(node.get("status", {}).get("nodeInfo", {}), "bootID")}
    return {"metadata": _metadata(node), "spec": spec, "status": status}


def _trim_claim(claim: Object) -> Object:
    stages = [condition(claim, name) for name in ("Launched", "Registered", "Initialized", "InstanceTerminating")]
    status = {
        **pick(claim.get("status", {}), "providerID", "nodeName", "capacity"),
        "conditions": list(filter(None, stages)),
    }
    return {"metadata": _metadata(claim), "status": status}


def _trim_pool(pool: Object) -> Object:
    noticed = pick(condition(pool, "Ready"), "observedGeneration")
    return {"metadata": {"annotations": pick(annotations_of(pool), static_pools.RAISED)}, **noticed}


def _is_of_interest(pod: Object) -> bool:
    """Placeholders, and pods whose anti-affinity no listing by label could find."""
    return bool(markers.command_of_placeholder(pod) or shunned_namespaces(pod))


def _trim_pod(pod: Object) -> Object:
    spec = pick(pod["spec"], "nodeName", "priorityClassName")
    spec["affinity"] = pick(pod["spec"].get("affinity", {}), "podAntiAffinity")
    # Whether a placeholder runs makes no difference. That it was refused, or has failed, does.
    status = {"phase": "Failed" if is_finished(pod) else "", "isRefused": refusal_of(pod) is not None}
    return {"metadata": {"labels": pick(labels_of(pod), markers.PLACEHOLDER)}, "spec": spec, "status": status}


def _placeholders_command(pod: Object) -> Iterable[str]:
    return filter(None, [markers.command_of_placeholder(pod)])


def _trim_record(record: Object) -> Object:
    """Redis already holds the rest. The version tells a pass whether that copy is current."""
    return {
        "metadata": pick(record["metadata"], "finalizers"),
        "spec": pick(record["spec"], "rollout"),
        "phase": record.get("status", {}).get("phase"),
    }


def _record_keys(records: Sequence[Object], _: Redis) -> list[str]:
    rollouts = [rollout.key_of(record["spec"]["rollout"]) for record in records if record["spec"].get("rollout")]
    return [*map(name_of, records), *rollouts]


def _trim_rollout(obj: Object) -> Object:
    """Enough to tell that its spec has changed, and whether it is under way. A pass reads it live."""
    return {"metadata": pick(obj["metadata"], "generation", "finalizers")}


def _commands(machines: Iterable[Machine], redis: Redis) -> set[str]:
    keys, commands = set(), set()
    for machine in machines:
        keys |= set(identities(machine.identify(NodeResult(role="candidate", name=""))))
        for _, obj in machine.parts:
            commands |= markers.commands_marking(obj)
    return commands | {claim.command for claim in lookup_claims(redis, list(keys))}


def _node_keys(nodes: Sequence[Object], redis: Redis) -> set[str]:
    rollouts = {rollout.key_of(name) for node in nodes for name in rollout.queued_by(node)}
    return rollouts | _commands((Machine(node=node) for node in nodes), redis)


def _claim_keys(claims: Sequence[Object], redis: Redis) -> set[str]:
    return _commands((Machine(claim=claim) for claim in claims), redis)


def _provider_ids(obj: Object) -> Iterable[str]:
    return filter(None, [provider_id_of(obj)])


def _pools(obj: Object) -> Iterable[str]:
    return filter(None, [labels_of(obj).get(POOL_LABEL)])


_INDEXES = {BY_PROVIDER_ID: _provider_ids, BY_COMMAND: markers.commands_marking, BY_POOL: _pools}
_NODE_INDEXES = {**_INDEXES, rollout.BY_ROLLOUT: rollout.queued_by, BY_CLOSED: lambda node: ["true"] * is_closed(node)}
_POD_INDEXES = {BY_COMMAND: _placeholders_command, BY_SHUNNED_NAMESPACE: shunned_namespaces}

WATCHES = (
    legacy_watch(NODE, _trim_node, _node_keys, _NODE_INDEXES, owners=False),
    legacy_watch(
        NODE_POOL, _trim_pool, each_to(static_pools.raised_by), {BY_COMMAND: static_pools.raised_by}, owners=False
    ),
    legacy_watch(POD, _trim_pod, each_to(_placeholders_command), _POD_INDEXES, keep=_is_of_interest, owners=False),
    legacy_watch(NODE_CLAIM, _trim_claim, _claim_keys, _INDEXES, owners=False),
    legacy_watch(DISRUPTION, _trim_record, _record_keys),
    legacy_watch(
        rollout.NODE_ROLLOUT, _trim_rollout, lambda found, _: [rollout.key_of(name_of(each)) for each in found]
    ),
)
