"""Keeps one bound placeholder for each pod that has yet to move."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from orchestrator.api.caching import cached_property
from orchestrator.api.wording import and_more, counted
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DISRUPTED_TAINT, SCALE_DOWN_TAINT
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.placement import placeholders, pulling
from orchestrator.controllers.disruption.placement.neighbours import Neighbours
from orchestrator.controllers.disruption.placement.placeholders import Placeholder
from orchestrator.controllers.disruption.placement.topology import Rule, Topology, obeys
from orchestrator.controllers.disruption.pods.cached_pods import is_pulling, is_starting
from orchestrator.controllers.disruption.pods.needs import PATIENCE, Needs, Terms, hardest_first, narrowed, node_name_is
from orchestrator.controllers.disruption.providers.launch_tries import required
from orchestrator.controllers.disruption.storage import topics
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.client.fanout import AT_ONCE, attempt_all
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import EVENT, NODE, POD
from orchestrator.kube.objects.meta import full_name_of, is_deleting, is_true, labels_of, name_of, uid_of
from orchestrator.kube.objects.nodes import has_taint, is_cordoned
from orchestrator.kube.objects.shapes import JsonObject, Named, Node, Pod, PodSpec, Requirement

# An index of the cached nodes.
BY_CLOSED = "closed"
# An autoscaler looks for pending pods every ten seconds or so, and says so on each that it adds a node for.
_AUTOSCALER_PATIENCE = timedelta(seconds=30)
START_PATIENCE, _PULL_PATIENCE = timedelta(seconds=20), timedelta(minutes=5)
STARTING = "waiting for its placeholders to start"
_PROMISES = ("Nominated", "TriggeredScaleUp")
_LEAVING_TAINTS = (*markers.TAINTS, SCALE_DOWN_TAINT, DISRUPTED_TAINT)


@dataclass(frozen=True, kw_only=True)
class Refusal(NotYet):
    """The scheduler has no node for some pod."""

    final_at: datetime


def is_leaving(node: CachedNode) -> bool:
    return has_taint(node, *_LEAVING_TAINTS) or is_deleting(node)


def is_closed(node: CachedNode) -> bool:
    """Whether it is no place to count on, even for a pod that tolerates every taint."""
    return is_leaving(node) or is_cordoned(node) or not is_true(node, "Ready")


def going_nodes(lookups: Lookups) -> set[str]:
    """Those that will soon no longer count in a topology spread. Other commands are taken to do as ours does."""
    nodes = lookups.items(NODE)
    return {name_of(each) for each in filter(is_leaving if lookups.command.does.ends_machine else is_deleting, nodes)}


class Placer:
    def __init__(
        self, lookups: Lookups, record: Named | None, candidates: Sequence[Candidate], needs: Sequence[Needs]
    ) -> None:
        assert lookups.command.proof
        # By the UID of the pod that each stands for.
        self.held: dict[str, Placeholder] = {}
        self.guide: Pod | None = None
        self._kept: dict[str, Placeholder] = {}
        self._command = lookups.command
        self._record = record
        self._proof = lookups.command.proof
        self._cluster = lookups.cluster
        self._lookups = lookups
        self._candidates = candidates
        self._homes = {name_of(node): node for each in candidates if (node := each.machine.node)}
        self._needs = {each.uid: each for each in needs}

    def place(self, kept: Collection[str] = ()) -> NotYet | None:
        """Placeholders of other pods are removed, unless `kept` has the pod's UID."""
        cluster, neighbours = self._cluster, Neighbours(self._lookups, list(self._needs.values()))
        others = self._sort_out(placeholders.listed(cluster, None if neighbours.matter else self._command.id), kept)
        topology = self._topology(neighbours, others) if neighbours.matter else None
        placed = self._verify(topology, others)

        waiting: list[Needs] = []
        wanted: list[tuple[Needs, Terms]] = []
        refusals: dict[str, str] = {}
        unplaced = [each for uid, each in self._needs.items() if uid not in placed]
        for needs in hardest_first(unplaced, self._proof.first or ()):
            is_next = not topology or not any(topology.depends_on(needs.pod, each.pod) for each in waiting)
            waiting.append(needs)
            if is_next:
                rules = topology.rules_for(needs.pod) if topology else []
                terms, present = self._terms(needs, rules), self.held.get(needs.uid)
                if not present or not present.is_pending or present.original.terms != placeholders.terms_digest(terms):
                    wanted.append((needs, terms))
                elif (words := pods.refusal_of(present.pod)) is not None:
                    refusals[needs.uid] = _explain(needs, words, rules, self._keeps_off_queued)
        may_begin_again = self._proof.first is None and not self._command.committed_at
        if refusals and placed and may_begin_again and not self._command.summons_capacity:
            return self._begin_again(list(refusals))
        self._create(wanted[: limits.PLACEHOLDERS])
        return self._judge(len(waiting), list(refusals.values()))

    def starting(self) -> NotYet | None:
        """A kubelet raises a Warning Event for a pod that is removed while it is being started."""
        ends = self._awaited(is_starting, START_PATIENCE)
        return NotYet(STARTING, max(ends.values())) if ends else None

    def pulling(self) -> NotYet | None:
        """No pod should move before its successor can start at once."""
        if not (ends := self._awaited(is_pulling, _PULL_PATIENCE)):
            return None
        last = max(reversed(ends), key=ends.__getitem__)
        return NotYet("pulling images ahead of the move", ends[last], topics=[topics.of_pod(last)])

    def _awaited(self, is_busy: Callable[[Pod], bool], patience: timedelta) -> dict[str, datetime]:
        """Until when each placeholder is waited for, by its own UID."""
        busy = (each for each in self.held.values() if is_busy(each.pod))
        ends = {uid_of(each.pod): each.bound_at + patience for each in busy if each.bound_at}
        return {uid: end for uid, end in ends.items() if end > self._cluster.now()}

    def release(self, uids: Iterable[str]) -> None:
        """Gives up the room that is held for these pods, if any is."""
        found = [self.held.pop(uid, None) or self._kept.pop(uid, None) for uid in uids]
        placeholders.remove(self._cluster, [each.pod for each in found if each])

    def _begin_again(self, refused: list[str]) -> NotYet:
        """Our own placeholders may be what is in the way. Once, the scheduler gets them in another order."""
        self._proof.first = refused[:AT_ONCE]
        self.release(list(self.held))
        return NotYet(self._progress)

    @property
    def _progress(self) -> str:
        return f"the scheduler is finding a place for {counted(len(self._needs), 'pod')}"

    def _sort_out(self, found: list[Pod], kept: Collection[str]) -> list[Placeholder]:
        """Fills `held`, removes ours that are of no more use, and returns the rest."""
        others, useless = [], []
        for pod in found:
            placeholder, is_ours = placeholders.parse(pod), markers.command_of_placeholder(pod) == self._command.id
            if is_ours and markers.GUIDE in labels_of(pod):
                self.guide = pod
            elif placeholder and is_ours and placeholder.original.uid in self._needs:
                self.held[placeholder.original.uid] = placeholder
            elif placeholder and not is_ours:
                others.append(placeholder)
            elif placeholder and placeholder.original.uid in kept:
                self._kept[placeholder.original.uid] = placeholder
                others.append(placeholder)
            elif is_ours:
                useless.append(pod)
        placeholders.remove(self._cluster, useless)
        return others

    def _topology(self, neighbours: Neighbours, others: Sequence[Placeholder]) -> Topology:
        leaving = {uid_of(pod) for each in self._candidates for pod in each.pods if pods.is_workload(pod)}
        going = going_nodes(self._lookups)
        return neighbours.topology(going, leaving | {each.original.uid for each in others if each.node})

    def _verify(self, topology: Topology | None, others: Sequence[Placeholder]) -> set[str]:
        """The pods whose placeholder is on a node that would still take them. Each is added to the topology."""
        placed = set()
        for each in sorted([*others, *self.held.values()], key=lambda each: (each.original.made_at, name_of(each.pod))):
            if not each.node:
                continue
            if self.held.get(each.original.uid) is each:
                needs, node = self._needs[each.original.uid], self._lookups.get(NODE, each.node)
                rules = topology.rules_for(needs.pod) if topology else []
                if not node or is_closed(node) or self._is_queued(node):
                    continue
                if not needs.accepts(node) or not obeys(node, rules):
                    continue
                placed.add(needs.uid)
            if topology:
                topology.add(each.original.profile, each.node)
        return placed

    def _is_queued(self, node: Node) -> bool:
        return self._keeps_off_queued and markers.QUEUED_LABEL in labels_of(node)

    @property
    def _keeps_off_queued(self) -> bool:
        """After the commit, a pod that has lost its room is better moved twice than not at all."""
        return self._command.keeps_off_queued and not self._command.committed_at

    @cached_property
    def _closed(self) -> dict[str, CachedNode]:
        return {name_of(node): node for node in self._cluster.find(NODES, BY_CLOSED, "true")} | self._homes

    def _terms(self, needs: Needs, rules: Sequence[Rule]) -> Terms:
        """A closed node is named only if its taints would let a placeholder in, so the scheduler gives the reason."""
        spec: PodSpec = {**needs.pod["spec"], "tolerations": placeholders.tolerations(self._command, needs.pod)}
        avoided = [
            node_name_is("NotIn", name)
            for name, node in sorted(self._closed.items())
            if pods.tolerates_node({"spec": spec}, node)
        ]
        # An autoscaler then picks a group whose nodes have them.
        asked = required(self._command).values() if self._command.summons_capacity else []
        unqueued = [Requirement(key=markers.QUEUED_LABEL, operator="DoesNotExist")] if self._keeps_off_queued else []
        return narrowed(needs.terms, [*(rule.requirement for rule in rules), *asked, *unqueued], avoided)

    def _create(self, wanted: Sequence[tuple[Needs, Terms]]) -> None:
        self.release(needs.uid for needs, _ in wanted)
        creates = [partial(self._create_one, *each) for each in wanted]
        # The scheduler takes them as they come, and the first are the hardest to place.
        for create in creates[:AT_ONCE]:
            create()
        if error := attempt_all(creates[AT_ONCE:]):
            raise error

    def _create_one(self, needs: Needs, terms: Terms) -> None:
        home = self._homes[needs.pod["spec"]["nodeName"]]
        brought = [each for each in self._command.with_role("replacement") if each.node]
        own = [each for each in brought if each.replaces == name_of(home)]
        # The second arrangement leaves the choice to the scheduler, as the real move will.
        preferred = [each.node or "" for each in own or brought] if self._proof.first is None else []
        owners = [] if self._command.summons_room else [NODE.reference(home)]
        owners += [DISRUPTION.reference(self._record)] if self._record else []
        manifest = placeholders.manifest(self._cluster, self._command, needs, terms, owners, preferred)
        images = pulling.images_of(needs.pod) if self._command.grows and not self._command.committed_at else []
        with suppress(Conflict):
            if not (images and self._try_to_create(pulling.pulling(manifest, images), needs)):
                self._create_from(manifest, needs)

    def _try_to_create(self, manifest: JsonObject, needs: Needs) -> bool:
        """A policy may forbid the pod's images in our namespace."""
        try:
            self._create_from(manifest, needs)
        except KubeError as error:
            if error.status not in (400, 403, 422):
                raise
            return False
        return True

    def _create_from(self, manifest: JsonObject, needs: Needs) -> None:
        try:
            self._cluster.create(POD, manifest)
        except KubeError as error:
            if not error.violates_pod_security or not pods.host_ports_of(needs.pod):
                raise
            self._command.note_unproved(
                f"host ports were left out, since namespace {settings().namespace} forbids them"
            )
            self._cluster.create(POD, placeholders.without_ports(manifest))

    def _judge(self, waiting: int, refusals: Sequence[str]) -> NotYet | None:
        proof, now = self._proof, self._cluster.now()
        if not waiting:
            proof.refused_at = None
            return None
        if not refusals:
            return NotYet(self._progress)
        proof.refused_at = proof.refused_at or now
        message, status = refusals[0] + and_more(len(refusals)), self._command
        if status.summons_room and not status.summons_capacity:
            proof.is_promised = proof.is_promised or self._is_promised() or None
        if status.summons_capacity or proof.is_promised:
            return Refusal(
                f"{message}; the autoscaler has added no node for it", final_at=proof.refused_at + status.timeout
            )
        return Refusal(message, final_at=proof.refused_at + (_AUTOSCALER_PATIENCE if status.summons_room else PATIENCE))

    def _is_promised(self) -> bool:
        ours = {uid_of(each.pod) for each in self.held.values()}
        return any(
            event["involvedObject"].get("uid") in ours
            for reason in _PROMISES
            for event in self._cluster.api.items(EVENT, settings().namespace, fieldSelector=f"reason={reason}")
        )


def _explain(needs: Needs, words: str, rules: Sequence[Rule], keeps_off_queued: bool) -> str:
    sources = ["its volumes"] if pods.claim_names_of(needs.pod) and needs.is_selective else []
    sources += dict.fromkeys(rule.source for rule in rules)
    if keeps_off_queued:
        sources.append("keeping off the nodes that are still to go")
    note = f" (node affinity here includes {' and '.join(sources)})" if sources else ""
    return f"pod {full_name_of(needs.pod)} has no place: {pods.scheduler_says(words)}{note}"
