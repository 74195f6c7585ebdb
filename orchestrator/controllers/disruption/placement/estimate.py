"""What can be said about placement without writing anything: what is plainly impossible, and a guess at the rest."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from itertools import chain, islice, tee

from orchestrator.api.caching import cached_property
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.placement.neighbours import Neighbours
from orchestrator.controllers.disruption.placement.placer import is_closed
from orchestrator.controllers.disruption.placement.residents import Profile
from orchestrator.controllers.disruption.placement.topology import Rule, obeys
from orchestrator.controllers.disruption.pods.needs import Needs, Terms, hardest_first, meets
from orchestrator.controllers.disruption.providers.base import CanMeet, LaunchPlan
from orchestrator.controllers.disruption.providers.registry import POOLED
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import full_name_of, name_of, uid_of
from orchestrator.kube.objects.nodes import HOSTNAME, INSTANCE_TYPE
from orchestrator.kube.objects.shapes import JsonObject, Node, NodeSelectorTerm, ObjectMeta, Pod, Requirement, Taint

NO_PLACE = "no place found"
_FIRST_NODES = 25
_LARGE_CLUSTER = 2000


@dataclass
class Destination:
    """A node that exists, or our idea of one that is to come."""

    title: str
    node: Node
    # None if its size is not known yet.
    room: pods.Resources | None
    # For one that we will launch: its candidate, and what its labels may turn out to be.
    replaces: str | None = None
    can_meet: CanMeet | None = None
    # Someone else will add it, so it may have any labels.
    is_unknown: bool = False
    ports: list[JsonObject] = field(default_factory=list)

    def could_meet(self, terms: Terms) -> bool:
        if self.is_unknown:
            return not all(map(_names_nodes, terms))
        if self.can_meet:
            return _could_make(self.can_meet, terms)
        return meets(terms, self.node)

    def take(self, pod: Pod) -> None:
        self.ports += pods.host_ports_of(pod)
        if self.room is not None:
            self.room = pods.total([self.room, {name: -each for name, each in pods.requests_of(pod).items()}])


def _future_node(name: str, labels: Mapping[str, str], taints: Sequence[Taint] = ()) -> Node:
    metadata = ObjectMeta(
        name=name, uid="", resourceVersion="", creationTimestamp="", labels={**labels, HOSTNAME: name}
    )
    return {"metadata": metadata, "spec": {"taints": list(taints)}, "status": {}}


@dataclass
class Estimate:
    lookups: Lookups
    candidates: Sequence[Candidate]
    needs: Sequence[Needs]
    # By candidate.
    launches: Mapping[str, LaunchPlan]
    # The replacements that the caller has named.
    awaited: Sequence[Machine]

    def impossible(self) -> Iterator[str]:
        """For each pod whose labels no node that stays, and no node that could come, would ever match."""
        lookups, homes = self.lookups, {each.result.node: each.machine.labels for each in self.candidates}
        of_clouds = {
            each.result.node for each in self.candidates if each.machine.provider_id and not each.machine.instance
        }
        for each in self.needs:
            if not each.is_selective or any(destination.could_meet(each.terms) for destination in self._coming):
                continue
            home = each.pod["spec"]["nodeName"]
            if any(name_of(node) not in homes and meets(each.terms, node) for node in lookups.items(NODE)):
                continue
            pools = POOLED.label_choices(lookups, homes[home])
            # Cluster Autoscaler could add one like it, if it is a cloud's machine.
            is_likely = lookups.command.summons_room and home in of_clouds and not all(map(_names_nodes, each.terms))
            if not is_likely and not any(_could_make(pool, each.terms) for pool in pools):
                source = "it or its volume" if pods.claim_names_of(each.pod) else "it"
                yield (
                    f"pod {full_name_of(each.pod)} has no place: {source} needs a node with {_in_words(each.terms)}, "
                    f"and no node but {home} and no NodePool has that"
                )

    def destinations(self) -> dict[str, str]:
        """Where each pod, by UID, is likely to go. First fit, replacements first; the scheduler may differ."""
        lookups, candidates, needs = self.lookups, self.candidates, self.needs
        if not needs:
            return {}
        coming, deletes = self._coming, lookups.command.does.ends_machine
        homes = {each.result.node or "" for each in candidates}
        least = {name: min(each.requests.get(name, Decimal()) for each in needs) for name in needs[0].requests}
        others = _present_nodes(lookups, homes | {name_of(each.node) for each in coming}, least)
        leaving = {uid_of(pod) for each in candidates for pod in each.pods if pods.is_workload(pod)}
        topology = Neighbours(lookups, needs).topology(
            homes if deletes else (), leaving, [each.node for each in coming]
        )

        found = {}
        for each in hardest_first(needs):
            rules = topology.rules_for(each.pod)
            home, (others, again) = each.pod["spec"]["nodeName"], tee(others)
            places = chain(sorted(coming, key=lambda place: place.replaces != home), again)
            place = next((place for place in places if _takes(place, each, rules)), None)
            found[each.uid] = place.title if place else NO_PLACE
            if place:
                place.take(each.pod)
                topology.add(Profile.of(each.pod), name_of(place.node))
        return found

    @cached_property
    def _coming(self) -> list[Destination]:
        """The nodes that the command brings."""
        lookups, status, awaited = self.lookups, self.lookups.command, self.awaited
        found = [
            _launched(lookups, each, launch)
            for each in self.candidates
            if (launch := self.launches.get(each.result.name))
        ]
        found += [_existing(each.node, pods_on(lookups.cluster, each)) for each in awaited if each.node]
        if status.wait_for_new_nodes or status.summons_capacity or not all(each.node for each in awaited):
            found.append(Destination("a node still to come", _future_node("unknown", {}), None, is_unknown=True))
        return found


def _launched(lookups: Lookups, candidate: Candidate, launch: LaunchPlan) -> Destination:
    machine, name = candidate.machine, candidate.result.name
    sample, instance_type = machine.node, next(iter(launch.choices[0].get(INSTANCE_TYPE, [])), None)
    if instance_type != machine.labels.get(INSTANCE_TYPE):
        types = [instance_type] if instance_type else launch.allowed_types
        find = partial(_node_of_type, lookups, *types)
        sample = lookups.shared.once(("type", types[0]), find) if len(types) == 1 else None
    node, room = _future_node(f"for-{name}", launch.labels, launch.taints), _allocatable(sample) if sample else None
    place = Destination(f"the replacement of {name}", node, room, candidate.result.node, launch.can_meet)
    for pod in candidate.pods:
        if pods.belongs_to_node(pod) and pods.is_active(pod):
            place.take(pod)
    return place


def _node_of_type(lookups: Lookups, instance_type: str) -> Node | None:
    pages = lookups.cluster.api.pages(NODE, labelSelector=f"{INSTANCE_TYPE}={instance_type}", limit="1")
    return next((node for page in pages for node in page["items"]), None)


def _present_nodes(lookups: Lookups, excepted: set[str], least: pods.Resources) -> Iterator[Destination]:
    """Read only as far as they are asked for, since the first few usually have room. Every pod needs the `least`."""

    queued = lookups.shared.queued if lookups.command.keeps_off_queued else ()

    def are_open(nodes: Iterable[Node]) -> Iterator[Node]:
        unnamed = (node for node in nodes if name_of(node) not in excepted and name_of(node) not in queued)
        return (node for node in unnamed if not is_closed(node))

    first = next(lookups.cluster.api.pages(NODE, limit=str(_FIRST_NODES)))
    # An API server may have to read every pod to list one node's.
    is_large = int(first["metadata"].get("remainingItemCount", 0)) > _LARGE_CLUSTER
    few = list(islice(are_open(first["items"]), _FIRST_NODES if is_large else 2))
    for node in few:
        yield _existing(node, pods_on(lookups.cluster, Machine(node)))
    if first["metadata"].get("continue") or len(few) < len(first["items"]):
        excepted = excepted | set(map(name_of, few))
        roomy = lookups.shared.once(("roomy", *sorted(least.items())), lambda: _with_room(lookups, least))
        for each in (each for each in roomy if each.title not in excepted and each.title not in queued):
            yield replace(each, ports=list(each.ports))


def _with_room(lookups: Lookups, least: pods.Resources) -> list[Destination]:
    everywhere = lookups.shared.once("destinations", lambda: _all_open(lookups))
    return [each for each in everywhere if each.room is None or pods.fits(least, each.room)]


def _all_open(lookups: Lookups) -> list[Destination]:
    places = {name_of(node): _existing(node, ()) for node in lookups.items(NODE) if not is_closed(node)}
    # Page by page, since all the pods of a large cluster would not fit in memory.
    for pod in (pod for page in lookups.cluster.api.pages(POD) for pod in page["items"]):
        if (place := places.get(pod["spec"].get("nodeName", ""))) and not pods.is_finished(pod):
            place.take(pod)
    return list(places.values())


def _existing(node: Node, present: Iterable[Pod]) -> Destination:
    place = Destination(name_of(node), node, _allocatable(node))
    for pod in present:
        if not pods.is_finished(pod):
            place.take(pod)
    return place


def _allocatable(node: Node) -> pods.Resources | None:
    return pods.parse_resources(node["status"].get("allocatable")) or None


def _takes(place: Destination, needs: Needs, rules: Sequence[Rule]) -> bool:
    return (
        (place.room is None or pods.fits(needs.requests, place.room))
        and place.could_meet(needs.terms)
        and pods.tolerates_node(needs.pod, place.node)
        and (place.is_unknown or obeys(place.node, rules))
        and not any(port in place.ports for port in pods.host_ports_of(needs.pod))
    )


def _names_nodes(term: NodeSelectorTerm) -> bool:
    named = [
        *term.get("matchFields", []),
        *(each for each in term.get("matchExpressions", []) if each["key"] == HOSTNAME),
    ]
    return any(each["operator"] == "In" for each in named)


def _could_make(can_meet: CanMeet, terms: Terms) -> bool:
    return any(not _names_nodes(term) and can_meet(term.get("matchExpressions", [])) for term in terms)


def _in_words(terms: Terms) -> str:
    def phrase(requirement: Requirement) -> str:
        relation = {"In": "=", "NotIn": "!="}.get(requirement["operator"], f" {requirement['operator']} ")
        return f"{requirement['key']}{relation}{','.join(requirement.get('values') or [])}".strip()

    parts = ([*term.get("matchExpressions", []), *term.get("matchFields", [])] for term in terms)
    return " or ".join(" and ".join(map(phrase, part)) for part in parts)[:300]
