"""After the commit: hands each pod the room that was held for it, while its old node is still there to go back to.

The scheduler is free to put a successor anywhere, and so on room that another pod needs. Pods therefore leave in
waves. Those of one wave all have a place on the same node, so they fit whichever of them end up there, and before each
wave every pod that is left must have a place again.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from orchestrator.api.disruption.status import NodeResult, NodeState, Proof, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks import blockers
from orchestrator.controllers.disruption.errors import NoPlace, TerminalError
from orchestrator.controllers.disruption.lifecycle import NotYet, Ready
from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes import drain
from orchestrator.controllers.disruption.nodes.machine_lookup import read_live
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.placement import placeholders, topology, workloads
from orchestrator.controllers.disruption.placement.needs import Needs, hardest_first, needs_of, required_terms
from orchestrator.controllers.disruption.placement.neighbours import namespace_labels
from orchestrator.controllers.disruption.placement.placer import PATIENCE, Placer, Refusal, going_nodes
from orchestrator.controllers.disruption.placement.workloads import Shortfall
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import NODE, REPLICA_SET
from orchestrator.kube.objects.meta import controller_of, full_name_of, is_deleting, is_true, namespace_of, uid_of
from orchestrator.kube.objects.shapes import Pod
from orchestrator.runtime import limits

# A ReplicaSet's new pod is usually bound by then.
_SOON = timedelta(milliseconds=250)
_QUICK_LOOKS = 3


def move(scope: Scope, proof: Proof) -> Ready | NotYet | TerminalError:
    """Ready once the candidates may go. Whatever is still on them is for the drain, ours or the provider's."""
    return _Move(scope, proof).advance()


class _Move:
    def __init__(self, scope: Scope, proof: Proof) -> None:
        self._scope = scope
        self._proof = proof
        self._lookups = Lookups(scope.cluster, scope.status)
        self._now = scope.context.now()
        self._candidates: dict[str, Candidate] = {}
        # Why nothing may be evicted, and why the candidates may not go even when all has moved.
        self._blockers: list[str] = []
        self._overdrawn: list[str] = []
        self._returned: set[str] = set()
        for candidate in scope.status.with_role("candidate"):
            machine = read_live(scope.cluster, candidate)
            if candidate.node and machine.node:
                self._candidates[candidate.node] = self._read(candidate, machine)

    def _read(self, result: NodeResult, machine: Machine) -> Candidate:
        status, found = self._scope.status, drain.begin(self._scope, self._lookups, result, machine)
        # Pods that came back stay on a drained node. On one that is deleted they need a place all the same.
        stranded = found.returned if status.action == "delete" else []
        self._returned |= set(map(uid_of, stranded))
        if not status.overrides("pdb") and (why := drain.overdrawn_budget(self._lookups, stranded)):
            self._overdrawn.append(f"{result.name} {why}")
        candidate = Candidate(result, machine, [*found.pods, *stranded], set())
        if status.drains_in_place or not registry.drains(candidate):
            self._blockers += [f"{result.name} evicts nothing, because {each}" for each in found.blockers]
        return candidate

    def advance(self) -> Ready | NotYet | TerminalError:
        scope, candidates = self._scope, list(self._candidates.values())
        stopping = {
            uid_of(pod) for each in candidates if each.machine.is_ready for pod in each.pods if is_deleting(pod)
        }
        short = workloads.shortfalls(scope, self._lookups, stopping)
        needs = needs_of(self._lookups, candidates)
        placer = Placer(scope, self._proof, self._lookups, candidates, needs)
        verdict = placer.place({workloads.key_of(each.workload) for each in short})
        ours = [each for each in needs if not self._goes_with_its_node(each.pod)]
        if not ours:
            self._renew(short)
        short = [each for each in short if not each.awaits_deletion]
        if awaited := [each for each in short if not self._may_be_kept_out(each, bool(ours))]:
            return self._await(awaited)
        if isinstance(verdict, Refusal):
            is_final = self._now >= verdict.final_at
            return NoPlace(verdict.message) if is_final else NotYet(verdict.message, verdict.final_at)
        if isinstance(verdict, NotYet):
            return verdict
        if not ours:
            return NotYet(self._overdrawn[0], None) if self._overdrawn else Ready()
        if self._blockers:
            return NotYet(self._blockers[0], None)
        return self._send_wave(placer, ours, short)

    def _goes_with_its_node(self, pod: Pod) -> bool:
        """A provider waits for a guarded pod, and only it can go past a budget, under a terminationGracePeriod."""
        status, candidate = self._scope.status, self._candidates[pod["spec"]["nodeName"]]
        if uid_of(pod) in self._returned:
            return True
        if status.drains_in_place or not registry.drains(candidate):
            return False
        is_overridden = status.overrides("pdb") and blockers.pdb_blocker(pod, self._lookups.pdbs_beside(pod))
        return bool(candidate.machine.is_deleting or is_overridden or blockers.guard_blocker(pod, self._now))

    def _may_be_kept_out(self, shortfall: Shortfall, others_remain: bool) -> bool:
        """A spread or an affinity may have no place for a pod until its fellows, or the nodes themselves, are gone."""
        pod = next(iter(shortfall.refused), None)
        if pod is None or not (topology.hard_spread(pod) or required_terms(pod, "podAffinity")):
            return False
        going = going_nodes(self._scope, self._lookups)
        return others_remain or topology.is_held_up_by(pod, going, self._lookups.items(NODE))

    def _renew(self, short: Sequence[Shortfall]) -> None:
        """An affinity ties successors to the old node while their forerunners stop. That those have gone does not
        make the scheduler look again for minutes, but a new pod does."""
        for each in short:
            tied = [pod for pod in each.refused if required_terms(pod, "podAffinity")]
            if tied and not each.workload.renewed:
                in_parallel(lambda pod: drain.try_evict(self._scope, pod), tied)
                each.workload.renewed, each.workload.short_at = True, self._now

    def _await(self, awaited: Sequence[Shortfall]) -> NotYet | TerminalError:
        for each in awaited:
            if each.refused and each.workload.short_at and self._now >= each.workload.short_at + PATIENCE:
                return NoPlace(each.message)
        soon = self._scope.context.now() + _SOON if self._scope.context.position.waits < _QUICK_LOOKS else None
        look_by = earliest(soon, workloads.next_look(awaited, self._scope.status, self._now))
        return NotYet(awaited[0].message + and_more(len(awaited)), look_by)

    def _send_wave(
        self, placer: Placer, remaining: Sequence[Needs], short: Sequence[Shortfall]
    ) -> NotYet | TerminalError:
        scope = self._scope
        if all(pods.is_critical(each.pod) for each in remaining):
            if waiting := self._clear_others(remaining):
                return waiting
        else:
            remaining = [each for each in remaining if not pods.is_critical(each.pod)]
        leaders = [each for each in remaining if not self._follows(each, remaining)] or remaining
        wave, denials = self._choose(placer, leaders)
        if not wave:
            # A budget that waits for a successor, which in turn waits for its fellows, would do so for ever.
            return self._await(short) if short else NotYet(denials[0] + and_more(len(denials)), None)

        workloads.recount(self._lookups, scope.status, [each.pod for each in wave])
        scope.save()
        # Giving up the room of a pod that then stays would have us make its placeholder again, without end.
        early = [each for each in wave if _frees_room_at_once(each.pod, scope.status) and not self._proof.was_denied]
        placer.release(early)
        answers = in_parallel(lambda each: drain.try_evict(scope, each.pod), wave)
        evicted = [each for each, answer in zip(wave, answers, strict=True) if answer is drain.Eviction.ACCEPTED]
        denials = [answer.message for answer in answers if isinstance(answer, drain.Denial)]
        placer.release([each for each in evicted if _frees_room_at_once(each.pod, scope.status) and each not in early])
        for each in evicted:
            candidate = self._candidates[each.pod["spec"]["nodeName"]].result
            drain.note_evicted(candidate, each.pod)
            candidate.state, candidate.message = NodeState.DRAINING, "is being drained"
        if denials:
            self._proof.was_denied = True
        if len(denials) == len(wave):
            return NotYet(denials[0] + and_more(len(denials)), None)
        return NotYet(f"moving pod {full_name_of(wave[0].pod)}{and_more(len(wave))}", scope.context.now() + _SOON)

    def _clear_others(self, critical: Sequence[Needs]) -> NotYet | None:
        """Critical pods serve the others, so those go first, even if nothing will recreate them."""
        moving = {each.uid for each in critical}
        for candidate in self._candidates.values():
            others = [
                pod
                for pod in candidate.pods
                if pods.is_workload(pod)
                and not pods.is_critical(pod)
                and uid_of(pod) not in moving
                and not self._goes_with_its_node(pod)
            ]
            if others:
                drain.evict_all(self._scope, candidate.result, others)
                return NotYet(f"{candidate.result.name} {candidate.result.message}", None)
        return None

    def _follows(self, needs: Needs, remaining: Sequence[Needs]) -> bool:
        """Whether it must be near a pod of another owner that has yet to move, and so has no settled place."""
        pod, labels = needs.pod, namespace_labels(self._lookups)
        return any(
            topology.selects(term, namespace_of(pod), topology.Profile.of(other.pod), labels)
            for term in required_terms(pod, "podAffinity")
            for other in remaining
            if pods.owner_key(other.pod) != pods.owner_key(pod)
        )

    def _choose(self, placer: Placer, ready: Sequence[Needs]) -> tuple[list[Needs], list[str]]:
        """The next wave, and why other pods cannot be in it."""
        wave: list[Needs] = []
        denials: list[str] = []
        spent: Counter[str] = Counter()
        for needs in hardest_first(ready):
            pod, pdbs = needs.pod, self._lookups.pdbs_beside(needs.pod)
            if blocker := blockers.pdb_blocker(pod, pdbs):
                denials.append(blocker.message)
                self._scope.remedy = self._scope.remedy or blocker.remedy
            elif not wave or placer.held[needs.uid].node == placer.held[wave[0].uid].node:
                charged = blockers.covering(pod, pdbs) if is_true(pod, "Ready") else []
                if all(spent[uid_of(pdb)] < blockers.disruptions_allowed(pdb) for pdb in charged):
                    spent.update(map(uid_of, charged))
                    wave.append(needs)
        return wave[: limits.PARALLEL_WRITES], denials


def _frees_room_at_once(pod: Pod, command: Status) -> bool:
    """A successor that comes at once finds its room empty. One that comes late preempts its placeholder."""
    comes_at_once = REPLICA_SET.is_kind_of(controller_of(pod)) and not topology.hard_spread(pod)
    return comes_at_once or not _can_preempt(pod, placeholders.priority(command))


def _can_preempt(pod: Pod, priority: int) -> bool:
    return bool(pod["spec"].get("preemptionPolicy") != "Never" and pod["spec"].get("priority", 0) > priority)
