"""Which pods no other node would ever take, whatever room it had. In a reboot they wait for their own."""

from collections.abc import Sequence

from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.markers import TAINTS
from orchestrator.controllers.disruption.placement.needs import Needs, meets, narrowed
from orchestrator.controllers.disruption.placement.neighbours import Neighbours
from orchestrator.controllers.disruption.placement.topology import Profile
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.shapes import Node

# These say that a node is closed for now, as while another command reboots it.
_PASSING_TAINTS = (*TAINTS, "node.kubernetes.io/")


def tied(lookups: Lookups, candidates: Sequence[Candidate], needs: Sequence[Needs]) -> set[str]:
    """Their UIDs."""
    if not needs:
        return set()
    homes = {each.result.node or "" for each in candidates}
    others = [when_open(node) for node in lookups.items(NODE) if name_of(node) not in homes]
    neighbours = Neighbours(lookups, needs)
    topology = neighbours.topology(homes, ()) if neighbours.matter else None
    found = set()
    for each in needs:
        rules = [rule.requirement for rule in topology.anti_affinity(Profile.of(each.pod))] if topology else []
        if not any(each.accepts(node) and meets(narrowed([{}], rules), node) for node in others):
            found.add(each.uid)
    return found


def when_open(node: Node) -> Node:
    return {
        **node,
        "spec": {"taints": [each for each in taints_of(node) if not each["key"].startswith(_PASSING_TAINTS)]},
    }
