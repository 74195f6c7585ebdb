"""Takes a command's share of its node budgets at the commit, without listing the nodes that those count.

The cache may be behind, and a commit must not rest on that. So the command stamps its candidate's marker with the time.
A cache that has the stamp has every earlier change to any Node.
"""

from datetime import datetime, timedelta

from orchestrator.api.disruption.plan import Blocker
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import Again
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import Labelled, Node
from orchestrator.sdk import Store

_FRESH = timedelta(seconds=2)
# A cache that is further behind than this is not waited for, and the nodes are listed.
_CACHE_PATIENCE = timedelta(seconds=1)
_START_OVER_EVERY = timedelta(seconds=30)


def stamp(run: Run, node: Node) -> Node:
    if _stamped_at(run, node):
        return node
    run.has_stamped = True
    return run.mark(node, markers.stamp, at=run.context.began_at) or node


def reserve(run: Run) -> list[Blocker] | NotYet | Again:
    """Returns the budgets that have no room."""
    preflight, cluster = run.preflight, run.cluster
    node = next(filter(None, (each.machine.node for each in preflight.candidates)), None)
    cached = cluster.last_cached(NODES, name_of(node)) if node else None
    stamped_at = _stamped_at(run, node) if node else None
    is_current = stamped_at is not None and cached is not None and _stamped_at(run, cached) == stamped_at
    # A timeout is not left to the cache.
    is_live = node is None or run.is_overdue or not run.context.watched or run.context.previous_pass_failed
    quotas = preflight.budgets_at_commit(is_live)
    is_binding = any(each.limit is not None for each in quotas) and not run.status.overrides("budget")
    if node and is_binding and not is_live and not is_current:
        if exceeded := preflight.exceeded(quotas):
            return exceeded
        stamped_at = _stamped_at(run, stamp(run, node))
        if stamped_at and run.has_stamped and _may_start_over(run):
            cluster.wake_when_cached(NODE)
            return Again()
        if stamped_at and not run.has_stamped and run.now() < stamped_at + _CACHE_PATIENCE:
            return NotYet(run.status.message, stamped_at + _CACHE_PATIENCE)
        quotas = preflight.budgets_at_commit(live=True)
    if run.status.overrides("budget"):
        run.note_overridden(preflight.exceeded(quotas))
    return run.reserve([*preflight.quotas, *quotas])


def _may_start_over(run: Run) -> bool:
    """Only once in a while. Slow passes and a slow cache could otherwise chase each other until the timeout."""
    key = Store.key(CONTROLLER_NAME, "stamped", run.id)
    return bool(run.context.store.redis.set(key, "", nx=True, px=_START_OVER_EVERY))


def _stamped_at(run: Run, node: Labelled) -> datetime | None:
    """None unless that was in this pass, or a moment before it."""
    marker = markers.marker_of(node)
    at = marker.stamped_at if marker and marker.command == run.id else None
    return at if at and timedelta() <= run.context.began_at - at < _FRESH else None
