"""The commit: the last checks, and then the one write after which pods may be moved."""

from orchestrator.api.disruption.gate import Point, running
from orchestrator.api.disruption.status import Activity, NodeResult, Reason
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.checks.preflight import Preflight, summary
from orchestrator.controllers.disruption.errors import Cancelled, NoPlace, TerminalError
from orchestrator.controllers.disruption.eviction.survey import can_return
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.lifecycle import NotYet, Ready
from orchestrator.controllers.disruption.nodes import capacity, launch
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.placement.proof import prove
from orchestrator.controllers.disruption.pods.workloads import MOST_WORKLOADS
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.storage import rollouts
from orchestrator.engine.outcomes import Outcome
from orchestrator.kube.objects.meta import uid_of
from orchestrator.kube.objects.pods import is_active, is_ready


def commit_if_clear(scope: Scope) -> Outcome:
    """What blocks now may pass, as a pod that is marked may finish, so it is waited out until the deadline."""
    status = scope.status
    preflight = Preflight.for_commit(scope.context, scope.cluster, status)
    scope.note_overridden(preflight.blockers)
    if status.proves_placement:
        verdict = prove(scope, preflight.lookups, preflight.candidates, preflight.needs)
        if isinstance(verdict, NotYet):
            return scope.keep_waiting(verdict.message, verdict.look_by)
        if isinstance(verdict, TerminalError):
            return _retry_larger(scope, preflight, verdict)
        is_summoned = status.summons_capacity or (status.proof and status.proof.is_promised)
        if is_summoned and (added := _adopt_hosts(scope, preflight)):
            return scope.begin(
                Activity.AWAITING_REPLACEMENTS, f"the autoscaler has added {added[0].name}{and_more(len(added))}"
            )
    if held := _await_gates(scope, preflight):
        return scope.keep_waiting(held.message, held.look_by)
    if scope.is_frozen():
        return scope.await_unfreeze()
    if status.rollout:
        _check_rollout(scope, status.rollout)
    overdue = lifecycle.is_overdue(status, scope.context.now())
    if blocking := preflight.enforced or scope.reserve(preflight.quotas):
        if overdue:
            raise TerminalError(blocking[0].reason, f"blocked until its timeout: {summary(blocking)}")
        scope.remedy = blocking[0].remedy
        return scope.keep_waiting(f"not committing: {summary(blocking)}")

    scope.check_not_cancelled(fresh=True)
    scope.lock(status.nodes)
    _note_what_is_there(scope, preflight)
    facts = ["replacements are ready"] * lifecycle.awaits_replacements(status)
    if status.proof and status.proof.pods:
        facts.append(
            "its one pod has a place" if status.proof.pods == 1 else f"all {status.proof.pods} pods have a place"
        )
    verb = "draining" if status.drains_in_place else "deleting"
    why = " and ".join(facts) or "nothing to wait for"
    return scope.begin(Activity.RETIRING, f"{why}; {verb} the candidates")


def _await_gates(scope: Scope, preflight: Preflight) -> NotYet | None:
    """Nobody is asked to approve what could not be done anyway."""
    if preflight.enforced and not running(scope.status.gates):
        return None
    verdict = gates.run(scope, Point.BEFORE_COMMIT)
    if isinstance(verdict, Ready):
        verdict = gates.confirm(scope)
    return verdict if isinstance(verdict, NotYet) else None


def _check_rollout(scope: Scope, name: str) -> None:
    rollout = scope.cluster.live(rollouts.NODE_ROLLOUT, name)
    # A rollout that stops cancels its commands, but it may not have got to this one yet.
    if rollout and rollouts.is_called_off(rollout):
        raise Cancelled(f"cancelled because rollout {name} is stopping")
    if rollout and not rollouts.is_in_window(rollout, scope.context.now()):
        raise TerminalError(Reason.WINDOW_CLOSED, f"the window of rollout {name} closed before the commit")


def _adopt_hosts(scope: Scope, preflight: Preflight) -> list[NodeResult]:
    held = placeholders.listed(scope.cluster, scope.id) if scope.status.proof else []
    return capacity.adopt_hosts(
        scope, preflight.lookups, {pod["spec"]["nodeName"] for pod in held if "nodeName" in pod["spec"]}
    )


def _retry_larger(scope: Scope, preflight: Preflight, refusal: TerminalError) -> Outcome:
    status = scope.status
    if not isinstance(refusal, NoPlace) or not lifecycle.awaits_replacements(status):
        raise refusal
    if lifecycle.is_overdue(status, scope.context.now()) or not launch.try_larger(
        scope, preflight.lookups, preflight.candidates
    ):
        raise refusal
    placeholders.remove_all(scope.cluster, scope.id)
    status.proof = None
    return scope.begin(Activity.AWAITING_REPLACEMENTS, f"{refusal}; trying another instance type")


def _note_what_is_there(scope: Scope, preflight: Preflight) -> None:
    """What the steps after the commit need to know of the candidates as they were."""
    status = scope.status
    survey = preflight.survey
    leaving = {each.workload.title: each.workload for each in survey.departures if each.workload}
    status.workloads = [
        workload.model_copy(update={"ready": survey.ready(workload), "size": survey.size(workload)})
        for _, workload in sorted(leaving.items())[:MOST_WORKLOADS]
    ] or None
    if status.proof:
        status.proof.pods = len(preflight.needs)
    elif status.checks_placement and preflight.needs:
        scope.note_unproved("with terminateFirst, pods are seen to have a place only after the candidates are gone")
    for candidate in preflight.candidates:
        candidate.result.tolerating = [uid_of(pod) for pod in candidate.pods if can_return(pod, scope.id)]
        candidate.result.unready = [uid_of(pod) for pod in candidate.pods if is_active(pod) and not is_ready(pod)]
        for replacement in status.nodes if status.terminate_first else []:
            if replacement.replaces == candidate.result.name:
                replacement.shape = launch.plan_for(preflight.lookups, scope, replacement, candidate).shape
