"""Which pods no other node would ever take, whatever room it had. In a reboot they wait for their own."""

from collections.abc import Sequence

from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.placement.neighbours import Neighbours
from orchestrator.controllers.disruption.placement.topology import Profile
from orchestrator.controllers.disruption.pods.needs import Needs, meets, narrowed, when_open
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of


def tied(lookups: Lookups, candidates: Sequence[Candidate], needs: Sequence[Needs]) -> set[str]:
    """Their UIDs."""
    if not needs:
        return set()
    homes = {each.result.node or "" for each in candidates}
    others = [when_open(node) for node in lookups.items(NODE) if name_of(node) not in homes]
    topology = Neighbours(lookups, needs).topology(homes, ())
    found = set()
    for each in needs:
        rules = [rule.requirement for rule in topology.anti_affinity(Profile.of(each.pod))]
        if not any(each.accepts(node) and meets(narrowed([{}], rules), node) for node in others):
            found.add(each.uid)
    return found
