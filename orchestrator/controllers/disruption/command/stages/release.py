"""The action `release`: drained nodes return to service, past their `onNewNode` gates if they have booted since."""

from orchestrator.api.disruption.gate import skip_unfinished
from orchestrator.api.disruption.status import Ending, NodeResult, NodeState, Phase, Status
from orchestrator.controllers.disruption.command import gating
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import PREPARING, RETIRING, Passed, Stage
from orchestrator.controllers.disruption.command.stages import gate
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.providers.machine_lookup import read_live, rejoined
from orchestrator.controllers.disruption.waiting import NotYet, describe
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import is_true
from orchestrator.kube.objects.nodes import is_cordoned


def _test(run: Run) -> Passed | NotYet:
    """On all the nodes side by side."""
    waits = [_test_one(run, each) for each in run.status.with_role("candidate")]
    return next(filter(None, waits), Passed("its first gates have passed"))


def _test_one(run: Run, candidate: NodeResult) -> NotYet | None:
    own = [each for each in run.status.gates or [] if each.node == candidate.node]
    if all(each.has_passed for each in own):
        return None
    node = read_live(run.cluster, candidate).node
    if node is None:
        skip_unfinished(own)
        return None
    return gating.ask(run, own) if is_true(node, "Ready") else NotYet(f"{candidate.name} is not Ready for its gates")


def _leave_closed(run: Run, ending: Ending) -> None:
    """It has opened no node that it has not said so of, and has nothing to undo."""
    for candidate in (each for each in run.status.with_role("candidate") if each.can_return):
        candidate.state, candidate.message = NodeState.DRAINED, "stays cordoned"
    if not run.status.committed_at:
        ending.message += ". Nothing was released"
    if ending.phase is Phase.FAILED:
        ending.message += "; release again to test again, or open a node untested with `kubectl uncordon`"


def _release(run: Run) -> Passed:
    def release(candidate: NodeResult) -> None:
        found = read_live(run.cluster, candidate).node or rejoined(run.cluster, candidate)
        if node := found and run.cluster.edit(NODE, found, markers.release):
            candidate.state = NodeState.RESTORED
            candidate.message = "keeps a cordon that is not ours" if is_cordoned(node) else "is back in service"
        else:
            candidate.state, candidate.message = NodeState.GONE, "was already gone"

    candidates = run.status.with_role("candidate")
    run.each([each for each in candidates if each.can_return], release)
    return Passed(describe(candidates))


def stages(command: Status) -> list[Stage]:
    tests = [Stage(gate.STEP, _test, undo=_leave_closed)] if command.gates else []
    commit = Stage(PREPARING, lambda _: Passed("returning the nodes to service"), undo=_leave_closed)
    return [*tests, commit, Stage(RETIRING, _release, undo=_leave_closed)]
