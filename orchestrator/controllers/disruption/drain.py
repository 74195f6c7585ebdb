"""Our own drain, through the Eviction API, for nodes that Karpenter will not drain for us."""

from datetime import datetime, timedelta

from orchestrator.api.options import Options
from orchestrator.api.status import NodeResult, NodeState
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import markers
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.machines import Machine, pods_on
from orchestrator.controllers.disruption.survey import Survey
from orchestrator.kube.errors import Conflict, KubeError, NotFound, TooManyRequests
from orchestrator.kube.objects import NODE, Object, controller_of, full_name_of, is_deleting, is_true
from orchestrator.kube.pods import is_finished

# No kubelet will ever confirm that a dead node's pods have stopped.
DEAD_POD_PATIENCE = timedelta(seconds=60)
_EVICTIONS_LISTED = 110


def is_given_up(pod: Object, machine: Machine, options: Options, now: datetime) -> bool:
    patience = options.skip_wait_for_delete_timeout or (None if machine.is_ready else DEAD_POD_PATIENCE)
    if patience is None or not is_deleting(pod):
        return False
    return now > datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) + patience


def drain(case: Case, candidate: NodeResult, machine: Machine) -> bool:
    """Lists the pods anew and evicts what it can. Returns whether none is left to wait for."""
    status, cluster = case.status, case.cluster
    if machine.node:
        cluster.edit(NODE, machine.node, lambda current: markers.cordon(current, case.id))
    pods, blockers = Survey(cluster, status).to_evict(pods_on(cluster, machine, status.pod_selector))
    pods = [pod for pod in pods if not is_given_up(pod, machine, status, case.turn.now())]
    if not pods:
        return True
    candidate.state = NodeState.DRAINING
    denials: dict[object, str] = {}
    if blockers:
        candidate.message = f"evicts nothing, because {blockers[0]}"
        return False
    case.each([pod for pod in pods if not is_deleting(pod)], lambda pod: _evict(case, candidate, pod, denials))
    if denials:
        candidate.message = next(iter(denials.values())) + and_more(len(denials))
    else:
        candidate.message = f"is waiting for pod {full_name_of(pods[0])} to stop" + and_more(len(pods))
    return False


def _evict(case: Case, candidate: NodeResult, pod: Object, denials: dict[object, str]) -> None:
    name = full_name_of(pod)
    # A PDB that denies one pod would deny its siblings too, so they are not asked for in the same pass.
    siblings = ((controller_of(pod) or pod["metadata"])["uid"], is_true(pod, "Ready"), is_finished(pod))
    if "disruption budget" in denials.get(siblings, ""):
        return
    try:
        case.cluster.evict(pod, case.status.grace_period)
    except (NotFound, Conflict):
        return  # gone, or replaced by a namesake; the next listing tells
    except KubeError as error:
        # A PDB and a webhook both say no with 429, which otherwise means that the whole server needs a pause.
        is_denial = "disruption budget" in error.answer or "admission webhook" in error.answer
        if not error.status or (isinstance(error, TooManyRequests) and not is_denial):
            raise
        hopeless = "more than one PodDisruptionBudget" in error.answer
        advice = " Only a person can fix this, by removing one." if hopeless else ""
        denials[siblings] = f"cannot evict pod {name}: {error.answer}{advice}"
        return
    candidate.evicted = list(dict.fromkeys([*(candidate.evicted or []), name]))[-_EVICTIONS_LISTED:]
