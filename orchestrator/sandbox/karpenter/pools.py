"""The part of the Karpenter stand-in that keeps a NodePool's hash and status."""

import json
from decimal import Decimal

from orchestrator.kube.objects.meta import annotations_of, condition, is_deleting, is_true
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.pods import Resources, format_resources, parse_resources, total
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sandbox.karpenter.api import NODE_POOL, POOL_HASH, POOL_HASH_VERSION, NodePool, claim_provider_id
from orchestrator.sandbox.karpenter.claims import claims_of
from orchestrator.sandbox.simulation import PREFIX, Simulation, new_condition

# `true`: the pool launches nodes for pods, and reports its resources.
PROVISION = PREFIX + "provision"
# The instance types, zones and capacity types that have no capacity, with commas between them.
SOLD_OUT = PREFIX + "sold-out"
_COUNTED = ("cpu", "memory", "pods", "ephemeral-storage", "nodes")


def provisions(pool: NodePool) -> bool:
    return annotations_of(pool).get(PROVISION) == "true"


def is_static(pool: NodePool) -> bool:
    return pool["spec"].get("replicas") is not None


def can_launch(pool: NodePool) -> bool:
    return is_true(pool, "Ready") and not is_deleting(pool)


def sold_out(pool: NodePool | None) -> list[str]:
    return [name.strip() for name in annotations_of(pool).get(SOLD_OUT, "").split(",")] if pool else []


def usage(simulation: Simulation, pool: NodePool) -> Resources:
    """Of its machines that are not being deleted."""
    machines = [claim for claim in claims_of(simulation, pool) if claim_provider_id(claim) and not is_deleting(claim)]
    sizes = [parse_resources(claim["status"].get("capacity")) for claim in machines]
    return total([dict.fromkeys(_COUNTED, Decimal()), {"nodes": Decimal(len(machines))}, *sizes])


def reconcile_pool(simulation: Simulation, pool: NodePool) -> None:
    template = pool["spec"]["template"]
    # As in Karpenter, requirements are judged by the labels they allow, and not by the hash.
    fixed = {**template, "spec": {**template["spec"], "requirements": []}}
    hashes = {POOL_HASH: digest(json.dumps(fixed, sort_keys=True), 16), POOL_HASH_VERSION: "v3"}
    if not hashes.items() <= annotations_of(pool).items():
        simulation.api.merge(NODE_POOL, pool, {"metadata": {"annotations": hashes}})
        return
    old = pool.get("status", {})
    # Ready is set only once, so that making a pool unready by hand lasts.
    conditions = old["conditions"] if condition(pool, "Ready") else [new_condition("Ready", "True")]
    status: JsonObject = {
        **old,
        "conditions": [{**each, "observedGeneration": pool["metadata"]["generation"]} for each in conditions],
    }
    if provisions(pool):
        used = usage(simulation, pool)
        status |= {"resources": format_resources(used), "nodes": int(used["nodes"])}
    if status != old:
        simulation.api.set_status(NODE_POOL, pool, status)
