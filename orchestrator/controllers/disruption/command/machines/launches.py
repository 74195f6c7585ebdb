"""Planning a launch, and planning another when a machine does not start or is too small."""

from contextlib import suppress
from datetime import timedelta

from orchestrator.api.disruption.status import NodeResult, NodeState, Reason
from orchestrator.controllers.disruption.checks.preflight import Preflight
from orchestrator.controllers.disruption.command.machines.removal import remove_if_empty
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import LaunchPlan
from orchestrator.controllers.disruption.providers.launch_tries import (
    as_requirements,
    choice_of,
    choice_position,
    describe,
    has_next_choice,
    pool_for,
    replacement_name,
)
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.nodes import INSTANCE_TYPE

# An unlaunched machine can pause all of its provider's provisioning, so a cloud with nothing to give is asked seldom.
RELAUNCH_PAUSE = timedelta(seconds=15)
# Each is a machine that was bought for nothing.
MOST_TOO_SMALL = 4


def plan_for(lookups: Lookups, replacement: NodeResult, candidate: Candidate) -> LaunchPlan:
    """As things are now. Raises TerminalError if it can no longer be made."""
    if plan := registry.provider_of(replacement).plan(lookups, candidate):
        return plan
    name = pool_for(lookups.command, candidate.result)
    message = f"NodePool {name}, for the replacement of {candidate.result.name}, no longer exists"
    raise TerminalError(Reason.CANNOT_LAUNCH, message)


def try_again(run: Run) -> bool:
    """Plans another launch for each of ours that never started, if it has another to try. Returns whether all do.

    Before the commit each choice is tried once. After it the candidate is gone, so the tries go round.
    """
    status = run.status
    lost = [each for each in status.with_role("replacement") if each.state == NodeState.LOST]

    def has_another(replacement: NodeResult) -> bool:
        if registry.provider_of(replacement).is_external:
            return False
        if not replacement.launched_at or (replacement.startup_seconds is not None and not status.committed_at):
            return False
        if has_next_choice(replacement):
            return True
        return bool(status.committed_at) and run.now() > replacement.launched_at + RELAUNCH_PAUSE

    if not lost or not all(map(has_another, lost)):
        return False
    for old in lost:
        why = f"did not start as {describe(choice_of(old, old.shape))}"
        _supersede(run, old, why, (choice_position(old) + 1) % len(old.choices or [None]))
    return True


def try_larger(run: Run, preflight: Preflight) -> bool:
    """Gives up each of ours that cannot hold its candidate's pods, if another type is left. Returns whether any."""
    by_name, retried = {each.result.name: each for each in preflight.candidates}, False
    for old in run.status.with_role("replacement"):
        candidate = by_name.get(old.replaces or "")
        if not candidate or not old.launched_at or not old.choices or len(old.too_small or []) >= MOST_TOO_SMALL:
            continue
        plan, machine = None, read_live(run.cluster, old)
        with suppress(TerminalError):
            plan = plan_for(preflight.lookups, old, candidate)
        instance_type = machine.labels.get(INSTANCE_TYPE)
        if (
            not plan
            or not machine.node
            or instance_type is None
            or instance_type == plan.shape.labels.get(INSTANCE_TYPE)
        ):
            continue
        if pods.fits(
            pods.parse_resources(plan.shape.requests), pods.parse_resources(machine.node["status"].get("allocatable"))
        ):
            continue
        too_small = [*(old.too_small or []), instance_type]
        untried = old.choices[choice_position(old) :]
        usable = [each for each in untried if plan.can_meet(as_requirements(each, too_small))]
        if usable and remove_if_empty(run, machine):
            old.too_small, old.choices = too_small, usable
            _supersede(run, old, f"was too small as {instance_type}, and is deleted", 0)
            retried = True
    return retried


def _supersede(run: Run, old: NodeResult, why: str, choice: int) -> None:
    status, attempt = run.status, (old.attempt or 0) + 1
    index = [each.name for each in status.with_role("candidate")].index(old.replaces or "")
    # The last try's name stands for the record's UID, since the record itself may have been forced away.
    name = replacement_name(run.id, old.name, index, attempt)
    carried = old.model_dump(
        include={"role", "replaces", "provider", "instance_types", "choices", "too_small", "shape"}
    )
    old.state, old.message, old.shape, old.choices = NodeState.SUPERSEDED, why, None, None
    # Only the last few failures are kept, so that hours without capacity do not swell the record.
    status.nodes = [each for each in status.nodes if each.replaces != old.replaces or (each.attempt or 0) > attempt - 4]
    fields = {**carried, "name": name, "node_claim": name, "attempt": attempt, "choice": choice}
    status.nodes.append(NodeResult.model_validate(fields))
