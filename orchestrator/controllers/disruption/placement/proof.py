"""Before the commit: has the scheduler found a place for every pod, beside all that a new node must run anyway?"""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from orchestrator.api.disruption.status import Proof
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.errors import NoPlace, TerminalError
from orchestrator.controllers.disruption.lifecycle import NotYet, Ready
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.placement import topology
from orchestrator.controllers.disruption.placement.placer import Placer, Refusal
from orchestrator.controllers.disruption.pods.daemons import runs_on
from orchestrator.controllers.disruption.pods.needs import PATIENCE, Needs, unproved
from orchestrator.controllers.disruption.pods.pdbs import covering, most_disruptions
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, POD
from orchestrator.kube.objects.meta import (
    full_name_of,
    is_controlled_by,
    is_true,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.nodes import ARCHITECTURE
from orchestrator.kube.objects.shapes import Node

# So that replacements that are ready at the last moment are not discarded before the scheduler could answer.
_LEAST_TIME = timedelta(minutes=1)


def prove(
    scope: Scope, lookups: Lookups, candidates: Sequence[Candidate], needs: Sequence[Needs]
) -> Ready | NotYet | TerminalError:
    status, now = scope.status, scope.context.now()
    if not needs and not status.proof:
        return Ready()
    if status.proof is None:
        # Stored first, since only a command that has it looks for placeholders to remove.
        status.proof = Proof(began_at=now)
        scope.save()
    proof, overdue = status.proof, lifecycle.is_overdue(status, now)
    verdict = Placer(scope, proof, lookups, candidates, needs).place()
    if isinstance(verdict, NotYet):
        last_chance = max(filter(None, [lifecycle.deadline(status), proof.began_at + _LEAST_TIME]))
        return (
            NotYet(verdict.message, last_chance) if now <= last_chance else lifecycle.timed_out(status, verdict.message)
        )

    nodes = [node for each in status.with_role("replacement") if each.node and (node := lookups.get(NODE, each.node))]
    if isinstance(verdict, Refusal):
        if not overdue and now < verdict.final_at:
            return NotYet(verdict.message, earliest(verdict.final_at, lifecycle.deadline(status)))
        # A device plugin or a network agent that is still starting may be about to add what is missing.
        if not overdue and (starting := next(_starting_daemons(lookups, nodes), None)):
            return NotYet(f"{verdict.message}; {starting}", lifecycle.deadline(status))
        return NoPlace(verdict.message)
    if not status.overrides("pdb") and (deadlock := next(_deadlocks(scope, lookups, needs), None)):
        return NoPlace(deadlock)
    if needs and now < proof.began_at + PATIENCE and (missing := next(_missing_daemons(lookups, nodes), None)):
        return NotYet(missing, proof.began_at + PATIENCE)
    for line in (*unproved(needs), *_new_architectures(candidates, nodes)):
        scope.note_unproved(line)
    return verdict


def _deadlocks(scope: Scope, lookups: Lookups, needs: Sequence[Needs]) -> Iterator[str]:
    """Successors that a spread keeps pending until the node goes, under a budget that keeps the node until they run."""
    homes = {each.node or "" for each in scope.status.with_role("candidate")}
    spread = {pods.owner_key(each.pod): each.pod for each in needs if topology.hard_spread(each.pod)}
    for pod in spread.values():
        for pdb in covering(pod, lookups.pdbs_beside(pod)):
            spare = most_disruptions(pdb)
            late = topology.most_pending(pod, homes, lookups.items(NODE), lookups.items(POD, namespace_of(pod)))
            if late > spare > 0:
                yield (
                    f"pod {full_name_of(pod)} has no place while its node still counts in its topology spread. "
                    f"{late} such pods would be pending at once, and PodDisruptionBudget {name_of(pdb)} allows "
                    f"{spare}; give the spread `nodeTaintsPolicy: Honor`"
                )


def _missing_daemons(lookups: Lookups, nodes: Sequence[Node]) -> Iterator[str]:
    """A DaemonSet's pod would take its room from a placeholder, so a place counts only once these are there."""
    for node in nodes:
        due = [each for each in lookups.items(DAEMON_SET) if runs_on(each, node)]
        present = pods_on(lookups.cluster, Machine(node)) if due else []
        for each in due:
            if not any(is_controlled_by(pod, uid_of(each)) for pod in present):
                yield f"DaemonSet {full_name_of(each)} has no pod on {name_of(node)} yet"


def _starting_daemons(lookups: Lookups, nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        for pod in pods_on(lookups.cluster, Machine(node)):
            if pods.belongs_to_node(pod) and pods.is_active(pod) and not is_true(pod, "Ready"):
                yield f"pod {full_name_of(pod)} is still starting on {name_of(node)}"


def _new_architectures(candidates: Sequence[Candidate], nodes: Sequence[Node]) -> Iterator[str]:
    before = {each.machine.labels.get(ARCHITECTURE) for each in candidates}
    for architecture in sorted({labels_of(node).get(ARCHITECTURE, "") for node in nodes} - before - {""}):
        if None not in before:
            yield f"a replacement is {architecture}, and the scheduler cannot tell whether the images run on that"
