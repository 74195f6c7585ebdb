"""The replacements that a command builds itself: launching them, following them, and trying again."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from orchestrator.api.disruption.status import NodeResult, NodeState, Reason, Shape
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes import dispatch
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_PROVIDER_ID
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import pods_on
from orchestrator.controllers.disruption.nodes.removal import remove_if_empty
from orchestrator.controllers.disruption.providers import instances, limits, registry
from orchestrator.controllers.disruption.providers.base import LaunchPlan
from orchestrator.controllers.disruption.providers.launch_tries import (
    as_requirements,
    candidate_of,
    choice_of,
    choice_position,
    describe,
    has_next_choice,
    pool_for,
    replacement_name,
)
from orchestrator.controllers.disruption.providers.machine_lookup import identify, read_live
from orchestrator.controllers.disruption.providers.orders import Answer, Stage
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE

# An unlaunched machine can pause all of its provider's provisioning, so a cloud with nothing to give is asked seldom.
RELAUNCH_PAUSE = timedelta(seconds=15)
# Each is a machine that was bought for nothing.
MOST_TOO_SMALL = 4


def launch_all(scope: Scope) -> str | None:
    """Returns why not, if one of them has to wait for its provider."""
    lookups, status = Lookups(scope.cluster, scope.status), scope.status
    obstacles: list[Answer] = []

    def launch(replacement: NodeResult) -> None:
        answer = _launch(scope, lookups, replacement)
        replacement.message = answer.waiting
        if answer.waiting:
            obstacles.append(answer)
        else:
            replacement.launched_at, replacement.state = scope.context.now(), NodeState.LAUNCHING

    scope.each(lifecycle.unlaunched(status), launch)
    status.over_limit = any(each.is_over_limit for each in obstacles[:1]) or None
    return obstacles[0].waiting if obstacles else None


def plan_for(lookups: Lookups, scope: Scope, replacement: NodeResult, candidate: Candidate) -> LaunchPlan:
    """As things are now. Raises TerminalError if it can no longer be made."""
    if plan := registry.provider_of(replacement).plan(lookups, scope.status, candidate):
        return plan
    name = pool_for(scope.status, candidate.result)
    message = f"NodePool {name}, for the replacement of {candidate.result.name}, no longer exists"
    raise TerminalError(Reason.CANNOT_LAUNCH, message)


def _launch(scope: Scope, lookups: Lookups, replacement: NodeResult) -> Answer:
    if replacement.node_claim and (machine := read_live(scope.cluster, replacement)).instance:
        return Answer(identify(machine, replacement))
    shape = replacement.shape or plan_for(lookups, scope, replacement, _present_candidate(scope, replacement)).shape
    if exceeded := _reserve_room(scope, lookups, replacement, shape):
        return Answer(replacement, waiting=f"not launching: {exceeded}", is_over_limit=True)
    if waiting := dispatch.guard(scope, replacement, Stage.WAITING):
        return Answer(replacement, waiting=waiting)
    return dispatch.launch(scope, replacement, shape)


def _reserve_room(scope: Scope, lookups: Lookups, replacement: NodeResult, shape: Shape) -> str | None:
    """Returns which of its pool's limits it would pass."""
    provider, candidate = registry.provider_of(replacement), candidate_of(scope.status, replacement)
    name = pool_for(scope.status, candidate)
    pool = provider.pool(lookups, name, scope.status, scope.context.now()) if name else None
    if not name or not pool or not pool.limits:
        return None
    present = instances.of_pool(scope.cluster, provider, name, live=True)
    exceeded = scope.reserve(limits.quotas(pool, present, {candidate.name: shape.size}))
    return exceeded[0].message if exceeded else None


def _present_candidate(scope: Scope, replacement: NodeResult) -> Candidate:
    result = candidate_of(scope.status, replacement)
    machine = read_live(scope.cluster, result)
    if not machine.parts or (result.node_claim and machine.instance is None) or machine.is_deleting:
        raise TerminalError(Reason.CANDIDATE_BUSY, f"something else deleted {result.name} before it was replaced")
    return Candidate(result, machine, pods_on(scope.cluster, machine), [])


def locate(scope: Scope, replacement: NodeResult, live: bool) -> str | None:
    """Finds the Node of an external machine that we launched. Returns why it will never serve, if it will not."""
    # Until it has a Node only its provider can tell. After that the provider is asked just to confirm.
    if (
        not replacement.replaces
        or not registry.provider_of(replacement).is_external
        or (replacement.node_uid and not live)
    ):
        return None
    lost = dispatch.observe(scope, replacement).lost
    if not replacement.node and replacement.provider_id:
        found = scope.cluster.find(NODES, BY_PROVIDER_ID, replacement.provider_id)
        replacement.node = name_of(found[0]) if len(found) == 1 else None
    # By its lock, the Node wakes the command as it joins.
    scope.lock([replacement])
    return lost


def try_again(scope: Scope) -> bool:
    """Plans another launch for each of ours that never started, if it has another to try. Returns whether all do.

    Before the commit each choice is tried once. After it the candidate is gone, so the tries go round.
    """
    status = scope.status
    lost = [each for each in status.with_role("replacement") if each.state == NodeState.LOST]

    def has_another(replacement: NodeResult) -> bool:
        if registry.provider_of(replacement).is_external:
            return False
        if not replacement.launched_at or (replacement.startup_seconds is not None and not status.committed_at):
            return False
        if has_next_choice(replacement):
            return True
        return bool(status.committed_at) and scope.context.now() > replacement.launched_at + RELAUNCH_PAUSE

    if not lost or not all(map(has_another, lost)):
        return False
    for old in lost:
        why = f"did not start as {describe(choice_of(old, old.shape))}"
        _supersede(scope, old, why, (choice_position(old) + 1) % len(old.choices or [None]))
    return True


def try_larger(scope: Scope, lookups: Lookups, candidates: Sequence[Candidate]) -> bool:
    """Gives up each of ours that cannot hold its candidate's pods, if another type is left. Returns whether any."""
    by_name, retried = {each.result.name: each for each in candidates}, False
    for old in scope.status.with_role("replacement"):
        candidate = by_name.get(old.replaces or "")
        if not candidate or not old.choices or len(old.too_small or []) >= MOST_TOO_SMALL:
            continue
        plan, machine = None, read_live(scope.cluster, old)
        with suppress(TerminalError):
            plan = plan_for(lookups, scope, old, candidate)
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
        usable = [each for each in untried if plan.constraints.can_meet(as_requirements(each, too_small))]
        if usable and remove_if_empty(scope, machine):
            old.too_small, old.choices = too_small, usable
            _supersede(scope, old, f"was too small as {instance_type}, and is deleted", 0)
            retried = True
    return retried


def _supersede(scope: Scope, old: NodeResult, why: str, choice: int) -> None:
    status, attempt = scope.status, (old.attempt or 0) + 1
    index = [each.name for each in status.with_role("candidate")].index(old.replaces or "")
    # The last try's name stands for the record's UID, since the record itself may have been forced away.
    name = replacement_name(scope.id, old.name, index, attempt)
    carried = old.model_dump(
        include={"role", "replaces", "provider", "instance_types", "choices", "too_small", "shape"}
    )
    old.state, old.message, old.shape, old.choices = NodeState.SUPERSEDED, why, None, None
    # Only the last few failures are kept, so that hours without capacity do not swell the record.
    status.nodes = [each for each in status.nodes if each.replaces != old.replaces or (each.attempt or 0) > attempt - 4]
    fields = {**carried, "name": name, "node_claim": name, "attempt": attempt, "choice": choice}
    status.nodes.append(NodeResult.model_validate(fields))
