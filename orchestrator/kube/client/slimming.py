"""Drops the bulk that nothing reads from the kinds of which a cluster has thousands."""

from typing import Any

from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD, REPLICA_SET, Kind
from orchestrator.kube.objects.pods import was_born_bound


def slim(kind: Kind[Any], obj: Any) -> None:
    if kind == POD and was_born_bound(obj):
        obj["metadata"]["managedFields"] = [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]
    elif kind in (POD, NODE, DEPLOYMENT, REPLICA_SET):
        obj["metadata"].pop("managedFields", None)
    if kind == NODE:
        obj.get("status", {}).pop("images", None)
