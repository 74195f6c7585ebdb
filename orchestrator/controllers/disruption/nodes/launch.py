"""The replacements that a command builds itself: launching them, trying again, and removing them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.status import NodeResult, NodeState, Reason, Shape
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.errors import ReplacementLost, TerminalError
from orchestrator.controllers.disruption.eviction import requests
from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes import markers, volumes
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_PROVIDER_ID
from orchestrator.controllers.disruption.nodes.machine_lookup import identify, read_live
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import OverLimit, StillWaiting
from orchestrator.controllers.disruption.providers.launch_tries import (
    candidate_of,
    choice_position,
    has_next_choice,
    replacement_name,
)
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import is_deleting, name_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE

# An unlaunched machine can pause all of its provider's provisioning, so a cloud with nothing to give is asked seldom.
RELAUNCH_PAUSE = timedelta(seconds=15)
# Each is a machine that was bought for nothing.
MOST_TOO_SMALL = 4
# A machine that is starting reports each stage, and each report makes our delete conflict.
_MOST_CONFLICTS = 5


def launch_all(scope: Scope) -> str | None:
    """Returns why not, if one of them has to wait for its provider."""
    lookups, status = Lookups(scope.cluster, scope.status), scope.status
    obstacles: list[StillWaiting] = []

    def launch(replacement: NodeResult) -> None:
        try:
            _launch(scope, lookups, replacement)
        except StillWaiting as waiting:
            obstacles.append(waiting)
            replacement.message = str(waiting)

    scope.each(lifecycle.unlaunched(status), launch)
    status.over_limit = any(isinstance(each, OverLimit) for each in obstacles[:1]) or None
    return str(obstacles[0]) if obstacles else None


def _launch(scope: Scope, lookups: Lookups, replacement: NodeResult) -> None:
    launcher = registry.launcher_of(replacement)

    def shape() -> Shape:
        return replacement.shape or launcher.shape_of(lookups, _present_candidate(scope, replacement))

    identify(Machine(instance=launcher.launch(scope, replacement, shape)), replacement)
    replacement.launched_at, replacement.state, replacement.message = scope.context.now(), NodeState.LAUNCHING, None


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
    lost = None
    try:
        with suppress(StillWaiting):
            registry.launcher_of(replacement).locate(scope, replacement)
    except ReplacementLost as error:
        lost = str(error)
    _find_node(scope, replacement)
    return lost


def _find_node(scope: Scope, replacement: NodeResult) -> None:
    if not replacement.node and replacement.provider_id:
        found = scope.cluster.find(NODES, BY_PROVIDER_ID, replacement.provider_id)
        replacement.node = name_of(found[0]) if len(found) == 1 else None
    # By its lock, the Node wakes the command as it joins.
    scope.lock([replacement])


def discard_external(scope: Scope, replacement: NodeResult) -> bool:
    """Like `remove_if_empty`, for a machine that nothing else would drain. Raises StillWaiting until it has ended."""
    cluster = scope.cluster
    with suppress(TerminalError):
        if not replacement.deleted_at:
            locate(scope, replacement, live=True)
    # On every pass and by live reads, since it may join and get pods while its provider keeps us waiting.
    if not replacement.node and replacement.provider_id:
        joined = cluster.find_live(NODE, BY_PROVIDER_ID, replacement.provider_id)
        if len(joined) > 1:
            raise StillWaiting("has the provider ID of several Nodes, so it cannot be seen to be empty")
        replacement.node = next(map(name_of, joined), None)
    machine = read_live(cluster, replacement)
    identify(machine, replacement)
    if machine.node:
        # Cordoned first, so that no pod can land between the look and the end.
        cluster.edit(NODE, machine.node, lambda node: markers.cordon(node, scope.id))
    if landed := [pod for pod in pods_on(cluster, machine) if pods.is_tenant(pod) and pods.is_active(pod)]:
        if not (replacement.scaling and replacement.scaling.is_ending):
            replacement.deleted_at = None
            registry.launcher_of(replacement).keep(scope, replacement)
            return False
        if not scope.is_frozen():
            scope.each(landed, lambda pod: requests.evict(cluster, pod, scope.status.grace_period))
        raise StillWaiting("got pods after it was given up, and they are being evicted")
    if attached := volumes.still_attached(Lookups(cluster, scope.status), machine):
        raise StillWaiting(f"is waiting for volume {attached[0]} to detach")
    replacement.deleted_at = replacement.deleted_at or scope.context.now()
    scope.save()
    registry.launcher_of(replacement).discard(scope, replacement, machine)
    if machine.node:
        cluster.delete(NODE, machine.node)
    return True


def release_all(scope: Scope) -> None:
    """Has each external provider forget the command."""
    for result in scope.status.nodes:
        registry.provider_of(result).release(scope, result)


def restore_pools(scope: Scope) -> None:
    """Undoes what launching did to pools. A replacement that stays beside its candidate keeps its room there."""
    if scope.status.raised_pools:
        for launcher in registry.launchers():
            launcher.restore_pools(scope, partial(_stays_beside, scope))


def _stays_beside(scope: Scope, replacement: NodeResult) -> bool:
    old, new = (read_live(scope.cluster, each) for each in (candidate_of(scope.status, replacement), replacement))
    are_both_alive = all(each.instance and not each.is_deleting for each in (old, new))
    return are_both_alive and any(map(pods.is_tenant, pods_on(scope.cluster, new)))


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
        why = f"did not start as {registry.launcher_of(old).describe_try(old)}"
        _supersede(scope, old, why, (choice_position(old) + 1) % len(old.choices or [None]))
    return True


def try_larger(scope: Scope, lookups: Lookups, candidates: Sequence[Candidate]) -> bool:
    """Gives up each of ours that cannot hold its candidate's pods, if another type is left. Returns whether any."""
    by_name, retried = {each.result.name: each for each in candidates}, False
    for old in scope.status.with_role("replacement"):
        candidate = by_name.get(old.replaces or "")
        if not candidate or not old.choices or len(old.too_small or []) >= MOST_TOO_SMALL:
            continue
        launcher, machine = registry.launcher_of(old), read_live(scope.cluster, old)
        shape, instance_type = launcher.shape_of(lookups, candidate), machine.labels.get(INSTANCE_TYPE)
        if not machine.node or instance_type is None or instance_type == shape.labels.get(INSTANCE_TYPE):
            continue
        if pods.fits(
            pods.parse_resources(shape.requests), pods.parse_resources(machine.node["status"].get("allocatable"))
        ):
            continue
        too_small = [*(old.too_small or []), instance_type]
        untried = old.choices[choice_position(old) :]
        usable = [each for each in untried if launcher.can_launch(lookups, scope.status, old, shape, each, too_small)]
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


def remove_if_empty(scope: Scope, machine: Machine) -> bool:
    """Returns False if workloads have landed on the machine, which then stays."""
    known, conflicts = machine.identify(NodeResult(role="replacement", name="")), 0
    while machine.instance and not is_deleting(machine.instance.obj):
        if any(map(pods.is_tenant, pods_on(scope.cluster, machine))):
            return False
        try:
            # Whoever decides to keep it removes our marker, so a stalled worker's delete cannot land after that.
            registry.launcher_of(known).discard(scope, known, machine)
            break
        except Conflict:
            if (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                raise
        machine = read_live(scope.cluster, known)
    return True
