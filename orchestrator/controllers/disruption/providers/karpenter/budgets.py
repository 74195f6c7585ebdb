"""A NodePool's budgets and limits, as Karpenter defines them. Pure decisions."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.checks.budgets import Budget, binding
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.providers.karpenter.api import CachedClaim, NodePool
from orchestrator.controllers.disruption.providers.karpenter.claims import ClaimInstance
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.objects.meta import is_deleting, name_of
from orchestrator.kube.objects.pods import parse_resources

_DEFAULT_BUDGETS = [Budget(nodes="10%")]


def binding_budgets(pool: NodePool, options: Options, now: datetime) -> list[Budget]:
    budgets = pool["spec"].get("disruption", {}).get("budgets")
    return binding(_DEFAULT_BUDGETS if budgets is None else budgets, options, now)


def limit_quotas(pool: NodePool, claims: Sequence[CachedClaim], sizes: Mapping[str, Mapping[str, str]]) -> list[Quota]:
    """`claims` are the pool's. A replacement is taken to have its candidate's capacity, which `sizes` has by name."""
    present = [claim for claim in claims if not is_deleting(claim)]
    reported = parse_resources(pool.get("status", {}).get("resources"))
    quotas = []
    for resource, limit in parse_resources(pool["spec"].get("limits")).items():
        observed = {
            _limit_item(claim): size for claim in present if (size := _size(ClaimInstance(claim).capacity, resource))
        }
        wanted = {f"for/{name}": _size(size, resource) for name, size in sizes.items()}
        # The pool's own figure is seconds old, so the claims are counted, and it only adds what they do not show.
        unseen = max(0, float(reported.get(resource, 0)) - sum(observed.values()))
        message = (
            f"{sum(wanted.values()):g} more {resource} would take NodePool {name_of(pool)} past its limit of "
            f"{pool['spec']['limits'][resource]}, with {sum(observed.values()) + unseen:g} in use; "
            "raise the limit, or use terminateFirst"
        )
        blocker = Blocker(check="limits", reason=Reason.LIMIT_EXCEEDED, message=message)
        quotas.append(Quota(f"limit/{name_of(pool)}/{resource}", wanted, blocker, float(limit) - unseen, observed))
    return quotas


def _limit_item(claim: CachedClaim) -> str:
    marker = markers.marker_of(claim)
    return f"for/{marker.replaces}" if marker and marker.replaces else name_of(claim)


def _size(capacity: Mapping[str, str], resource: str) -> float:
    return 1 if resource == "nodes" else float(parse_resources(capacity).get(resource, 0))
