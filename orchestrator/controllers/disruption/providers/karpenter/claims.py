"""A NodeClaim as the instance of a machine, and what is cached of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, cast

from redis import Redis

from orchestrator.api.foreign_text import clean
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.indexes import (
    BY_COMMAND,
    BY_DRIFT,
    BY_POOL,
    BY_PROVIDER_ID,
    commands_concerned,
)
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    NODE_CLAIM,
    POOL_LABEL,
    CachedClaim,
    CachedClaimStatus,
    NodeClaim,
)
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import cached_labels, condition, created_at, is_true
from orchestrator.kube.objects.shapes import LabelledMeta, Quantities
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.trimming import Cached, subset, trimmed_metadata

_STAGES = ("Launched", "Registered", "Initialized")
_TERMINATING = "InstanceTerminating"
_DRIFTED = "Drifted"


@dataclass(frozen=True)
class ClaimInstance:
    obj: CachedClaim
    kind: ClassVar[Kind] = NODE_CLAIM

    @property
    def provider_id(self) -> str | None:
        return self.obj.get("status", {}).get("providerID") or None

    @property
    def node_name(self) -> str | None:
        return self.obj.get("status", {}).get("nodeName")

    @property
    def capacity(self) -> Quantities:
        return self.obj.get("status", {}).get("capacity") or {}

    @property
    def allocatable(self) -> Quantities:
        return cast(NodeClaim, self.obj).get("status", {}).get("allocatable") or {}

    @property
    def is_initialized(self) -> bool:
        return is_true(self.obj, "Initialized")

    @property
    def is_terminating(self) -> bool:
        return is_true(self.obj, _TERMINATING)

    @property
    def is_drifted(self) -> bool:
        return is_true(self.obj, _DRIFTED)

    @property
    def launch_progress(self) -> str:
        stage = next(name for name in _STAGES if not is_true(self.obj, name))
        pending = condition(self.obj, stage)
        detail = ": ".join(dict.fromkeys(filter(None, [pending.get("reason"), pending.get("message")])))
        return f"is not {stage}" + (f" ({clean(detail, limit=200)})" if detail else "")

    @property
    def startup_seconds(self) -> float | None:
        if not self.is_initialized:
            return None
        initialized = datetime.fromisoformat(condition(self.obj, "Initialized")["lastTransitionTime"])
        return max(0, (initialized - created_at(self.obj)).total_seconds())


def claim_of(machine: Machine) -> NodeClaim | None:
    """It is whole, since a plain `Machine` was read live."""
    return cast(NodeClaim, machine.instance.obj) if isinstance(machine.instance, ClaimInstance) else None


def _trim(claim: NodeClaim) -> CachedClaim:
    status = subset(claim.get("status", {}), CachedClaimStatus)
    status["conditions"] = list(filter(None, (condition(claim, name) for name in (*_STAGES, _TERMINATING, _DRIFTED))))
    metadata = trimmed_metadata(claim, LabelledMeta, (POOL_LABEL, CAPACITY_TYPE), markers.ANNOTATIONS)
    return {"metadata": metadata, "status": status}


def _keys(claims: Sequence[CachedClaim], redis: Redis) -> set[str]:
    return commands_concerned((Machine(instance=ClaimInstance(each)) for each in claims), redis)


CLAIMS = Cached(NODE_CLAIM, _trim)
WATCH = Watch(
    CLAIMS,
    _keys,
    {
        BY_COMMAND: markers.commands_marking,
        BY_POOL: lambda claim: filter(None, [cached_labels(claim).get(POOL_LABEL)]),
        BY_DRIFT: lambda claim: ["true"] if ClaimInstance(claim).is_drifted else [],
        BY_PROVIDER_ID: lambda claim: filter(None, [ClaimInstance(claim).provider_id]),
    },
)
