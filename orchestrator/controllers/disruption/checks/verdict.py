"""The verdict on a node: what on it stands in the way of a command. Pure decisions.

Admission, the commit, the loop, a dry run and the fleet's listing all ask `verdict`, and differ only in where they
read its facts from.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.pods import local_volumes, losses, marks
from orchestrator.controllers.disruption.pods.evidence import OWN_REDIS
from orchestrator.controllers.disruption.pods.marks import DrainRule
from orchestrator.controllers.disruption.pods.pdbs import covering
from orchestrator.controllers.disruption.pods.workloads import workload_of
from orchestrator.kube.objects.meta import condition, labels_of, name_of, namespace_of, uid_of
from orchestrator.kube.objects.nodes import has_taint
from orchestrator.kube.objects.pods import belongs_to_node, is_active
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Job, Pdb, Volume

# Set by a person, and by a cloud controller, who has seen that the machine is off.
_IS_OFF = ("node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown")


@dataclass(frozen=True)
class Facts:
    node: CachedNode
    # Without those that the command lets finish first.
    pods: Sequence[Pod] = ()
    is_dead: bool = False
    # Only its Node would be deleted, and its machine may go on running.
    is_left_running: bool = False
    # The Jobs that its pods belong to, by full name.
    jobs: Mapping[str, Job] = field(default_factory=dict)
    # The local volumes that would be lost with it.
    volumes: Sequence[Volume] = ()
    # The PodDisruptionBudgets of each namespace.
    pdbs: Mapping[str, Sequence[Pdb]] = field(default_factory=dict)
    # The UIDs of the pods whose DaemonSet is gone.
    orphans: Collection[str] = ()
    # Its provider's rule for each pod that has one, by UID.
    rules: Mapping[str, DrainRule] = field(default_factory=dict)
    # The UIDs of the pods that cannot run on any other node.
    tied: Collection[str] = ()


def verdict(facts: Facts, command: CommandFields, now: datetime) -> list[Blocker]:
    """It includes what the command overrides."""
    if facts.is_dead:
        # Its pods are down already, and nothing is saved by keeping it.
        return list(_of_node(facts, command))
    return [*_of_own_redis(facts, command), *_of_node(facts, command), *_of_pods(facts, command, now)]


def fence_of(node: str) -> str:
    """The command by which a person says that a machine is off."""
    return f"kubectl taint node {node} {_IS_OFF[0]}=nodeshutdown:NoExecute"


def _blocked(message: str, check: str | None = None, remedy: str | None = None) -> Blocker:
    return Blocker(check=check, reason=Reason.BLOCKED, message=message, remedy=remedy)


def _of_node(facts: Facts, command: CommandFields) -> Iterator[Blocker]:
    node, name = facts.node, name_of(facts.node)
    if markers.has_foreign_guard(node):
        remedy = f"kubectl annotate node {name} {DO_NOT_DISRUPT}-"
        yield _blocked(f"node {name} has {DO_NOT_DISRUPT}; remove that annotation", "do-not-disrupt", remedy)
    if not command.does.ends_machine:
        return
    # Once the Node is gone, Kubernetes starts its pods elsewhere, whether or not the machine still runs them.
    if facts.is_left_running and condition(node, "Ready").get("status") == "Unknown" and not has_taint(node, *_IS_OFF):
        message = (
            f"{name} is unreachable, and may still be running its pods; "
            f"make sure that it is off, then taint it {_IS_OFF[0]}=nodeshutdown:NoExecute"
        )
        yield _blocked(message, "unreachable", fence_of(name))
    for loss in (local_volumes.loss_of(each, node) for each in facts.volumes):
        yield _blocked(loss.objection, loss.check)


def _of_pods(facts: Facts, command: CommandFields, now: datetime) -> Iterator[Blocker]:
    evicted = []
    for pod in filter(is_active, facts.pods):
        rule = facts.rules.get(uid_of(pod))
        if marks.ruling(pod, rule).behavior == marks.SKIP:
            continue
        is_evicted = not belongs_to_node(pod) or uid_of(pod) in facts.orphans
        # A DaemonSet's pod is not Cluster Autoscaler's to keep a node for, nor Cluster API's.
        if mark := marks.guard_of(pod, rule, now) if is_evicted else marks.karpenter_guard_of(pod, now):
            yield _guarded(pod, mark)
        if is_evicted:
            evicted.append(pod)
            yield from _overlaps(pod, facts)
    for lost in losses.of_pods(evicted, command, facts.jobs, facts.orphans, command.does.ends_machine).values():
        yield from (_blocked(each.objection, each.check) for each in lost if not each.is_accepted)


def _guarded(pod: Pod, mark: str) -> Blocker:
    workload = workload_of(pod)
    owner = f" of {workload.title}" if workload else ""
    advice = f"wait for it to finish, as --wait-for-pods does, or ask the owner{owner}"
    return _blocked(f"{losses.where(pod)} has {mark}; {advice}", "do-not-disrupt")


def _overlaps(pod: Pod, facts: Facts) -> Iterator[Blocker]:
    if len(pdbs := covering(pod, facts.pdbs.get(namespace_of(pod), ()))) > 1:
        names = " and ".join(map(name_of, pdbs))
        why = f"matches the PodDisruptionBudgets {names}, so it can never be evicted; ask their owner to remove one"
        yield _blocked(f"{losses.where(pod)} {why}", "pdb")


def _of_own_redis(facts: Facts, command: CommandFields) -> Iterator[Blocker]:
    """With Redis down we could neither see that it has no place, nor lift our own cordon. Nothing overrides this."""
    for pod in filter(is_active, facts.pods):
        if not OWN_REDIS.items() <= labels_of(pod).items() or namespace_of(pod) != settings().namespace:
            continue
        is_lost = local_volumes.claims_of(pod) & set(map(local_volumes.claim_of, facts.volumes))
        ours = f"{losses.where(pod)} is the orchestrator's own Redis"
        if is_lost or uid_of(pod) in facts.tied:
            yield _blocked(f"{ours}, and cannot run on any other node; move it first")
        elif not command.proves_placement:
            yield _blocked(f"{ours}, which must have a place; use --placement")
