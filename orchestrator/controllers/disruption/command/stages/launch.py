"""Launches the replacements that the command builds itself."""

from orchestrator.api.disruption.status import NodeResult, NodeState, Reason, Status
from orchestrator.controllers.disruption.command.machines import dispatch, launches
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import PREPARING, Passed, Stage
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import pods_on
from orchestrator.controllers.disruption.providers import limits
from orchestrator.controllers.disruption.providers.launch_tries import candidate_of, pool_for
from orchestrator.controllers.disruption.providers.machine_lookup import identify, read_live
from orchestrator.controllers.disruption.providers.orders import Answer, Guard
from orchestrator.controllers.disruption.waiting import NotYet


def _unlaunched(status: Status) -> list[NodeResult]:
    return [each for each in status.with_role("replacement") if each.replaces and not each.launched_at]


def _launch_all(run: Run) -> Passed | NotYet:
    status, lookups, due = run.status, run.lookups(), _unlaunched(run.status)
    # No machine is bought just to be rolled back.
    if due and run.is_overdue and not status.committed_at:
        causes = (run.last_error, *(each.message for each in due))
        failure = TerminalError(Reason.LIMIT_EXCEEDED, status.message) if status.over_limit else None
        return NotYet(next(filter(None, causes), "no replacement had been launched"), failure=failure)
    obstacles: list[Answer] = []

    def launch(replacement: NodeResult) -> None:
        answer = _launch(run, lookups, replacement)
        replacement.message = answer.waiting
        if answer.waiting:
            obstacles.append(answer)
        else:
            replacement.launched_at, replacement.state = run.now(), NodeState.LAUNCHING

    run.each(due, launch)
    status.over_limit = any(each.is_over_limit for each in obstacles[:1]) or None
    return NotYet(obstacles[0].waiting or "") if obstacles else Passed()


def _launch(run: Run, lookups: Lookups, replacement: NodeResult) -> Answer:
    if replacement.node_claim and (machine := read_live(run.cluster, replacement)).instance:
        return Answer(identify(machine, replacement))
    shape = replacement.shape or launches.plan_for(lookups, replacement, _present_candidate(run, replacement)).shape
    candidate = candidate_of(run.status, replacement)
    pool = pool_for(run.status, candidate)
    if pool and (exceeded := run.reserve(limits.quotas(lookups, pool, {candidate.name: shape.size}, live=True))):
        return Answer(replacement, waiting=f"not launching: {exceeded[0].message}", is_over_limit=True)
    if waiting := dispatch.guard(run, replacement, Guard.WAITING):
        return Answer(replacement, waiting=waiting)
    return dispatch.launch(run, replacement, shape)


def _present_candidate(run: Run, replacement: NodeResult) -> Candidate:
    result = candidate_of(run.status, replacement)
    machine = read_live(run.cluster, result)
    if not machine.parts or (result.node_claim and machine.instance is None) or machine.is_deleting:
        raise TerminalError(Reason.CANDIDATE_BUSY, f"something else deleted {result.name} before it was replaced")
    return Candidate(result, machine, pods_on(run.cluster, machine), [])


STAGE = Stage(
    PREPARING, _launch_all, waits_out_freeze=lambda status: not status.committed_at and any(_unlaunched(status))
)
