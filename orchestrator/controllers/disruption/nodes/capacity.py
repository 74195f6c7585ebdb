"""The capacity that takes a candidate's place: naming it, finding it, and following it until it is ready."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from orchestrator.api.disruption.gate import Point, at_point
from orchestrator.api.disruption.status import NodeResult, NodeState, Status
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.errors import ExpectationNotMet, TerminalError
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.lifecycle import NotYet, Ready
from orchestrator.controllers.disruption.nodes import dispatch, markers, readiness
from orchestrator.controllers.disruption.nodes.launch import locate
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine, select
from orchestrator.controllers.disruption.pods import daemons
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import LaunchPlan
from orchestrator.controllers.disruption.providers.launch_tries import (
    has_next_choice,
    replacement_name,
    unmet_requirement,
)
from orchestrator.controllers.disruption.providers.machine_lookup import (
    identify,
    identify_and_lock,
    read_cached,
    read_live,
)
from orchestrator.controllers.disruption.providers.orders import Stage
from orchestrator.controllers.disruption.providers.substitutes import substitutes
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, name_of, uid_of
from orchestrator.kube.objects.shapes import Named


def planned(
    scope: Scope, record: Named, nodes: Sequence[NodeResult], launches: Mapping[str, LaunchPlan]
) -> list[NodeResult]:
    """The replacements that have no name until there is a record. `launches` is by candidate."""
    results = []
    candidates = {each.name: each for each in nodes if each.role == "candidate"}
    for index, (name, plan) in enumerate(launches.items()):
        key = replacement_name(scope.id, uid_of(record), index)
        results.append(_to_launch(key, candidates[name], plan))
    if wanted := scope.status.wait_for_new_nodes:
        results += [NodeResult(role="replacement", name=f"new node {number + 1}") for number in range(wanted.count)]
    if wanted or scope.status.summons_capacity:
        present = select(scope.cluster, NODE, wanted.selector if wanted else None)
        scope.status.not_new = [uid_of(node) for node in present if created_at(node) >= created_at(record)]
    return results


def _to_launch(key: str, candidate: NodeResult, plan: LaunchPlan) -> NodeResult:
    result = NodeResult(role="replacement", name=key, replaces=candidate.name, provider=plan.provider)
    if registry.provider_of(result).instances:
        result.node_claim, result.instance_types, result.choices = key, plan.instance_types, plan.choices
    else:
        result.group = candidate.group
    return result


def adopt_substitutes(scope: Scope) -> None:
    """Once a candidate is deleted, its provider may launch for its pods too, and get the only machine there is."""
    status = scope.status
    for ours in status.with_role("replacement"):
        if not ours.replaces or (ours.launched_at and ours.state != NodeState.LOST):
            continue
        for theirs in substitutes(scope.cluster, status, ours):
            if _take(scope, identify(read_live(scope.cluster, theirs), theirs)):
                ours.state, ours.message, ours.shape = NodeState.SUPERSEDED, f"gave way to {theirs.name}", None
                status.nodes.append(theirs)
                break


def adopt_hosts(scope: Scope, lookups: Lookups, hosts: Iterable[str]) -> list[NodeResult]:
    """Takes for replacements the nodes that an autoscaler has added for the command's placeholders."""
    adopted = []
    for node in filter(None, (lookups.get(NODE, name) for name in sorted(hosts))):
        found = identify(Machine(node), NodeResult(role="replacement", name=name_of(node)))
        if scope.record and created_at(node) >= created_at(scope.record) and _take(scope, found):
            adopted.append(found)
    scope.status.nodes += adopted
    return adopted


def _take(scope: Scope, found: NodeResult) -> bool:
    """Locks a new node, unless it is not new or makes up for another candidate already."""
    known = {*(scope.status.not_new or []), *(each.node_uid for each in scope.status.nodes)}
    if not found.node_uid or found.node_uid in known or scope.commands.is_counted(found):
        return False
    return scope.commands.lock(scope.context, [found]) is None


def look(scope: Scope, live: bool) -> Ready | NotYet | TerminalError:
    """Only a live read shows the fields that `expect` and `require` name, so only that is a verdict to act on."""
    # Taken first: only what is still unready when read *after* the deadline has timed out.
    now = scope.context.now()
    try:
        _find_new_nodes(scope)
        scope.each(scope.status.with_role("replacement"), lambda each: _observe(scope, each, live))
    except TerminalError as error:
        return error
    verdict = readiness.judge(scope.status, now)
    if live and isinstance(verdict, NotYet) and any(each.daemons for each in scope.status.nodes):
        verdict = NotYet(verdict.message, earliest(verdict.look_by, now + daemons.POLL))
    untested = [each for each in scope.status.with_role("replacement") if gates.is_untested(scope.status, each)]
    return _test(scope) if live and untested and isinstance(verdict, Ready) else verdict


def _test(scope: Scope) -> NotYet | TerminalError:
    try:
        verdict = gates.run_on_nodes(scope, scope.status.with_role("replacement"))
    except TerminalError as error:
        return error
    # The next pass lifts the cordon, once the result has been stored.
    return (
        verdict if isinstance(verdict, NotYet) else NotYet("the new nodes have passed their gates", scope.context.now())
    )


def _find_new_nodes(scope: Scope) -> None:
    status, wanted = scope.status, scope.status.wait_for_new_nodes
    vacant = [each for each in status.with_role("replacement") if not (each.node or each.node_claim or each.replaces)]
    if not wanted or not vacant or not scope.record:
        return
    for node in select(scope.cluster, NODE, wanted.selector):
        found = identify(Machine(node), NodeResult(role="replacement", name=name_of(node)))
        usable = readiness.assess(found, Machine(node), in_grace=False)[0] is NodeState.READY
        if vacant and usable and created_at(node) >= created_at(scope.record) and _take(scope, found):
            status.nodes[status.nodes.index(vacant.pop(0))] = found


def _observe(scope: Scope, replacement: NodeResult, live: bool) -> None:
    # One that we have seen is known to be gone once a live read says so, and the next choice need not wait.
    is_retried = replacement.node_claim_uid and has_next_choice(replacement)
    in_grace = scope.context.now() <= readiness.grace_ends(scope.status, replacement) and not is_retried
    if lost := locate(scope, replacement, live):
        replacement.state, replacement.message = NodeState.LOST, lost
        return
    whole = read_live(scope.cluster, replacement) if live else None
    machine = whole or read_cached(scope.cluster, replacement)
    identify_and_lock(scope, machine, replacement)
    is_untested = gates.is_untested(scope.status, replacement)
    state, message = readiness.assess(replacement, machine, in_grace, is_untested)
    if state is not NodeState.LOST:
        scope.guard(machine, replacement)
        if machine.node and at_point(scope.status.gates, Point.ON_NEW_NODE):
            change = markers.quarantine if is_untested else markers.uncordon
            scope.cluster.edit(NODE, machine.node, partial(change, command=scope.id))
    if state is NodeState.READY and whole:
        pending = (
            _check_expectations(scope.status, replacement, whole)
            or dispatch.guard(scope, replacement, Stage.WAITING)
            or _awaited_daemon(scope, replacement, whole)
        )
        if pending:
            state, message = NodeState.LAUNCHING, pending
    if machine.instance and state is not NodeState.LOST:
        if replacement.startup_seconds is None:
            replacement.startup_seconds = machine.instance.startup_seconds
        if message != replacement.message:
            _announce_launch(scope, machine.instance, is_ready=state is NodeState.READY)
    replacement.state, replacement.message = state, message


def _check_expectations(status: Status, replacement: NodeResult, machine: Machine) -> str | None:
    """Returns what may yet come to be met. Raises ExpectationNotMet for what will not."""
    if machine.node and (unmet := readiness.unmet_expectation(status.expect, machine.node)):
        if unmet.is_final:
            raise ExpectationNotMet(f"replacement {replacement.name} {unmet.message}")
        return unmet.message
    if text := unmet_requirement(status, machine.labels):
        raise ExpectationNotMet(f"replacement {replacement.name} does not have {text}")
    return None


def _awaited_daemon(scope: Scope, replacement: NodeResult, machine: Machine) -> str | None:
    forerunners = (each for each in scope.status.with_role("candidate") if replacement.replaces in (None, each.name))
    before = {name: run for each in forerunners for name, run in (each.daemons or {}).items()}
    return daemons.awaited(scope.cluster, machine.node, before) if machine.node else None


def _announce_launch(scope: Scope, instance: Instance, is_ready: bool) -> None:
    text = f"Launching for command {scope.id}: {lifecycle.disruption_reason(scope.status)}"
    scope.cluster.announce(instance.kind, instance.obj, "DisruptionLaunching", text)
    if not is_ready:
        text = f"Command {scope.id} is waiting for this {instance.kind.name} to be ready"
        scope.cluster.announce(instance.kind, instance.obj, "DisruptionWaitingReadiness", text)
