"""A NodeClaim as the instance of a machine, and what is cached of it."""

from collections.abc import Sequence
from datetime import datetime
from typing import cast

from orchestrator.api.foreign_text import clean
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.budgets import is_counted
from orchestrator.controllers.disruption.nodes.indexes import (
    BY_COMMAND,
    BY_COUNTED,
    BY_DRIFT,
    BY_GOING,
    BY_POOL,
    BY_PROVIDER_ID,
    commands_concerned,
)
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine
from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    NODE_CLAIM,
    POOL_LABEL,
    CachedClaim,
    CachedClaimStatus,
    NodeClaim,
)
from orchestrator.kube.objects.meta import cached_labels, condition, created_at, is_deleting, name_of
from orchestrator.kube.objects.shapes import LabelledMeta
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata
from orchestrator.sdk import Store, Watch

_STAGES = ("Launched", "Registered", "Initialized")
_TERMINATING = "InstanceTerminating"
_DRIFTED = "Drifted"


def as_instance(claim: CachedClaim) -> Instance:
    status = cast(NodeClaim, claim).get("status", {})
    met = {each["type"]: each for each in status.get("conditions") or [] if each["status"] == "True"}
    initialized_at = met.get("Initialized", {}).get("lastTransitionTime")
    startup = datetime.fromisoformat(initialized_at) - created_at(claim) if initialized_at else None
    return Instance(
        kind=NODE_CLAIM,
        obj=claim,
        provider_id=status.get("providerID") or None,
        node_name=status.get("nodeName"),
        capacity=status.get("capacity") or {},
        allocatable=status.get("allocatable") or {},
        is_initialized="Initialized" in met,
        is_terminating=_TERMINATING in met,
        is_drifted=_DRIFTED in met,
        launch_progress=next((_awaiting(claim, stage) for stage in _STAGES if stage not in met), ""),
        startup_seconds=None if startup is None else max(0, startup.total_seconds()),
    )


def _awaiting(claim: CachedClaim, stage: str) -> str:
    pending = condition(claim, stage)
    detail = ": ".join(dict.fromkeys(filter(None, [pending.get("reason"), pending.get("message")])))
    return f"is not {stage}" + (f" ({clean(detail, limit=200)})" if detail else "")


def claim_of(machine: Machine) -> NodeClaim | None:
    """It is whole, since a plain `Machine` was read live."""
    return cast(NodeClaim, machine.instance.obj) if machine.instance and machine.instance.kind == NODE_CLAIM else None


def _trim(claim: NodeClaim) -> CachedClaim:
    status = subset(claim.get("status", {}), CachedClaimStatus)
    status["conditions"] = list(filter(None, (condition(claim, name) for name in (*_STAGES, _TERMINATING, _DRIFTED))))
    metadata = trimmed_metadata(claim, LabelledMeta, (POOL_LABEL, CAPACITY_TYPE), markers.ANNOTATIONS)
    return {"metadata": metadata, "status": status}


def _keys(claims: Sequence[CachedClaim], store: Store) -> set[str]:
    return commands_concerned((Machine(instance=as_instance(each)) for each in claims), store)


def _counted(claim: CachedClaim) -> list[str]:
    instance, pool = as_instance(claim), cached_labels(claim).get(POOL_LABEL)
    return [f"{pool}/{instance.provider_id or name_of(claim)}"] if is_counted(Machine(instance=instance)) else []


CLAIMS = Cached(NODE_CLAIM, _trim)
WATCH = Watch(
    CLAIMS,
    _keys,
    {
        BY_COMMAND: markers.commands_marking,
        BY_POOL: lambda claim: filter(None, [cached_labels(claim).get(POOL_LABEL)]),
        BY_COUNTED: _counted,
        BY_GOING: lambda claim: _counted(claim) if is_deleting(claim) else [],
        BY_DRIFT: lambda claim: ["true"] if as_instance(claim).is_drifted else [],
        BY_PROVIDER_ID: lambda claim: filter(None, [as_instance(claim).provider_id]),
    },
)
