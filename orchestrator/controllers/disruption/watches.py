"""What the disruption controller mirrors, and which commands a change wakes."""

from collections.abc import Iterable, Sequence

from redis import Redis

from orchestrator.api.status import NodeResult
from orchestrator.controllers.disruption import markers
from orchestrator.controllers.disruption.cleanup import BY_COMMAND
from orchestrator.controllers.disruption.machines import BY_PROVIDER_ID, Machine
from orchestrator.controllers.disruption.record import DISRUPTION
from orchestrator.controllers.disruption.store import identities, lookup_claims
from orchestrator.kube.karpenter import CAPACITY_TYPE, DO_NOT_DISRUPT, NODE_CLAIM, POOL_LABEL, provider_id_of
from orchestrator.kube.mirror import Watch
from orchestrator.kube.objects import NODE, Object, annotations_of, condition, labels_of, name_of, pick


def _metadata(obj: Object) -> Object:
    return {
        "annotations": pick(annotations_of(obj), markers.MARKER, DO_NOT_DISRUPT),
        "labels": pick(labels_of(obj), POOL_LABEL, CAPACITY_TYPE),
    }


def _trim_node(node: Object) -> Object:
    # Without the heartbeat time, a kubelet's routine status update wakes nothing.
    ready = {"type": "Ready", **pick(condition(node, "Ready"), "status")}
    spec = pick(node["spec"], "providerID", "taints", "unschedulable")
    return {"metadata": _metadata(node), "spec": spec, "status": {"conditions": [ready]}}


def _trim_claim(claim: Object) -> Object:
    stages = [condition(claim, name) for name in ("Launched", "Registered", "Initialized")]
    status = {
        **pick(claim.get("status", {}), "providerID", "nodeName"),
        "conditions": list(filter(None, stages)),
    }
    return {"metadata": _metadata(claim), "status": status}


def _trim_record(record: Object) -> Object:
    """Redis already holds the rest. The version tells a pass whether that copy is current."""
    return {
        "metadata": pick(record["metadata"], "finalizers"),
        "phase": record.get("status", {}).get("phase"),
    }


def _commands(machines: Iterable[Machine], redis: Redis) -> set[str]:
    keys, commands = set(), set()
    for machine in machines:
        keys |= set(identities(machine.identify(NodeResult(role="candidate", name=""))))
        for _, obj in machine.parts:
            commands |= markers.commands_marking(obj)
    return commands | {claim.command for claim in lookup_claims(redis, list(keys))}


def _node_commands(nodes: Sequence[Object], redis: Redis) -> set[str]:
    return _commands((Machine(node=node) for node in nodes), redis)


def _claim_commands(claims: Sequence[Object], redis: Redis) -> set[str]:
    return _commands((Machine(claim=claim) for claim in claims), redis)


def _provider_ids(obj: Object) -> Iterable[str]:
    return filter(None, [provider_id_of(obj)])


_INDEXES = {BY_PROVIDER_ID: _provider_ids, BY_COMMAND: markers.commands_marking}

WATCHES = (
    Watch(NODE, _trim_node, _node_commands, _INDEXES),
    Watch(NODE_CLAIM, _trim_claim, _claim_commands, _INDEXES),
    Watch(DISRUPTION, _trim_record, lambda records, _: map(name_of, records)),
)
