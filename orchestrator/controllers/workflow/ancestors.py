"""The checks that a node, its ancestors and its workflow are still meant to run, before the node creates anything."""

from collections.abc import Sequence
from functools import cache

from orchestrator.api.moments import earliest
from orchestrator.controllers.workflow.cached import NODES
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, deadline_of, ending_of, is_finished
from orchestrator.controllers.workflow.fields import finished_children, is_asked_to_abort, slots_of
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.scope import Blocked, Scope
from orchestrator.kube.objects.meta import (
    controller_of,
    is_deleting,
    is_true,
    name_of,
    uid_of,
)
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Store
from orchestrator.settings import Settings

_COUNT_KEPT_SECONDS = 7 * 86400


@cache
def node_limit() -> int:
    return Settings.load().max_workflow_nodes


def ancestors(scope: Scope) -> list[Unstructured]:
    """The parent first, as far up as they exist. Old copies will do: deadlines rarely move, and endings are final."""
    found: dict[str, Unstructured] = {}
    owner = controller_of(scope.obj)
    while owner and WORKFLOW_NODE.is_kind_of(owner) and owner["uid"] not in found:
        node = scope.cluster.last_cached(NODES, owner["name"], scope.namespace)
        if node is None or uid_of(node) != owner["uid"]:
            node = scope.cluster.live(WORKFLOW_NODE, owner["name"], scope.namespace)
        if node is None or uid_of(node) != owner["uid"]:
            break
        found[uid_of(node)] = node
        owner = controller_of(node)
    return list(found.values())


def own_workflow(scope: Scope) -> Unstructured | None:
    """As it is now, and not a later one of the same name."""
    workflow = scope.cluster.live(WORKFLOW, scope.obj["spec"]["workflowName"], scope.namespace)
    top = controller_of([scope.obj, *ancestors(scope)][-1])
    return workflow if workflow and (top is None or top["uid"] == uid_of(workflow)) else None


def has_ended_ancestor(scope: Scope) -> bool:
    """Whether an ancestor has been cut short, or is past its deadline. Also sets the wake-up to the next deadline."""
    for node in ancestors(scope):
        deadline = deadline_of(node)
        if deadline and deadline <= scope.context.now():
            # Its deadline may have been extended since.
            deadline = deadline_of(scope.cluster.live(WORKFLOW_NODE, name_of(node), scope.namespace) or node)
        if ending_of(node) or (deadline and deadline <= scope.context.now()):
            return True
        scope.wake_at = earliest(scope.wake_at, deadline)
    return False


def confirm_running(scope: Scope) -> Unstructured | None:
    """By live reads. Returns the workflow, if there is one. Raises Blocked."""
    cluster, chain = scope.cluster, [scope.obj, *ancestors(scope)]
    workflow, top = own_workflow(scope), controller_of(chain[-1])
    if workflow and (is_asked_to_abort(workflow) or is_true(workflow, ACCOMPLISHED) or is_deleting(workflow)):
        raise Blocked
    if top and not (workflow and (workflow.get("status") or {}).get("entryNode") == name_of(chain[-1])):
        raise Blocked
    if len(chain) > 1:
        parent = cluster.live(WORKFLOW_NODE, name_of(chain[1]), scope.namespace)
        if parent is None or uid_of(parent) != uid_of(chain[1]) or _no_longer_wants(parent, name_of(scope.obj)):
            raise Blocked
        chain[1] = parent
    if any(is_finished(node) or is_deleting(node) for node in chain) or has_ended_ancestor(scope):
        raise Blocked
    deadline = deadline_of(scope.obj)
    if not cluster.is_current(WORKFLOW_NODE, scope.obj) or (deadline and deadline <= scope.context.now()):
        raise Blocked
    return workflow


def enforce_node_limit(scope: Scope, workflow: Unstructured, names: Sequence[str]) -> None:
    """Recursion is how a workflow loops, so only a count can stop one that never ends. Raises Blocked."""
    key = Store.key("workflow", "nodes", uid_of(workflow))
    if not scope.store.redis.exists(key):
        existing = scope.nodes_of(workflow)
        created = workflow["metadata"]["creationTimestamp"]
        names = [*names, *(name_of(each) for each in existing if each["metadata"]["creationTimestamp"] >= created)]
    transaction = scope.store.redis.pipeline()
    transaction.sadd(key, *names)
    transaction.expire(key, _COUNT_KEPT_SECONDS)
    transaction.scard(key)
    if transaction.execute()[-1] > node_limit():
        message = f"aborting, because node {name_of(scope.obj)} would take the workflow past {node_limit()} nodes"
        scope.cluster.announce(WORKFLOW, workflow, "TooManyNodes", message, warning=True)
        scope.abort(workflow)
        raise Blocked


def _no_longer_wants(parent: Unstructured, child: str) -> bool:
    """A stalled worker can create a child again after it has run, or after a rerun has replaced it."""
    stored = slots_of(parent)
    return child in finished_children(parent) or stored is None or all(s.name != child for s in stored.slots)
