"""The second half of `terminate` with `terminateFirst`: the candidates are gone, and their capacity must come back."""

from orchestrator.api.disruption.status import NodeState, Phase, Reason
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.errors import ExpectationNotMet, GateFailed, TerminalError
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.lifecycle import NotYet, Ready
from orchestrator.controllers.disruption.nodes import capacity, launch
from orchestrator.controllers.disruption.nodes.removal import remove_if_empty
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.steps.finish import finish, succeed
from orchestrator.engine.outcomes import Next, Outcome


def await_capacity(scope: Scope) -> Outcome:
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


def give_up(scope: Scope, cause: str) -> Outcome:
    return _lack_capacity(scope, Reason.CAPACITY_NOT_RESTORED, cause)


def _lack_capacity(scope: Scope, reason: str, cause: str) -> Outcome:
    """A machine that is starting may still be of use, unless no gate will test it now. One that never launched only
    holds its provider up."""
    for replacement in scope.status.with_role("replacement"):
        machine = read_live(scope.cluster, replacement)
        if not replacement.replaces or not machine.instance:
            continue
        if not machine.instance.provider_id:
            remove_if_empty(scope, machine)
            replacement.state, replacement.message = NodeState.REMOVED, "never launched, and is deleted"
        elif gates.is_untested(scope.status, replacement) and remove_if_empty(scope, machine):
            replacement.state, replacement.message = NodeState.REMOVED, "had not passed its gates, and is deleted"
    return finish(scope, Phase.FAILED, reason, f"the candidates are gone and not replaced: {cause}")
