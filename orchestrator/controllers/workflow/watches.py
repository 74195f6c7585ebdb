"""What the workflow controller caches, and its two kinds of key."""

from redis import Redis

from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW, WORKFLOW_LABEL, WORKFLOW_NODE
from orchestrator.engine.outcomes import Backoff
from orchestrator.engine.work_queue import QueueSpec
from orchestrator.kube.objects.kinds import POD, Kind
from orchestrator.kube.objects.meta import controller_of, full_name, labels_of, namespace_of, pick
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime import tombstones
from orchestrator.runtime.cache import Watch, each_to, legacy_watch
from orchestrator.runtime.trimming import whole

STEP = "sync"
QUEUE = QueueSpec("workflow", (STEP,), Backoff(first=0.25, cap=10))
WORKFLOW_KEY, NODE_KEY = "workflow/", "node/"
BY_WORKFLOW = "workflow"


def key_of(kind: Kind, namespace: str, name: str) -> str:
    return (NODE_KEY if kind is WORKFLOW_NODE else WORKFLOW_KEY) + full_name(name, namespace)


def _own_key(kind: Kind, obj: Object) -> list[str]:
    return [key_of(kind, namespace_of(obj), obj["metadata"]["name"])]


def owners_key(obj: Object) -> list[str]:
    owner = controller_of(obj) or {}
    return [
        key_of(kind, namespace_of(obj), owner["name"]) for kind in (WORKFLOW_NODE, WORKFLOW) if kind.is_kind_of(owner)
    ]


def _workflow_of(node: Object) -> list[str]:
    return [full_name(labels_of(node).get(WORKFLOW_LABEL, ""), namespace_of(node))]


def _conditions(obj: Object) -> Object:
    conditions = obj.get("status", {}).get("conditions") or []
    return {"status": {"conditions": [pick(each, "type", "status", "reason") for each in conditions]}}


def _trim_pod(pod: Object) -> Object:
    endings = [
        {"name": each["name"], "state": {"terminated": pick(each["state"]["terminated"], "exitCode")}}
        for each in pod["status"].get("containerStatuses", [])
        if "terminated" in each.get("state", {})
    ]
    metadata = pick(pod["metadata"], "deletionGracePeriodSeconds")
    return {"metadata": metadata, "status": {**pick(pod["status"], "phase"), "containerStatuses": endings}}


def _note_departure(obj: Object, redis: Redis) -> None:
    if owners_key(obj):
        tombstones.note({**_conditions(obj), "metadata": pick(obj["metadata"], "name", "ownerReferences")}, redis)


def _made(kind: Kind) -> Watch:
    trim = _trim_pod if kind is POD else _conditions
    return legacy_watch(kind, trim, each_to(owners_key), selector=WORKFLOW_LABEL, on_delete=_note_departure)


WATCHES = (
    legacy_watch(WORKFLOW, whole, each_to(lambda workflow: _own_key(WORKFLOW, workflow))),
    legacy_watch(
        WORKFLOW_NODE,
        whole,
        each_to(lambda node: [*_own_key(WORKFLOW_NODE, node), *owners_key(node)]),
        {BY_WORKFLOW: _workflow_of},
        on_delete=_note_departure,
    ),
    *map(_made, MADE.values()),
)
