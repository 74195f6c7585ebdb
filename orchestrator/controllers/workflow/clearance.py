"""The last look before a node makes anything: is it, and all that it runs within, still meant to be running?"""

from collections.abc import Sequence
from functools import cache

from orchestrator.api.workflow import Slots
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, deadline_of, is_finished
from orchestrator.controllers.workflow.kinds import NODE, SLOTS, WORKFLOW, WORKFLOW_LABEL
from orchestrator.controllers.workflow.visit import Held, Visit, is_asked_to_abort
from orchestrator.controllers.workflow.watches import BY_WORKFLOW
from orchestrator.engine import store
from orchestrator.kube.objects import (
    Object,
    annotations_of,
    controller_of,
    full_name_of,
    is_deleting,
    is_true,
    name_of,
    uid_of,
)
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


def clear(visit: Visit) -> Object | None:
    """Returns the workflow, if there is one, as it is now. Raises Held."""
    cluster, node = visit.cluster, visit.obj
    workflow = cluster.live(WORKFLOW, node["spec"]["workflowName"], visit.namespace)
    if workflow and (is_asked_to_abort(workflow) or is_true(workflow, ACCOMPLISHED) or is_deleting(workflow)):
        raise Held
    if not cluster.is_current(NODE, node):
        raise Held
    seen = set()
    while uid_of(node) not in seen:
        seen.add(uid_of(node))
        deadline, owner = deadline_of(node), controller_of(node) or {}
        if is_finished(node) or is_deleting(node) or (deadline and deadline <= visit.turn.now()):
            raise Held
        if WORKFLOW.is_kind_of(owner):
            is_the_entry = workflow and workflow.get("status", {}).get("entryNode") == name_of(node)
            if not (workflow and is_the_entry and uid_of(workflow) == owner["uid"]):
                raise Held
        if not NODE.is_kind_of(owner):
            break
        # Further up an old copy will do: deadlines do not move, and an ending is on its way down anyway.
        old = None if node is visit.obj else cluster.last_mirrored(NODE, owner["name"], visit.namespace)
        parent = old or cluster.live(NODE, owner["name"], visit.namespace)
        if parent is None or uid_of(parent) != owner["uid"] or (not old and _disowns(parent, name_of(node))):
            raise Held
        node = parent
    return workflow


def admit_nodes(visit: Visit, workflow: Object, names: Sequence[str]) -> None:
    """Recursion is how a workflow loops, so only a count can stop one that never ends. Raises Held."""
    key = store.key("workflow", "nodes", uid_of(workflow))
    if not visit.redis.exists(key):
        selector = f"{WORKFLOW_LABEL}={name_of(workflow)}"
        existing = visit.cluster.find(NODE, BY_WORKFLOW, full_name_of(workflow), visit.namespace, selector)
        born = workflow["metadata"]["creationTimestamp"]
        names = [*names, *(name_of(each) for each in existing if each["metadata"]["creationTimestamp"] >= born)]
    transaction = visit.redis.pipeline()
    transaction.sadd(key, *names)
    transaction.expire(key, _COUNT_KEPT_SECONDS)
    transaction.scard(key)
    if transaction.execute()[-1] > node_limit():
        message = f"aborting, because node {name_of(visit.obj)} would take the workflow past {node_limit()} nodes"
        visit.cluster.announce(WORKFLOW, workflow, "TooManyNodes", message, warning=True)
        visit.abort(workflow)
        raise Held


def _disowns(parent: Object, child: str) -> bool:
    """A stalled worker can create a child again after it has run, or after a rerun has replaced it."""
    stored = slots_of(parent)
    return child in names_in(parent, "finishedChildren") or stored is None or all(s.name != child for s in stored.slots)
