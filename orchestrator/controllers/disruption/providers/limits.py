"""The shares of a pool's limits that launches would take. Pure decisions."""

from collections.abc import Mapping, Sequence

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import Instance
from orchestrator.controllers.disruption.providers.base import Pool
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.objects.meta import is_deleting, name_of
from orchestrator.kube.objects.pods import parse_resources


def quotas(pool: Pool, instances: Sequence[Instance], sizes: Mapping[str, Mapping[str, str]]) -> list[Quota]:
    """`instances` are the pool's. A replacement is taken to have its candidate's size, which `sizes` has by name."""
    present = [each for each in instances if not is_deleting(each.obj)]
    reported, pool_name = parse_resources(pool.used), name_of(pool.obj)
    found = []
    for resource, limit in parse_resources(pool.limits).items():
        observed = {_item(each): size for each in present if (size := _size(each.capacity, resource))}
        wanted = {f"for/{name}": _size(size, resource) for name, size in sizes.items()}
        # The pool's own figure is seconds old, so its machines are counted, and it only adds what they do not show.
        unseen = max(0, float(reported.get(resource, 0)) - sum(observed.values()))
        message = (
            f"{sum(wanted.values()):g} more {resource} would take NodePool {pool_name} past its limit of "
            f"{pool.limits[resource]}, with {sum(observed.values()) + unseen:g} in use; "
            "raise the limit, or use terminateFirst"
        )
        blocker = Blocker(check="limits", reason=Reason.LIMIT_EXCEEDED, message=message)
        found.append(Quota(f"limit/{pool_name}/{resource}", wanted, blocker, float(limit) - unseen, observed))
    return found


def _item(instance: Instance) -> str:
    marker = markers.marker_of(instance.obj)
    return f"for/{marker.replaces}" if marker and marker.replaces else name_of(instance.obj)


def _size(capacity: Mapping[str, str], resource: str) -> float:
    return 1 if resource == "nodes" else float(parse_resources(capacity).get(resource, 0))
