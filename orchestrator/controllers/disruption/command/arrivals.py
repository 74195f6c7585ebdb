"""Keeps pods off a new node from the moment that it joins, however late a worker comes to cordon it.

The API server gives every new Node the taint `not-ready`. While a command's record says that the Node may be one of
its untested replacements, an admission policy denies the write that would open it. A worker then cordons the Node,
if it is the command's, or lets it go. Until that is known the Node has a taint of ours instead, so that it can finish
starting and take placeholders.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.gate import Arrivals, Point, at_point, running
from orchestrator.api.disruption.status import Activity, NodeResult, NodeState, Phase, Status
from orchestrator.controllers.disruption.command.gating import is_untested
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.errors import GateFailed
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.machines import CachedNode, select
from orchestrator.controllers.disruption.nodes.markers import JOINING_TAINT
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.store import lookup_locks
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.client.errors import KubeError, NotFound
from orchestrator.kube.objects.indexes import ALL
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, is_true, name_of
from orchestrator.kube.objects.nodes import has_taint, is_cordoned, provider_id_of, taints_of
from orchestrator.kube.objects.shapes import Patch, Taint

POLICY = "orchestrator-new-nodes"
# On a record that the policy is to read.
LABEL = "orchestrator.dev/awaits-nodes"
# The policy denies a Node this annotation if its value names such a record.
PROBE = "orchestrator.dev/probe"
NOT_READY_TAINT = "node.kubernetes.io/not-ready"
_PROBE_AGAIN = timedelta(milliseconds=500)
# An API server looks for new kinds every 30 s, and until then cannot use a policy that reads one.
_POLICY_LAG = timedelta(seconds=45)
_GIVEN_UP = (NodeState.GONE, NodeState.REMOVED)


def hold(run: Run) -> NotYet | None:
    """In each pass. The command goes no further until the policy is seen to work."""
    status = run.status
    if run.record is None or not (status.arrivals or _is_needed(status)):
        return None
    if status.arrivals is None:
        run.record = run.cluster.merge(DISRUPTION, run.record, {"metadata": {"labels": {LABEL: "true"}}})
    nodes = run.cluster.find(NODES, ALL, ALL)
    young = [each for each in nodes if created_at(each) >= created_at(run.record)]
    status.arrivals = arrivals = awaited(status)
    arrivals.strangers = _strangers(run, young) if arrivals.is_any else []
    run.save()
    _sort_out(run, arrivals, young, nodes)
    if status.phase is not Phase.WAITING or arrivals.is_enforced:
        return None
    arrivals.is_enforced = _is_enforced(run, nodes)
    return None if arrivals.is_enforced else _await_policy(run)


def _await_policy(run: Run) -> NotYet:
    lack = f"the admission policy {POLICY} is not in effect, so a pod could land on a new node before its gates"
    failure, now = GateFailed(f"{lack}; run `orchestrator install`"), run.now()
    if now < (run.status.admitted_at or now) + _POLICY_LAG:
        return NotYet(f"waiting for the admission policy {POLICY} to take effect", now + _PROBE_AGAIN, failure=failure)
    return NotYet(lack, remedy="orchestrator install", failure=failure)


def let_go(run: Run) -> None:
    """Once the command has ended, which has ended the policy's hold too."""
    if run.record is None or run.status.arrivals is None:
        return
    nodes = run.cluster.find(NODES, ALL, ALL)
    _sort_out(run, Arrivals(), [each for each in nodes if created_at(each) >= created_at(run.record)], nodes)
    run.record = run.cluster.merge(DISRUPTION, run.record, {"metadata": {"labels": {LABEL: None}}})
    run.status.arrivals = None
    run.save()


def _is_needed(status: Status) -> bool:
    if status.phase not in (Phase.WAITING, Phase.TERMINATING) or not at_point(status.gates, Point.ON_NEW_NODE):
        return False
    open_ones = (each for each in status.with_role("replacement") if not (each.node_uid or _is_born_closed(each)))
    return status.summons_capacity or status.terminate_first or any(open_ones)


def _is_born_closed(replacement: NodeResult) -> bool:
    """A NodeClaim that we make has a startup taint."""
    return bool(replacement.replaces and replacement.node_claim)


def awaited(status: Status) -> Arrivals:
    """As narrowly as they are known, since other new nodes have to wait for a worker too. A pure decision."""
    arrivals = Arrivals(is_enforced=bool(status.arrivals and status.arrivals.is_enforced))
    is_waiting = status.phase is Phase.WAITING
    is_early = status.activity in (Activity.AWAITING_GATES, Activity.AWAITING_PODS)
    may_launch = status.committed_at is not None if status.terminate_first else not is_early
    # An autoscaler's nodes are known by the placeholders that land on them, all of which have before a gate runs.
    arrivals.is_any = status.summons_capacity and is_waiting and may_launch and not running(status.gates)
    for each in status.with_role("replacement"):
        if each.state in _GIVEN_UP or not is_untested(status, each) or (each.replaces and not may_launch):
            continue
        if _is_born_closed(each):
            # With the candidate gone, a node that Karpenter launches for its pods may stand in for ours.
            arrivals.is_any |= status.terminate_first and (not each.launched_at or each.state == NodeState.LOST)
        elif each.node:
            arrivals.names.append(each.node)
        elif each.provider_id:
            arrivals.provider_ids.append(each.provider_id)
        elif each.replaces or status.phase is not Phase.ROLLING_BACK:
            arrivals.is_any = True
    return arrivals


def _strangers(run: Run, young: Sequence[CachedNode]) -> list[str]:
    status, wanted = run.status, run.status.wait_for_new_nodes
    names = [name_of(each) for each in young if is_true(each, "Ready")]
    if status.terminate_first and status.launch and all(each.can_return for each in status.with_role("candidate")):
        return sorted(names)
    strangers = {name for name in names if _is_anothers(run, name)}
    if names and wanted and not (status.launch or status.replacements):
        strangers |= set(names) - set(map(name_of, select(run.cluster, NODE, wanted.selector)))
    return sorted(strangers)


def _is_anothers(run: Run, name: str) -> bool:
    return any(each.command != run.id for each in lookup_locks(run.context.store.redis, [f"node/{name}"]))


def _is_enforced(run: Run, nodes: Sequence[CachedNode]) -> bool:
    """By a dry run, which shows at once that the policy is there, is bound, and has seen this record."""
    patch, style = {"metadata": {"annotations": {PROBE: run.id}}}, "application/merge-patch+json"
    try:
        for node in nodes[:1]:
            with suppress(NotFound):
                run.cluster.api.request("PATCH", NODE.path_of(node), patch, {"dryRun": "All"}, style)
    except KubeError as error:
        if POLICY not in error.answer:
            raise
        return True
    return False


def _sort_out(run: Run, arrivals: Arrivals, young: Sequence[CachedNode], nodes: Sequence[CachedNode]) -> None:
    def edit(node: CachedNode) -> None:
        change = _close if _may_be_ours(arrivals, node) else _open
        try:
            run.cluster.edit(NODE, node, partial(change, command=run.id))
        except KubeError as error:
            # Another command awaits the node too, or the policy has yet to see our last write.
            if POLICY not in error.answer:
                raise

    own = {each.node for each in run.status.with_role("replacement")}
    concerned = {name_of(each): each for each in (*young, *(each for each in nodes if name_of(each) in own))}
    try:
        run.each(concerned.values(), edit)
    except KubeError:
        # The policy goes on holding them, and neither a drain nor a rollback must wait for a stranger's node.
        if run.status.phase is Phase.WAITING:
            raise


def _may_be_ours(arrivals: Arrivals, node: CachedNode) -> bool:
    """The policy's own test, for a Node that is named or young. A provider ID may be set after the Node has joined."""
    if name_of(node) in arrivals.names:
        return True
    could_match = bool(arrivals.provider_ids) and (provider_id_of(node) or "") in ("", *arrivals.provider_ids)
    return name_of(node) not in arrivals.strangers and (arrivals.is_any or could_match)


def _is_not_ready(taint: Taint) -> bool:
    return taint["key"] == NOT_READY_TAINT and taint.get("effect") == "NoSchedule"


def _close(node: CachedNode, command: str) -> Patch | None:
    """Only one that has not been open. This write also has the controller manager try again to lift its own taint."""
    if is_cordoned(node) or has_taint(node, JOINING_TAINT) or not any(map(_is_not_ready, taints_of(node))):
        return None
    return {"spec": {"taints": [*taints_of(node), Taint(key=JOINING_TAINT, value=command, effect="NoSchedule")]}}


def _open(node: CachedNode, command: str) -> Patch | None:
    """A controller manager that was denied would not try again until the Node next changed."""

    def is_left_over(taint: Taint) -> bool:
        is_ours = taint["key"] == JOINING_TAINT and taint.get("value") == command
        return is_ours or (_is_not_ready(taint) and is_true(node, "Ready"))

    kept = [each for each in taints_of(node) if not is_left_over(each)]
    return None if kept == taints_of(node) else {"spec": {"taints": kept}}
