"""Before the commit: has the scheduler found a place for every pod, beside all that a new node must run anyway?"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import cast

from orchestrator.api.disruption.status import NodeState, Proof, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks.preflight import Preflight
from orchestrator.controllers.disruption.command.machines import adoption, launches
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import PREPARING, Again, Passed, Stage, never, since
from orchestrator.controllers.disruption.errors import NoPlace
from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.placement import placeholders, topology
from orchestrator.controllers.disruption.placement.neighbours import all_nodes
from orchestrator.controllers.disruption.placement.placer import START_PATIENCE, STARTING, Placer, Refusal
from orchestrator.controllers.disruption.pods.cached_pods import PODS, CachedPodStatus
from orchestrator.controllers.disruption.pods.daemons import runs_on
from orchestrator.controllers.disruption.pods.needs import PATIENCE, Needs, unproved
from orchestrator.controllers.disruption.pods.pdbs import covering, most_disruptions
from orchestrator.controllers.disruption.providers.machine_lookup import read_cached
from orchestrator.controllers.disruption.waiting import NotYet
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
# After so many polls with no change, the cache may be what is stuck.
_GLANCES = 3


def _glance(run: Run) -> Passed | NotYet:
    """Each placeholder wakes its command as it is bound and as it starts. The cache is enough to wait for the last."""
    status, cluster = run.status, run.cluster
    if status.proof is None or run.is_overdue or run.context.waits >= _GLANCES or not run.context.watched:
        return Passed()
    held = [cast(CachedPodStatus, pod["status"]) for pod in cluster.find_cached(PODS, BY_COMMAND, run.id)]
    given_up_at = status.proof.began_at + START_PATIENCE
    is_starting = any(each.get("isStarting") for each in held) and not any(each["isRefused"] for each in held)
    machines = (
        read_cached(cluster, each) for each in status.nodes if each.state in (NodeState.READY, NodeState.TAINTED)
    )
    if is_starting and run.now() < given_up_at and all(each.is_ready and not each.is_deleting for each in machines):
        return NotYet(STARTING, given_up_at)
    return Passed()


def _prove(run: Run) -> Passed | NotYet | Again:
    status = run.status
    try:
        if (run.preflight.needs or status.proof) and (waiting := _place(run, run.preflight)):
            return waiting
    except NoPlace as refusal:
        if run.is_overdue or not launches.try_larger(run, run.preflight):
            raise
        placeholders.remove_all(run.cluster, run.id)
        status.proof = None
        return Again(f"{refusal}; trying another instance type")
    if status.is_summoning and (added := adoption.adopt_hosts(run, run.preflight.lookups)):
        return Again(f"the autoscaler has added {added[0].name}{and_more(len(added))}")
    return Passed()


def _place(run: Run, preflight: Preflight) -> NotYet | None:
    """Raises NoPlace."""
    status, lookups, needs, now = run.status, preflight.lookups, preflight.needs, run.now()
    if status.proof is None:
        # Stored first, since only a command that has it looks for placeholders to remove.
        status.proof = Proof(began_at=now)
        run.save()
    placer = Placer(lookups, run.record, preflight.candidates, needs)
    waiting = placer.place()
    nodes = [node for each in status.with_role("replacement") if each.node and (node := lookups.get(NODE, each.node))]
    if isinstance(waiting, Refusal):
        failure = NoPlace(waiting.message)
        if now < waiting.final_at:
            return NotYet(waiting.message, waiting.final_at, failure=failure)
        # A device plugin or a network agent that is still starting may be about to add what is missing.
        if starting := next(_starting_daemons(lookups, nodes), None):
            return NotYet(f"{waiting.message}; {starting}", failure=failure)
        raise failure
    if waiting:
        return waiting
    if not status.overrides("pdb") and (deadlock := next(_deadlocks(run, lookups, needs), None)):
        raise NoPlace(deadlock)
    patient_until = status.proof.began_at + PATIENCE
    if needs and now < patient_until and (missing := next(_missing_daemons(lookups, nodes), None)):
        return NotYet(missing, patient_until)
    if not run.is_overdue and (unsettled := placer.starting()):
        return unsettled
    for line in (*unproved(needs), *_new_architectures(preflight.candidates, nodes)):
        status.note_unproved(line)
    return None


def _began(status: Status) -> datetime:
    """Until the scheduler has refused a pod, it has at least `_LEAST_TIME`."""
    if status.proof is None or status.proof.refused_at:
        return since(status)
    return max(since(status), status.proof.began_at + _LEAST_TIME - status.timeout)


def _deadlocks(run: Run, lookups: Lookups, needs: Sequence[Needs]) -> Iterator[str]:
    """Successors that a spread keeps pending until the node goes, under a budget that keeps the node until they run."""
    homes = {each.node or "" for each in run.status.with_role("candidate")}
    spread = {pods.owner_key(each.pod): each.pod for each in needs if topology.hard_spread(each.pod)}
    for pod in spread.values():
        for pdb in covering(pod, lookups.pdbs_beside(pod)):
            spare = most_disruptions(pdb)
            late = topology.most_pending(pod, homes, all_nodes(lookups), lookups.items(POD, namespace_of(pod)))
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


STAGE = Stage(PREPARING, _prove, began=_began)
GLANCE = Stage(PREPARING, _glance, began=_began, waits_out_freeze=never)
