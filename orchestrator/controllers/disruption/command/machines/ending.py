"""Has the provider of an empty machine end it, and follows that until it has gone."""

from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.controllers.disruption.command.machines import dispatch
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.kube.objects.kinds import NODE


def end(run: Run, result: NodeResult, machine: Machine) -> str | None:
    """Returns what that is waiting for. A provider that has objects in the cluster deletes the Node itself."""
    known, waiting = result.machine_id, dispatch.end(run, result, machine).waiting
    if registry.provider_of(result).is_external and machine.node and not waiting and result.machine_id == known:
        run.cluster.delete(NODE, machine.node)
    return waiting


def end_candidate(run: Run, candidate: NodeResult, machine: Machine) -> None:
    is_external, deleted_before = registry.provider_of(candidate).is_external, candidate.deleted_at
    if is_external and candidate.state != NodeState.DELETING:
        candidate.state, candidate.message, candidate.deleted_at = NodeState.DELETING, "is being ended", run.now()
        run.save()
    elif candidate.state != NodeState.DELETING:
        end(run, candidate, machine)
    if candidate.deleted_at != deleted_before:
        for kind, part in machine.parts:
            run.cluster.announce(kind, part, "DisruptionTerminating", f"Deleted by command {run.id}: {run.purpose}")
    if is_external:
        waiting = end(run, candidate, machine)
        if not waiting and read_live(run.cluster, candidate).node:
            waiting = "has ended, and its Node is being deleted"
        candidate.state, candidate.message = (NodeState.DELETING, waiting) if waiting else (NodeState.GONE, "is gone")
    elif machine.parts and (candidate.deleted_at or machine.is_deleting):
        candidate.state, candidate.message = NodeState.DELETING, "is being deleted"
    else:
        candidate.state, candidate.message = NodeState.GONE, "is gone" if candidate.deleted_at else "was already gone"
        if candidate.returned:
            candidate.message += f", and with it pod {candidate.returned}, which had come back past the cordon"
        if machine.node:
            # A namesake NodeClaim may own it by now, and would be deleted with it.
            candidate.message = "lost its NodeClaim to something else; its Node is left alone"
