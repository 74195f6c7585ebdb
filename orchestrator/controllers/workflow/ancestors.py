"""The last look before a node makes anything: is it, and all that it runs within, still meant to be running?"""

from collections.abc import Sequence
from functools import cache

from orchestrator.api.workflow import Slots
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, cut_short, deadline_of, is_finished
from orchestrator.controllers.workflow.kinds import SLOTS, WORKFLOW, WORKFLOW_LABEL, WORKFLOW_NODE
from orchestrator.controllers.workflow.scope import Held, Scope, is_asked_to_abort
from orchestrator.controllers.workflow.watches import BY_WORKFLOW
from orchestrator.engine import store
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.objects.meta import (
    annotations_of,
    controller_of,
    full_name_of,
    is_deleting,
    is_true,
    name_of,
    uid_of,
)
from orchestrator.kube.objects.shapes import Object
from orchestrator.settings import Settings

_COUNT_KEPT_SECONDS = 7 * 86400


@cache
def node_limit() -> int:
    return Settings.load().max_workflow_nodes


def slots_of(node: Object) -> Slots | None:
    """Raises InvalidInput."""
    text = annotations_of(node).get(SLOTS)
    return None if text is None else Slots.parse_json(text)


def names_in(node: Object, field: str) -> list[str]:
    return [each.get("name", "") for each in node.get("status", {}).get(field) or []]


def ancestors(scope: Scope) -> list[Object]:
    """The parent first, as far up as they exist. Old copies will do: deadlines rarely move, and endings are final."""
    found: dict[str, Object] = {}
    owner = controller_of(scope.obj) or {}
    while WORKFLOW_NODE.is_kind_of(owner) and owner["uid"] not in found:
        node = scope.cluster.last_cached(WORKFLOW_NODE, owner["name"], scope.namespace)
        if node is None or uid_of(node) != owner["uid"]:
            node = scope.cluster.live(WORKFLOW_NODE, owner["name"], scope.namespace)
        if node is None or uid_of(node) != owner["uid"]:
            break
        found[uid_of(node)] = node
        owner = controller_of(node) or {}
    return list(found.values())


def own_workflow(scope: Scope) -> Object | None:
    """As it is now, and not a later one of the same name."""
    workflow = scope.cluster.live(WORKFLOW, scope.obj["spec"]["workflowName"], scope.namespace)
    top = controller_of([scope.obj, *ancestors(scope)][-1])
    return workflow if workflow and (top is None or top["uid"] == uid_of(workflow)) else None


def is_doomed(scope: Scope) -> bool:
    """Whether something that it runs within has been cut short, or is past its deadline. Also sets the wake-up."""
    for node in ancestors(scope):
        deadline = deadline_of(node)
        if deadline and deadline <= scope.context.now():
            # Its deadline may have been put back since.
            deadline = deadline_of(scope.cluster.live(WORKFLOW_NODE, name_of(node), scope.namespace) or node)
        if cut_short(node) or (deadline and deadline <= scope.context.now()):
            return True
        scope.wake_at = earliest(scope.wake_at, deadline)
    return False


def clear(scope: Scope) -> Object | None:
    """Returns the workflow, if there is one, as it is now. Raises Held."""
    cluster, line = scope.cluster, [scope.obj, *ancestors(scope)]
    workflow, top = own_workflow(scope), controller_of(line[-1])
    if workflow and (is_asked_to_abort(workflow) or is_true(workflow, ACCOMPLISHED) or is_deleting(workflow)):
        raise Held
    if top and not (workflow and workflow.get("status", {}).get("entryNode") == name_of(line[-1])):
        raise Held
    if len(line) > 1:
        parent = cluster.live(WORKFLOW_NODE, name_of(line[1]), scope.namespace)
        if parent is None or uid_of(parent) != uid_of(line[1]) or _disowns(parent, name_of(scope.obj)):
            raise Held
        line[1] = parent
    if any(is_finished(node) or is_deleting(node) for node in line) or is_doomed(scope):
        raise Held
    deadline = deadline_of(scope.obj)
    if not cluster.is_current(WORKFLOW_NODE, scope.obj) or (deadline and deadline <= scope.context.now()):
        raise Held
    return workflow


def admit_nodes(scope: Scope, workflow: Object, names: Sequence[str]) -> None:
    """Recursion is how a workflow loops, so only a count can stop one that never ends. Raises Held."""
    key = store.key("workflow", "nodes", uid_of(workflow))
    if not scope.redis.exists(key):
        selector = f"{WORKFLOW_LABEL}={name_of(workflow)}"
        existing = scope.cluster.find(WORKFLOW_NODE, BY_WORKFLOW, full_name_of(workflow), scope.namespace, selector)
        born = workflow["metadata"]["creationTimestamp"]
        names = [*names, *(name_of(each) for each in existing if each["metadata"]["creationTimestamp"] >= born)]
    transaction = scope.redis.pipeline()
    transaction.sadd(key, *names)
    transaction.expire(key, _COUNT_KEPT_SECONDS)
    transaction.scard(key)
    if transaction.execute()[-1] > node_limit():
        message = f"aborting, because node {name_of(scope.obj)} would take the workflow past {node_limit()} nodes"
        scope.cluster.announce(WORKFLOW, workflow, "TooManyNodes", message, warning=True)
        scope.abort(workflow)
        raise Held


def _disowns(parent: Object, child: str) -> bool:
    """A stalled worker can create a child again after it has run, or after a rerun has replaced it."""
    stored = slots_of(parent)
    return child in names_in(parent, "finishedChildren") or stored is None or all(s.name != child for s in stored.slots)
