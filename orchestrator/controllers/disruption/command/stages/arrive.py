"""Follows the replacements until they are ready, and have passed their gates."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from orchestrator.api.disruption.gate import Point, at_point
from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.api.moments import earliest
from orchestrator.controllers.disruption.command import gating
from orchestrator.controllers.disruption.command.machines import adoption, dispatch, launches
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import AWAITING_REPLACEMENTS, Again, Passed, Stage, never
from orchestrator.controllers.disruption.errors import ExpectationNotMet, GateFailed, ReplacementLost, TerminalError
from orchestrator.controllers.disruption.nodes import markers, readiness
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_PROVIDER_ID
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine
from orchestrator.controllers.disruption.pods import daemons, fitness
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.launch_tries import has_next_choice, unmet_requirement
from orchestrator.controllers.disruption.providers.machine_lookup import read_cached, read_live
from orchestrator.controllers.disruption.providers.orders import Guard
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of


def _arrive(run: Run) -> Passed | NotYet | Again:
    """A failure is judged before the timeout, and so is readiness: a late worker must not discard a ready command."""
    is_committed = run.status.committed_at is not None
    try:
        return _glance(run) or _look(run, live=True) or Passed()
    except TerminalError as error:
        if isinstance(error, ReplacementLost) and not run.is_overdue and launches.try_again(run):
            # After the commit the tries go round for as long as it takes, and would fill the history.
            return Again("" if is_committed else f"{error}; trying the next choice")
        if not is_committed or isinstance(error, ExpectationNotMet | GateFailed):
            raise
        return NotYet(f"waiting for capacity to return: {error}")


def _glance(run: Run) -> NotYet | None:
    """The cache is enough to go on waiting, and for nothing else."""
    with suppress(TerminalError):
        waiting = None if run.is_overdue else _look(run, live=False)
        # A live look would give providers orders, and could find cause to end a machine.
        is_frozen = run.freeze and not run.status.committed_at
        return NotYet(str(run.freeze)) if is_frozen else waiting
    return None


def _look(run: Run, live: bool) -> NotYet | None:
    """Only a live read shows the fields that `expect` and `require` name."""
    adoption.adopt_new_nodes(run)
    status, replacements = run.status, run.status.with_role("replacement")
    run.each(replacements, lambda each: _observe(run, each, live))
    if waiting := readiness.judge(status):
        is_polled = live and any(each.daemons for each in status.nodes)
        return replace(waiting, look_by=earliest(waiting.look_by, run.now() + daemons.POLL)) if is_polled else waiting
    if live and any(gating.is_untested(status, each) for each in replacements):
        # The next pass lifts the cordon, once the result has been stored.
        return gating.ask_on_nodes(run, replacements) or NotYet("the new nodes have passed their gates", run.now())
    return None


def _observe(run: Run, replacement: NodeResult, live: bool) -> None:
    # One that we have seen is known to be gone once a live read says so, and the next choice need not wait.
    is_retried = replacement.node_claim_uid and has_next_choice(replacement)
    in_grace = run.now() <= readiness.grace_ends(run.status, replacement) and not is_retried
    if lost := _locate(run, replacement, live):
        replacement.state, replacement.message = NodeState.LOST, lost
        return
    whole = read_live(run.cluster, replacement) if live else None
    machine = whole or read_cached(run.cluster, replacement)
    run.identify(machine, replacement)
    is_untested = gating.is_untested(run.status, replacement)
    state, message = readiness.assess(replacement, machine, in_grace, is_untested)
    if state is not NodeState.LOST:
        run.guard(machine, replacement)
        if machine.node and at_point(run.status.gates, Point.ON_NEW_NODE):
            change = markers.quarantine if is_untested else markers.uncordon
            run.cluster.edit(NODE, machine.node, partial(change, command=run.id))
    if state is NodeState.READY and whole and (pending := _obstacle(run, replacement, whole)):
        state, message = NodeState.LAUNCHING, pending
    if machine.instance and state is not NodeState.LOST:
        if replacement.startup_seconds is None:
            replacement.startup_seconds = machine.instance.startup_seconds
        if message != replacement.message:
            _announce_launch(run, machine.instance, is_ready=state is NodeState.READY)
    replacement.state, replacement.message = state, message


def _locate(run: Run, replacement: NodeResult, live: bool) -> str | None:
    """Finds the Node of an external machine that we launched. Returns why it will never serve, if it will not."""
    # Until it has a Node only its provider can tell. After that the provider is asked just to confirm.
    if (
        not replacement.replaces
        or not registry.provider_of(replacement).is_external
        or (replacement.node_uid and not live)
    ):
        return None
    lost = dispatch.observe(run, replacement).lost
    if not replacement.node and replacement.provider_id:
        found = run.cluster.find(NODES, BY_PROVIDER_ID, replacement.provider_id)
        replacement.node = name_of(found[0]) if len(found) == 1 else None
    # By its lock, the Node wakes the command as it joins.
    run.lock([replacement])
    return lost


def _obstacle(run: Run, replacement: NodeResult, machine: Machine) -> str | None:
    """What a Ready one is still waiting for. Raises ExpectationNotMet for what will not come."""
    assert machine.node
    title = f"replacement {replacement.name}"
    if text := unmet_requirement(run.status, machine.labels):
        raise ExpectationNotMet(f"{title} does not have {text}")
    forerunners = (each for each in run.status.with_role("candidate") if replacement.replaces in (None, each.name))
    before = {name: began for each in forerunners for name, began in (each.daemons or {}).items()}
    guarding = dispatch.guard(run, replacement, Guard.WAITING)
    return fitness.obstacle(run.cluster, machine.node, title, run.status.expect, before) or guarding


def _announce_launch(run: Run, instance: Instance, is_ready: bool) -> None:
    text = f"Launching for command {run.id}: {run.purpose}"
    run.cluster.announce(instance.kind, instance.obj, "DisruptionLaunching", text)
    if not is_ready:
        text = f"Command {run.id} is waiting for this {instance.kind.name} to be ready"
        run.cluster.announce(instance.kind, instance.obj, "DisruptionWaitingReadiness", text)


STAGE = Stage(AWAITING_REPLACEMENTS, _arrive, waits_out_freeze=never)
