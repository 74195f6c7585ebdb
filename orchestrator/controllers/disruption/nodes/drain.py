"""Our own drain, through the Eviction API."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.api.wording import and_more, counted
from orchestrator.controllers.disruption.checks.blockers import (
    can_return,
    disruptions_allowed,
    most_disruptions,
    pdb_blocker,
)
from orchestrator.controllers.disruption.lookups import Lookups
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound, TooManyRequests
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import (
    controller_of,
    full_name_of,
    is_deleting,
    is_true,
    labels_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.pods import is_active, is_critical, is_finished
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Pod

# No kubelet will ever confirm that a dead node's pods have stopped.
DEAD_POD_PATIENCE = timedelta(seconds=60)
_EVICTIONS_LISTED = 110


class Remaining(NamedTuple):
    # To evict, or to wait for.
    pods: list[Pod]
    blockers: list[Blocker]
    # Successors of evicted pods that came back to the node. They would do so again, and are left alone.
    returned: list[Pod]


class Eviction(Enum):
    ACCEPTED = auto()
    ALREADY_GONE = auto()


class Denial(NamedTuple):
    message: str
    is_by_pdb: bool


def is_given_up(pod: Pod, machine: Machine, options: Options, now: datetime) -> bool:
    patience = options.skip_wait_for_delete_timeout or (None if machine.is_ready else DEAD_POD_PATIENCE)
    if patience is None or not is_deleting(pod):
        return False
    return now > datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) + patience


def begin(scope: Scope, lookups: Lookups, candidate: NodeResult, machine: Machine) -> Remaining:
    """Cordons the node, and lists its pods anew."""
    status = scope.status
    if machine.node and not machine.is_deleting:
        is_whole = not status.pod_selector
        scope.cluster.edit(NODE, machine.node, lambda current: markers.cordon(current, scope.id, stop_traffic=is_whole))
    present, returned = [], []
    found = pods_on(scope.cluster, machine, status.pod_selector)
    if candidate.tolerating is None:
        # The release that committed this command did not note them.
        candidate.tolerating = [uid_of(pod) for pod in found if can_return(pod, scope.id)]
        scope.save()
    for pod in found:
        if is_active(pod) and can_return(pod, scope.id) and uid_of(pod) not in candidate.tolerating:
            returned.append(pod)
        elif not is_given_up(pod, machine, status, scope.context.now()):
            present.append(pod)
    candidate.returned = full_name_of(returned[0]) + and_more(len(returned)) if returned else None
    return Remaining(*lookups.to_evict(present), returned)


def drain(scope: Scope, candidate: NodeResult, machine: Machine) -> Remaining:
    """Evicts what it can. The node is drained when no pods remain."""
    remaining = begin(scope, Lookups(scope.cluster, scope.status), candidate, machine)
    if remaining.blockers:
        candidate.state, candidate.message = NodeState.DRAINING, f"evicts nothing, because {remaining.blockers[0]}"
    elif remaining.pods:
        # Critical pods, such as DNS, serve the others until those have stopped.
        evict_all(scope, candidate, [pod for pod in remaining.pods if not is_critical(pod)] or remaining.pods)
    return remaining


def overdrawn_budget(lookups: Lookups, returned: Sequence[Pod], ending: str = "deleted") -> str | None:
    """Pods that came back end with their node, all at once, and no eviction stands guard over that."""
    for pdb in {uid_of(pdb): pdb for pod in returned for pdb in lookups.pdbs_beside(pod)}.values():
        beside = [pod for pod in returned if namespace_of(pod) == namespace_of(pdb)]
        covered = [pod for pod in beside if matches(pdb["spec"].get("selector"), labels_of(pod))]
        # The first test also counts those that are about to be Ready, which the budget's status does not show yet.
        if len(covered) > most_disruptions(pdb) or sum(is_true(pod, "Ready") for pod in covered) > disruptions_allowed(
            pdb
        ):
            return (
                f"is not {ending}, because {counted(len(covered), 'pod')} came back past the cordon, more than "
                f"PodDisruptionBudget {full_name_of(pdb)} can spare; narrow their tolerations"
            )
    return None


def evict_all(scope: Scope, candidate: NodeResult, pods: Sequence[Pod]) -> None:
    denials: dict[object, Denial] = {}

    def evict(pod: Pod) -> None:
        # A PDB that denies one pod would deny its siblings too, so they are not asked for in the same pass.
        owner = controller_of(pod)
        siblings = (owner["uid"] if owner else uid_of(pod), is_true(pod, "Ready"), is_finished(pod))
        if siblings in denials and denials[siblings].is_by_pdb:
            return
        match try_evict(scope, pod):
            case Denial() as denial:
                denials[siblings] = denial
                if denial.is_by_pdb and not scope.remedy:
                    blocker = pdb_blocker(pod, Lookups(scope.cluster, scope.status).pdbs_beside(pod))
                    scope.remedy = blocker.remedy if blocker else None
            case Eviction.ACCEPTED:
                note_evicted(candidate, pod)

    candidate.state = NodeState.DRAINING
    scope.each([pod for pod in pods if not is_deleting(pod)], evict)
    if denials:
        candidate.message = next(iter(denials.values())).message + and_more(len(denials))
    else:
        candidate.message = f"is waiting for pod {full_name_of(pods[0])} to stop" + and_more(len(pods))


def try_evict(scope: Scope, pod: Pod) -> Eviction | Denial:
    if scope.is_frozen():
        return Denial(str(scope.freeze), is_by_pdb=False)
    try:
        scope.cluster.evict(pod, scope.status.grace_period)
    except (NotFound, Conflict):
        return Eviction.ALREADY_GONE
    except KubeError as error:
        # A PDB and a webhook both say no with 429, which otherwise means that the whole server needs a pause.
        is_denial = error.is_denied_by_pdb or error.is_denied_by_webhook
        if not error.status or (isinstance(error, TooManyRequests) and not is_denial):
            raise
        advice = ""
        if error.has_overlapping_pdbs:
            advice = " Only a person can fix this, by removing one."
        elif error.is_denied_by_pdb and not is_true(pod, "Ready"):
            advice = ". The pod is not Ready, so `unhealthyPodEvictionPolicy: AlwaysAllow` would let it go"
        return Denial(f"cannot evict pod {full_name_of(pod)}: {error.answer}{advice}", error.is_denied_by_pdb)
    return Eviction.ACCEPTED


def note_evicted(candidate: NodeResult, pod: Pod) -> None:
    candidate.evicted = list(dict.fromkeys([*(candidate.evicted or []), full_name_of(pod)]))[-_EVICTIONS_LISTED:]
