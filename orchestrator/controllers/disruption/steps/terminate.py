"""The terminate step. The command is committed, so it only goes forward."""

from collections.abc import Sequence
from datetime import datetime

from orchestrator.api.disruption.status import Activity, NodeResult, NodeState, Phase, Reason
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.checks import blockers
from orchestrator.controllers.disruption.errors import ExpectationNotMet, GateFailed, TerminalError
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.lifecycle import NotYet, Ready
from orchestrator.controllers.disruption.lookups import Lookups
from orchestrator.controllers.disruption.nodes import capacity, drain, launch, markers, volumes
from orchestrator.controllers.disruption.nodes.machine_lookup import identify_and_lock, read_cached, read_live, rejoined
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.placement import moving
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import StillWaiting
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.steps.finish import aftermath, finish, succeed
from orchestrator.engine.outcomes import Next, Outcome, earliest
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.nodes import boot_id_of, is_cordoned
from orchestrator.kube.objects.pods import is_workload
from orchestrator.kube.objects.shapes import Pod

_WAITS_BEFORE_EXPLAINING = 2


def terminate(scope: Scope) -> Outcome:
    status = scope.status
    if status.activity == Activity.RESTORING_CAPACITY:
        return _await_capacity(scope)
    if status.drains_in_place and (why := scope.cancellation()):
        return finish(scope, Phase.CANCELLED, Reason.CANCELLED, f"{why}. {aftermath(status)}")
    # What a provider has been told to end is out of our hands, and is still followed.
    if any(each.state != NodeState.DELETING for each in _remaining(scope)) and scope.is_frozen():
        return scope.await_unfreeze()
    overdue = lifecycle.is_overdue(status, scope.context.now())
    if held := _held_before_drain(scope):
        return give_up(scope, held) if overdue else _keep_waiting(scope, held)
    if status.proof and status.proof.pods and not status.proof.moved_at:
        verdict = moving.move(scope, status.proof)
        if isinstance(verdict, TerminalError):
            return finish(scope, Phase.FAILED, verdict.reason, f"after the commit, {verdict}. {aftermath(status)}")
        if isinstance(verdict, NotYet):
            return (
                give_up(scope, verdict.message) if overdue else _keep_waiting(scope, verdict.message, verdict.look_by)
            )
        status.proof.moved_at = scope.context.now()
        scope.save()
    scope.each(_remaining(scope), lambda candidate: _advance(scope, candidate, confirm=overdue))
    remaining = _remaining(scope)
    if not remaining and status.terminate_first:
        status.clock_started_at = scope.context.now()
        return scope.begin(Activity.RESTORING_CAPACITY, "the candidates are gone; replacing them")
    if not remaining and status.action == "reboot":
        status.clock_started_at = scope.context.now()
        return scope.begin(Activity.REBOOTING, "the candidates are drained; rebooting them")
    if not remaining:
        return succeed(scope)
    if overdue and lifecycle.is_overdue(status, scope.context.now()):
        return give_up(scope, lifecycle.describe(remaining) + _holding(scope, remaining[0]))
    # Most machines are gone before anyone would ask.
    is_slow = scope.context.position.waits >= _WAITS_BEFORE_EXPLAINING
    return _keep_waiting(scope, lifecycle.describe(remaining) + (_holding(scope, remaining[0]) if is_slow else ""))


def _held_before_drain(scope: Scope) -> str | None:
    """Why no pod may be evicted yet, if a provider says so."""
    held = []
    for candidate in scope.status.with_role("candidate") if scope.status.action == "delete" else []:
        try:
            if candidate.state == NodeState.TAINTED:
                registry.provider_of(candidate).before_drain(scope, candidate)
        except StillWaiting as waiting:
            held.append(f"{candidate.name} {waiting}")
    return held[0] + and_more(len(held)) if held else None


def _keep_waiting(scope: Scope, message: str, look_by: datetime | None = None) -> Outcome:
    # An autoscaler would remove a replacement that is still empty while the drain is slow.
    for replacement in [] if scope.status.terminate_first else scope.status.with_role("replacement"):
        scope.guard(read_cached(scope.cluster, replacement), replacement)
    return scope.keep_waiting(message, earliest(look_by, lifecycle.deadline(scope.status)))


def give_up(scope: Scope, cause: str) -> Outcome:
    status = scope.status
    if status.activity == Activity.RESTORING_CAPACITY:
        return _lack_capacity(scope, Reason.CAPACITY_NOT_RESTORED, cause)
    waited = format_duration(status.drain_timeout if status.activity == Activity.RETIRING else status.timeout)
    message = f"stuck after the commit for {waited}: {cause.rstrip('.')}. {aftermath(status)}"
    return finish(scope, Phase.FAILED, Reason.STUCK_AFTER_COMMIT, message)


def _holding(scope: Scope, candidate: NodeResult) -> str:
    """A provider does not say what its drain is waiting for, but the pods that are left do."""
    if candidate.state != NodeState.DELETING:
        return ""
    left = list(filter(is_workload, pods_on(scope.cluster, read_live(scope.cluster, candidate))))
    lookups, now = Lookups(scope.cluster, scope.status), scope.context.now()
    held = [
        blocker
        for pod in left
        if (blocker := blockers.guard_blocker(pod, now) or blockers.pdb_blocker(pod, lookups.pdbs_beside(pod)))
    ]
    if held:
        scope.remedy = held[0].remedy
        return f", but {held[0].message}{and_more(len(held))}"
    return f", and still has pod {full_name_of(left[0])}{and_more(len(left))}" if left else ""


def _remaining(scope: Scope) -> list[NodeResult]:
    done = (NodeState.GONE, NodeState.DRAINED, NodeState.RESTORED)
    return [each for each in scope.status.with_role("candidate") if each.state not in done]


def _advance(scope: Scope, candidate: NodeResult, confirm: bool) -> None:
    cluster, action = scope.cluster, scope.status.action
    provider = registry.provider_of(candidate)
    is_watched = candidate.state == NodeState.DELETING and not provider.is_external
    if is_watched and not confirm and read_cached(cluster, candidate).parts:
        return
    machine = read_live(cluster, candidate)
    if not machine.node and candidate.state != NodeState.DELETING and (node := rejoined(cluster, candidate)):
        # It is the same machine, so whatever runs on it now must be drained too.
        machine, candidate.tolerating = Machine(node), None
        identify_and_lock(scope, machine, candidate)
    if action == "release" and machine.node:
        node = cluster.edit(NODE, machine.node, markers.release)
        cordoned = node and is_cordoned(node)
        candidate.state = NodeState.RESTORED
        candidate.message = "keeps a cordon that is not ours" if cordoned else "is back in service"
    elif scope.status.drains_in_place and machine.node:
        remaining = drain.drain(scope, candidate, machine)
        if not remaining.pods and action == "reboot" and (overdrawn := _overdrawn(scope, remaining.returned)):
            candidate.state, candidate.message = NodeState.DRAINING, overdrawn
        elif not remaining.pods and (node := read_live(cluster, candidate).node):
            cluster.edit(NODE, node, lambda current: markers.leave_drained(current, scope.id))
            candidate.state, candidate.message = NodeState.DRAINED, "is drained and cordoned"
            if candidate.returned:
                candidate.message += f", but for pod {candidate.returned}, which came back past the cordon"
            candidate.boot_id = boot_id_of(node)
    elif action != "delete":
        candidate.state, candidate.message = NodeState.GONE, "was already gone"
    elif provider.drains or candidate.state == NodeState.DELETING or _is_vacated(scope, candidate, machine):
        (_end_external if provider.is_external else _delete)(scope, candidate, machine)


def _overdrawn(scope: Scope, returned: Sequence[Pod]) -> str | None:
    lookups, ending = Lookups(scope.cluster, scope.status), "rebooted" if scope.status.action == "reboot" else "deleted"
    return None if scope.status.overrides("pdb") else drain.overdrawn_budget(lookups, returned, ending)


def _is_vacated(scope: Scope, candidate: NodeResult, machine: Machine) -> bool:
    """Drains a node that its provider does not, and says whether its machine may be ended."""
    remaining, lookups = drain.drain(scope, candidate, machine), Lookups(scope.cluster, scope.status)
    if remaining.pods:
        return False
    # An external machine is ended before its Node is deleted, so its pods cannot go on running.
    is_left_running = not registry.provider_of(candidate).is_external
    unreachable = blockers.unreachable_blocker(machine.node) if machine.node and is_left_running else None
    if unreachable and not scope.status.overrides(unreachable.check):
        why, scope.remedy = f"is not deleted, because {unreachable.message}", unreachable.remedy
    elif overdrawn := _overdrawn(scope, remaining.returned):
        why = overdrawn
    elif attached := volumes.still_attached(lookups, machine):
        why = f"is waiting for volume {attached[0]} to detach{and_more(len(attached))}"
    else:
        return True
    candidate.state, candidate.message = NodeState.DRAINING, why
    return False


def _delete(scope: Scope, candidate: NodeResult, machine: Machine) -> None:
    deleted_before = candidate.deleted_at
    registry.provider_of(candidate).terminate(scope, candidate, machine)
    if candidate.deleted_at != deleted_before:
        _announce_deletion(scope, machine)
    if machine.parts and (candidate.deleted_at or machine.is_deleting):
        candidate.state, candidate.message = NodeState.DELETING, "is being drained and deleted"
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
    try:
        registry.provider_of(candidate).terminate(scope, candidate, machine)
    except StillWaiting as waiting:
        candidate.message = str(waiting)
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


def _await_capacity(scope: Scope) -> Outcome:
    # A machine that is imaged anew comes back under its old name and provider ID, as its own replacement.
    scope.commands.unlock(scope.context, scope.status.with_role("candidate"))
    overdue = lifecycle.is_overdue(scope.status, scope.context.now())
    capacity.adopt_substitutes(scope)
    try:
        if obstacle := launch.launch_all(scope):
            return give_up(scope, obstacle) if overdue else scope.keep_waiting(obstacle)
    except TerminalError as error:
        return _lack_capacity(scope, error.reason, str(error))
    verdict = capacity.look(scope, live=False)
    if not isinstance(verdict, NotYet):
        verdict = capacity.look(scope, live=True)
    if isinstance(verdict, Ready):
        return succeed(scope)
    if isinstance(verdict, NotYet):
        return scope.keep_waiting(verdict.message, verdict.look_by)
    if isinstance(verdict, ExpectationNotMet | GateFailed):
        return _lack_capacity(scope, verdict.reason, str(verdict))
    if lifecycle.is_overdue(scope.status, scope.context.now()):
        return give_up(scope, str(verdict))
    if launch.try_again(scope):
        scope.save()
        return Next("terminate")
    return scope.keep_waiting(f"waiting for capacity to return: {verdict}")


def _lack_capacity(scope: Scope, reason: str, cause: str) -> Outcome:
    """A machine that is starting may still be of use, unless no gate will test it now. One that never launched only
    holds its provider up."""
    for replacement in scope.status.with_role("replacement"):
        machine = read_live(scope.cluster, replacement)
        if not replacement.replaces or not machine.instance:
            continue
        if not machine.instance.provider_id:
            launch.remove_if_empty(scope, machine)
            replacement.state, replacement.message = NodeState.REMOVED, "never launched, and is deleted"
        elif gates.is_untested(scope.status, replacement) and launch.remove_if_empty(scope, machine):
            replacement.state, replacement.message = NodeState.REMOVED, "had not passed its gates, and is deleted"
    return finish(scope, Phase.FAILED, reason, f"the candidates are gone and not replaced: {cause}")
