"""Whether a node that is new, or has rebooted, can be given workloads."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from orchestrator.controllers.disruption.errors import ExpectationNotMet
from orchestrator.controllers.disruption.pods import daemons
from orchestrator.kube.objects.meta import is_true, labels_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster


def obstacle(
    cluster: Cluster, node: Node, title: str, expect: Mapping[str, str] | None, before: Mapping[str, str] | None
) -> str | None:
    """What it is waiting for, as a phrase that follows its name. `before` is the `daemons` of its candidate.

    A missing label may yet be added. A wrong value is taken to stay, and raises ExpectationNotMet.
    """
    if not is_true(node, "Ready"):
        return "is not Ready"
    facts = {**labels_of(node), **node.get("status", {}).get("nodeInfo", {})}
    for key, pattern in (expect or {}).items():
        if not facts.get(key):
            return f"has no {key}, where {pattern} is expected"
        if not fnmatchcase(str(facts[key]), pattern):
            raise ExpectationNotMet(f"{title} has {key} {facts[key]}, where {pattern} is expected")
    return daemons.awaited(cluster, node, before)
