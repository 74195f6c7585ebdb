"""Who may do what, and the admission policies that hold callers of the Kubernetes API to it too."""

import time
from enum import StrEnum

from orchestrator.controllers.disruption.rollout.record import NODE_ROLLOUT
from orchestrator.controllers.disruption.storage.record import DISRUPTION, FINALIZER, REQUESTED_BY, VIA
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.runtime.contract import Permission
from orchestrator.runtime.install import policies

_SCHEMA_SECONDS = 15
_UNPLACED = "turning placement off"
# Our models take a name in either spelling.
_NEW_NODES = ["waitForNewNodes", "wait_for_new_nodes"]


class Right(StrEnum):
    """Each is a verb on `disruptions`. Kubernetes itself knows nothing of the last two."""

    READ = "get"
    LIST = "list"
    SUBMIT = "create"
    CANCEL = "delete"
    OVERRIDE = "override"
    # For our own processes, which act for a caller whose rights have been checked.
    DELEGATE = "delegate"


# The roles that the chart offers. Each works for kubectl as well as for the HTTP API.
GRANTS = {
    "read": (Permission(DISRUPTION, "get list watch"), Permission(NODE_ROLLOUT, "get list watch")),
    "submit": (Permission(DISRUPTION, "create"), Permission(NODE_ROLLOUT, "create patch")),
    "cancel": (Permission(DISRUPTION, "delete"), Permission(NODE_ROLLOUT, "patch delete")),
    "override": (Permission(DISRUPTION, "override"),),
}


def _may(right: Right) -> str:
    return f"authorizer.group('{DISRUPTION.group}').resource('{DISRUPTION.plural}').check('{right}').allowed()"


def _needs(right: Right, when: str, deed: str) -> JsonObject:
    message = f"{deed} needs the verb '{right}' on {DISRUPTION.plural}.{DISRUPTION.group}"
    return {"expression": f"!({when}) || variables.delegated || {_may(right)}", "message": message}


def _annotation(candidate: str, name: str) -> str:
    return f"{candidate}.metadata.?annotations[?'{name}'].orValue('')"


def _rules(kind: Kind) -> list[JsonObject]:
    created = "request.operation == 'CREATE'"
    name, via = (_annotation("object", each) for each in (REQUESTED_BY, VIA))
    renamed = " || ".join(
        f"{_annotation('object', each)} != {_annotation('oldObject', each)}" for each in (REQUESTED_BY, VIA)
    )
    posing = f"{created} ? {via} != '' || !({name} in ['', request.userInfo.username]) : {renamed}"
    held, holds = (f"'{FINALIZER}' in {each}.metadata.?finalizers.orValue([])" for each in ("oldObject", "object"))
    # An owner that does not exist has the garbage collector delete the object.
    disowned = "object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences"
    shared = [
        _needs(Right.DELEGATE, posing, "naming another requester"),
        _needs(Right.DELEGATE, f"!({created}) && {held} && !({holds})", "removing our finalizer"),
        _needs(Right.CANCEL, f"!({created}) && {disowned}", "changing the owners"),
    ]
    if kind is DISRUPTION:
        awaited = ["launch", "replacements", "waitForNodes", "wait_for_nodes", *_NEW_NODES]
        awaits = f"object.spec.exists(field, field in {awaited} && !(object.spec[field] in [dyn(false), dyn([])]))"
        return [
            *shared,
            _needs(Right.OVERRIDE, f"{created} && object.spec.?override.orValue([]) != []", "an override"),
            _needs(Right.OVERRIDE, f"{created} && object.spec.?placement.orValue(true) != true && {awaits}", _UNPLACED),
        ]

    def differs(one: str, other: str) -> str:
        """By every field, since the CRD keeps unknown ones."""
        same = f"field in {other}.spec && {one}.spec[field] == {other}.spec[field]"
        return f"{one}.spec.exists(field, !(field in ['paused', 'cancelled'] || {same}))"

    def turns(flag: str, value: str) -> str:
        return f"object.spec.?{flag}.orValue(false) == {value} && oldObject.spec.?{flag}.orValue(false) != {value}"

    reshaped = f"{created} || {differs('object', 'oldObject')} || {differs('oldObject', 'object')}"
    goes_on = f"{turns('paused', 'false')} || {turns('cancelled', 'false')}"
    stops = f"!({created}) && ({turns('paused', 'true')} || {turns('cancelled', 'true')})"
    awaits = f"object.spec.?action.orValue('') != 'drain' || object.spec.command.exists(field, field in {_NEW_NODES})"
    unplaced = f"object.spec.?command.?placement.orValue(true) != true && ({awaits})"
    return [
        *shared,
        _needs(Right.OVERRIDE, f"({reshaped}) && {unplaced}", _UNPLACED),
        _needs(Right.SUBMIT, f"{reshaped} || {goes_on}", "starting, changing or resuming a rollout"),
        _needs(Right.OVERRIDE, f"({reshaped}) && object.spec.?command.?override.orValue([]) != []", "an override"),
        _needs(Right.CANCEL, stops, "pausing or cancelling a rollout"),
    ]


def admission_policies() -> list[JsonObject]:
    variables = {"delegated": _may(Right.DELEGATE)}
    deletion = [_needs(Right.CANCEL, "!has(oldObject.status) || !has(oldObject.status.finishedAt)", "cancelling")]
    return [
        *policies.validating("orchestrator-disruptions", DISRUPTION, "CREATE UPDATE", variables, _rules(DISRUPTION)),
        *policies.validating("orchestrator-rollouts", NODE_ROLLOUT, "CREATE UPDATE", variables, _rules(NODE_ROLLOUT)),
        *policies.validating("orchestrator-rollout-deletes", NODE_ROLLOUT, "DELETE", variables, deletion),
        *policies.stamping("orchestrator-requester", (DISRUPTION, NODE_ROLLOUT), REQUESTED_BY),
    ]


def await_policies(api: KubeApi) -> None:
    """Until the API server has read a new CRD's schema, a mutating policy makes it answer a create with 503."""
    probe, deadline = NODE_ROLLOUT.new({"generateName": "probe-"}, spec={}), time.monotonic() + _SCHEMA_SECONDS
    while policies.served_kind(api, admission_policies()[-1]) and time.monotonic() < deadline:
        try:
            created = api.request("POST", NODE_ROLLOUT.path(), probe, {"dryRun": "All"})
            if REQUESTED_BY in created["metadata"].get("annotations", {}):
                return
        except KubeError as error:
            if error.status != 503:
                return
        time.sleep(0.2)
