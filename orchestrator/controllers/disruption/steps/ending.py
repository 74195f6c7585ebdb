"""Has the provider of an empty candidate end its machine, and follows that until it has gone."""

from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.nodes import dispatch
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.objects.kinds import NODE


def end_candidate(scope: Scope, candidate: NodeResult, machine: Machine) -> None:
    if registry.provider_of(candidate).is_external:
        _end_external(scope, candidate, machine)
    else:
        _delete(scope, candidate, machine)


def _delete(scope: Scope, candidate: NodeResult, machine: Machine) -> None:
    deleted_before = candidate.deleted_at
    if candidate.state != NodeState.DELETING:
        dispatch.end(scope, candidate, machine)
    if candidate.deleted_at != deleted_before:
        _announce_deletion(scope, machine)
    if machine.parts and (candidate.deleted_at or machine.is_deleting):
        candidate.state, candidate.message = NodeState.DELETING, "is being deleted"
    else:
        candidate.state = NodeState.GONE
        candidate.message = "is gone" if candidate.deleted_at else "was already gone"
        if candidate.returned:
            candidate.message += f", and with it pod {candidate.returned}, which had come back past the cordon"
        if machine.node:
            # A namesake NodeClaim may own it by now, and would be deleted with it.
            candidate.message = "lost its NodeClaim to something else; its Node is left alone"


def _end_external(scope: Scope, candidate: NodeResult, machine: Machine) -> None:
    if candidate.state != NodeState.DELETING:
        candidate.state, candidate.message, candidate.deleted_at = (
            NodeState.DELETING,
            "is being ended",
            scope.context.now(),
        )
        scope.save()
        _announce_deletion(scope, machine)
    if waiting := dispatch.end(scope, candidate, machine).waiting:
        candidate.message = waiting
        return
    if machine.node:
        scope.cluster.delete(NODE, machine.node)
    if read_live(scope.cluster, candidate).node:
        candidate.message = "has ended, and its Node is being deleted"
    else:
        candidate.state, candidate.message = NodeState.GONE, "is gone"


def _announce_deletion(scope: Scope, machine: Machine) -> None:
    text = f"Deleted by command {scope.id}: {lifecycle.disruption_reason(scope.status)}"
    for kind, part in machine.parts:
        scope.cluster.announce(kind, part, "DisruptionTerminating", text)
