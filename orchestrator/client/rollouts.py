"""What a caller is shown of a NodeRollout, and how requests relate to one."""

from pydantic.alias_generators import to_camel

from orchestrator.api.disruption.rollout import (
    SHOWN_AS,
    Rollout,
    RolloutPhase,
    RolloutRequest,
    RolloutSpec,
    RolloutTemplate,
    Stage,
    pinned,
)
from orchestrator.api.errors import InvalidInput, Refused
from orchestrator.controllers.disruption.storage.record import requester_of
from orchestrator.kube.objects.meta import created_at, name_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

# The clients of earlier releases wrote each of these into a rollout's `command`, asked for or not.
_ONCE_ALWAYS_WRITTEN = {
    "surge",
    "method",
    "timeout",
    "drain_timeout",
    "terminate_first",
    "force",
    "delete_emptydir_data",
}


def rollout_from(record: Unstructured) -> Rollout:
    requester = requester_of(record)
    known = {"name": name_of(record), "requestedBy": requester.name, "via": requester.via}
    waiting = {"phase": RolloutPhase.PENDING, "message": "waiting for a worker", "startedAt": created_at(record)}
    fields = _with_defaults(record["spec"])
    spec = {shown: fields.get(to_camel(name), fields.get(name)) for name, shown in SHOWN_AS.items()}
    try:
        return Rollout.parse({**spec, **(record.get("status") or waiting), **known})
    except InvalidInput as error:
        return Rollout.parse({**spec, **waiting, **known, "message": f"its status is newer or damaged: {error}"})


def _with_defaults(spec: JsonObject) -> JsonObject:
    """Only what was given is stored, but programs read fields such as `paused` without testing for them."""
    try:
        return RolloutSpec.parse(spec).document()
    except InvalidInput:
        return spec


def is_same(record: Unstructured, request: RolloutRequest) -> bool:
    try:
        stored = RolloutSpec.parse(record["spec"])
    except InvalidInput:
        return False
    aside = {"name", "paused", "cancelled"}
    asked = request.model_dump(exclude=aside)
    if request.command.surge is None and stored.command.model_fields_set >= _ONCE_ALWAYS_WRITTEN:
        # What such a client made of a request that left it out.
        unasked = {**asked, "command": {**asked["command"], "surge": False}}
        return stored.model_dump(exclude=aside) in (asked, unasked)
    return stored.model_dump(exclude=aside) == asked


def retrial_of(record: Unstructured) -> RolloutRequest:
    rollout = rollout_from(record)
    if not rollout.phase.is_final:
        raise Refused(f"rollout {rollout.name} has not ended; wait for it, or cancel it")
    if not (failed := rollout.at(Stage.FAILED)):
        raise Refused(f"no node of rollout {rollout.name} has failed")
    spec = RolloutSpec.parse(record["spec"])
    template = spec.model_dump(mode="json", exclude_unset=True, include=set(RolloutTemplate.model_fields))
    return RolloutRequest.parse({**template, "nodes": [pinned(each.name, each.uid) for each in failed]})
