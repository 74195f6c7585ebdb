"""Creating the replacements that a command builds itself, and removing them again."""

from orchestrator.api.status import NodeResult, NodeState, Reason
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.machines import Halt, Machine, pods_on, read_machine
from orchestrator.controllers.disruption.replacement import build_replacement
from orchestrator.kube.errors import Conflict, KubeError
from orchestrator.kube.karpenter import NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects import Object, is_deleting
from orchestrator.kube.pods import is_workload

# The server will say the same however often it is asked.
_REJECTED = (400, 422)


def plan(case: Case, name: str, candidate: NodeResult, machine: Machine, with_requests: bool = True) -> Object:
    if not candidate.node_pool:
        raise Halt(Reason.CANNOT_LAUNCH, f"{candidate.name} belongs to no NodePool to build a replacement from")
    pool = case.cluster.live(NODE_POOL, candidate.node_pool)
    if pool is None:
        raise Halt(Reason.CANNOT_LAUNCH, f"NodePool {candidate.node_pool} of {candidate.name} does not exist")
    pods = pods_on(case.cluster, machine) if with_requests else []
    return build_replacement(name, case.id, pool, machine.labels, pods)


def launch(case: Case, replacement: NodeResult) -> None:
    cluster = case.cluster
    claim = cluster.live(NODE_CLAIM, replacement.name)
    if claim is None:
        candidate = next(each for each in case.status.with_role("candidate") if each.name == replacement.replaces)
        machine = read_machine(candidate, cluster.live)
        if machine.claim is None or machine.is_deleting:
            raise Halt(Reason.CANDIDATE_BUSY, f"something else deleted {candidate.name} before it was replaced")
        try:
            claim = cluster.create(NODE_CLAIM, plan(case, replacement.name, candidate, machine))
        except Conflict:
            claim = cluster.live(NODE_CLAIM, replacement.name)
        except KubeError as error:
            if error.status in _REJECTED:
                raise Halt(
                    Reason.CANNOT_LAUNCH, f"the replacement for {candidate.name} was rejected: {error}"
                ) from error
            raise
    Machine(claim=claim).identify(replacement)
    replacement.launched_at, replacement.state = case.turn.now(), NodeState.LAUNCHING


def remove_if_empty(case: Case, machine: Machine) -> bool:
    """Returns False if workloads have landed on the machine, which then stays."""
    if machine.claim is None or is_deleting(machine.claim):
        return True
    if any(map(is_workload, pods_on(case.cluster, machine))):
        return False
    case.cluster.delete(NODE_CLAIM, machine.claim)
    return True
