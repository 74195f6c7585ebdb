"""Where the candidates have gone first, their capacity is launched and awaited after them."""

from orchestrator.api.disruption.status import Activity, Ending, NodeState, Reason
from orchestrator.controllers.disruption.command import gating
from orchestrator.controllers.disruption.command.machines import adoption
from orchestrator.controllers.disruption.command.machines.removal import remove_if_empty
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Passed, Stage, Step
from orchestrator.controllers.disruption.command.stages import arrive, launch
from orchestrator.controllers.disruption.providers.machine_lookup import read_live


def _make_way(run: Run) -> Passed:
    # A machine that is imaged anew comes back under its old name and provider ID, as its own replacement.
    run.commands.unlock(run.context, run.status.with_role("candidate"))
    adoption.adopt_substitutes(run)
    return Passed()


def _give_up(run: Run, ending: Ending) -> None:
    """A machine that is starting may still be of use, unless no gate will test it now. One that never launched only
    holds its provider up."""
    for replacement in run.status.with_role("replacement"):
        machine = read_live(run.cluster, replacement)
        if not replacement.replaces or not machine.instance:
            continue
        if not machine.instance.provider_id:
            remove_if_empty(run, machine)
            replacement.state, replacement.message = NodeState.REMOVED, "never launched, and is deleted"
        elif gating.is_untested(run.status, replacement) and remove_if_empty(run, machine):
            replacement.state, replacement.message = NodeState.REMOVED, "had not passed its gates, and is deleted"
    if ending.reason == Reason.STUCK_AFTER_COMMIT:
        ending.reason = Reason.CAPACITY_NOT_RESTORED
    ending.message = f"the candidates are gone and not replaced: {ending.message}"


_STEP = Step(Activity.RESTORING_CAPACITY, Reason.WAITING_FOR_CAPACITY, "the candidates are gone; replacing them")
STAGES = [Stage(_STEP, advance, undo=_give_up) for advance in (_make_way, launch.STAGE.advance, arrive.STAGE.advance)]
