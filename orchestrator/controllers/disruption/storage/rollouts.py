"""The NodeRollout object."""

from datetime import datetime

from orchestrator.api.disruption.rollout import RolloutSpec, RolloutStatus, StopCause
from orchestrator.api.disruption.schedule import Window
from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.disruption.storage.record import POLICY, CachedRecord, parse_status, trim
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import is_deleting, labels_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.kube.objects.trimming import Cached
from orchestrator.sdk import Store

NODE_ROLLOUT: Kind[Unstructured] = Kind("orchestrator.dev/v1alpha1", "NodeRollout", "noderollouts")
# Who made the last change to its spec, as GENERATION:NAME.
CHANGED_BY = "orchestrator.dev/changed-by"


ROLLOUTS = Cached(NODE_ROLLOUT, trim)
# Of its keys in the work queue.
PREFIX = "rollout/"


def definition() -> JsonObject:
    columns = {
        "Action": ".spec.action",
        "Phase": ".status.phase",
        "Done": ".status.progress",
        "Message": ".status.message",
    }
    spec = crds.schema_of(RolloutSpec, bounded=True)
    spec["properties"]["action"]["default"] = "replace"  # so that its column is never blank
    return crds.cluster_scoped(NODE_ROLLOUT, spec, crds.schema_of(RolloutStatus), columns)


def key_of(name: str) -> str:
    return PREFIX + name


def unfinished(store: Store) -> list[CachedRecord]:
    """As cached, current or not."""
    return [each for each in store.cache(ROLLOUTS).stored() if "finishedAt" not in each["status"]]


def is_cancelled(record: Unstructured) -> bool:
    return is_deleting(record) or record["spec"].get("cancelled") is True


def is_checked_to_the_end(record: Unstructured) -> bool:
    """Whether its last gates run although it has stopped. A policy follows one rollout with another by itself."""
    return POLICY in labels_of(record) and not is_deleting(record)


def is_called_off(record: Unstructured) -> bool:
    """Whether its commands must not commit any more."""
    cause = StopCause.stored_in(record.get("status", {}))
    return is_cancelled(record) or cause not in (None, StopCause.OUT_OF_TIME)


def is_in_window(record: Unstructured, now: datetime) -> bool:
    """One that cannot be read is never open."""
    try:
        return "window" not in record["spec"] or Window.parse(record["spec"]["window"]).is_open(now)
    except InvalidInput:
        return False


def status_of(record: Unstructured, now: datetime) -> RolloutStatus:
    """Raises Unreadable."""
    return parse_status(RolloutStatus, NODE_ROLLOUT, record, startedAt=now)
