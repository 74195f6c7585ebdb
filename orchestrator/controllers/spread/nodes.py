"""What the cache keeps of a node: enough to tell which subsets it belongs to."""

from typing_extensions import ReadOnly, TypedDict

from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.shapes import LabelledMeta, Node, OwnedMeta, Taint
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata


class _Meta(OwnedMeta, LabelledMeta):
    """It has all the labels, and none of the annotations."""


class _Spec(TypedDict):
    taints: list[Taint]


class CachedNode(TypedDict):
    metadata: ReadOnly[_Meta]
    spec: ReadOnly[_Spec]


def _trim(node: Node) -> CachedNode:
    metadata = trimmed_metadata(node, _Meta)
    metadata.setdefault("labels", {})
    metadata.pop("annotations", None)
    return {"metadata": metadata, "spec": {"taints": [subset(taint, Taint) for taint in taints_of(node)]}}


NODES = Cached(NODE, _trim)
