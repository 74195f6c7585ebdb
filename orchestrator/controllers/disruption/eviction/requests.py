"""The requests by which a pod is evicted, released or put back, and what their answers mean."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from orchestrator.controllers.disruption.eviction import surge
from orchestrator.controllers.disruption.pods.pdbs import covering
from orchestrator.controllers.disruption.pods.workloads import release_of
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound, TooManyRequests
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.deletion import unchanged_since
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import full_name_of, is_true
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Deployment, Pdb
from orchestrator.sdk import Cluster


class Eviction(Enum):
    ACCEPTED = auto()
    # The pod is gone, or is not as it was read.
    OUT_OF_DATE = auto()


class Denial(NamedTuple):
    message: str
    is_by_pdb: bool = False


def evict(cluster: Cluster, pod: Pod, grace_period: int | None) -> Eviction | Denial:
    try:
        # A stalled worker must not evict a released pod that has since been put back.
        cluster.evict(pod, grace_period, unchanged=release_of(pod) is not None)
    except (NotFound, Conflict):
        return Eviction.OUT_OF_DATE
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
        return Denial(f"cannot evict pod {full_name_of(pod)}: {error.quoted}{advice}", error.is_denied_by_pdb)
    return Eviction.ACCEPTED


def send_back(cluster: Cluster, pod: Pod, pdbs: Sequence[Pdb], grace_period: int | None) -> Eviction | Denial:
    """For a successor that has failed.

    A budget that asks for no healthy pod at all, as `maxUnavailable: 1` does of a lone one, still denies the eviction
    of one that is not Ready. Deleting that pod loses nothing that it protects, and the workload is down until then.
    """
    answer = evict(cluster, pod, grace_period)
    asks_for_none = all(each.get("status", {}).get("desiredHealthy") == 0 for each in covering(pod, pdbs))
    if isinstance(answer, Denial) and answer.is_by_pdb and asks_for_none and not is_true(pod, "Ready"):
        is_deleted = cluster.delete(POD, pod, preconditions=unchanged_since(pod))
        return Eviction.ACCEPTED if is_deleted else Eviction.OUT_OF_DATE
    return answer


def release(cluster: Cluster, pod: Pod, deployment: Deployment, command_id: str) -> Denial | None:
    """A policy of the cluster's may forbid it."""
    try:
        cluster.edit(POD, pod, partial(surge.release, deployment=deployment, command_id=command_id))
    except KubeError as error:
        if not (error.status in (400, 403, 422) and (error.is_denied_by_webhook or error.is_denied_by_policy)):
            raise
        return Denial(error.quoted)
    return None


def put_back(cluster: Cluster, found: Iterable[Pod], command_id: str) -> None:
    change = partial(surge.put_back, command_id=command_id)
    if error := attempt_all([partial(cluster.edit, POD, pod, change) for pod in found if change(pod)]):
        raise error
