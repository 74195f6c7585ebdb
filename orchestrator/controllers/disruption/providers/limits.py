"""The shares of a pool's limits that launches would take."""

from collections.abc import Mapping

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import Instance
from orchestrator.controllers.disruption.providers import instances
from orchestrator.controllers.disruption.providers.registry import POOLED
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.objects.meta import is_deleting, name_of
from orchestrator.kube.objects.pods import parse_resources


def quotas(lookups: Lookups, pool_name: str, sizes: Mapping[str, Mapping[str, str]], live: bool) -> list[Quota]:
    """A replacement is taken to have its candidate's size, which `sizes` has by name."""
    if (pool := POOLED.pool(lookups, pool_name)) is None or not pool.limits:
        return []
    present = [each for each in instances.of_pool(lookups.cluster, pool_name, live) if not is_deleting(each.obj)]
    reported, found = parse_resources(pool.used), []
    for resource, limit in parse_resources(pool.limits).items():
        observed = {_item(each): size for each in present if (size := _size(each.capacity, resource))}
        wanted = {f"for/{name}": _size(size, resource) for name, size in sizes.items()}
        # The pool's own figure is seconds old, so its machines are counted, and it only adds what they do not show.
        unseen = max(0, float(reported.get(resource, 0)) - sum(observed.values()))
        message = (
            f"{sum(wanted.values()):g} more {resource} would take NodePool {pool_name} past its limit of "
            f"{pool.limits[resource]}, with {sum(observed.values()) + unseen:g} in use; "
            "raise the limit, or use --terminate-first"
        )
        blocker = Blocker(check="limits", reason=Reason.LIMIT_EXCEEDED, message=message)
        found.append(Quota(f"limit/{pool_name}/{resource}", wanted, blocker, float(limit) - unseen, observed))
    return found


def _item(instance: Instance) -> str:
    marker = markers.marker_of(instance.obj)
    return f"for/{marker.replaces}" if marker and marker.replaces else name_of(instance.obj)


def _size(capacity: Mapping[str, str], resource: str) -> float:
    return 1 if resource == "nodes" else float(parse_resources(capacity).get(resource, 0))
