"""Who may do what, and the admission policies that hold callers of the Kubernetes API to it too."""

import time
from enum import StrEnum

from orchestrator.controllers.disruption.record import DISRUPTION, REQUESTED_BY, VIA
from orchestrator.controllers.disruption.rollout.record import NODE_ROLLOUT
from orchestrator.kube import policies
from orchestrator.kube.api import KubeApi
from orchestrator.kube.controller import Permission
from orchestrator.kube.errors import KubeError
from orchestrator.kube.objects import Kind, Object, annotations_of

_SCHEMA_SECONDS = 15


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


def _needs(right: Right, when: str, deed: str) -> Object:
    message = f"{deed} needs the verb '{right}' on {DISRUPTION.plural}.{DISRUPTION.group}"
    return {"expression": f"!({when}) || variables.delegated || {_may(right)}", "message": message}


def _annotation(subject: str, name: str) -> str:
    return f"{subject}.metadata.?annotations[?'{name}'].orValue('')"


def _rules(kind: Kind) -> list[Object]:
    created = "request.operation == 'CREATE'"

    def rewritten(name: str) -> str:
        new = _annotation("object", name)
        return f"{new} != '' && ({created} || {new} != {_annotation('oldObject', name)})"

    someone_else = f"{rewritten(REQUESTED_BY)} && {_annotation('object', REQUESTED_BY)} != request.userInfo.username"
    posing = _needs(Right.DELEGATE, f"{someone_else} || {rewritten(VIA)}", "naming another requester")
    if kind is DISRUPTION:
        return [posing, _needs(Right.OVERRIDE, f"{created} && object.spec.?override.orValue([]) != []", "an override")]

    def changed(*fields: str) -> str:
        return " || ".join(f"object.spec.?{each} != oldObject.spec.?{each}" for each in fields)

    def turns(flag: str, value: str) -> str:
        return f"object.spec.?{flag}.orValue(false) == {value} && oldObject.spec.?{flag}.orValue(false) != {value}"

    work = changed("action", "maxParallel", "maxFailures", "groupBy", "settle", "until", "command")
    # The nodes are chosen when a worker first sees the rollout, so until then these are a submission too.
    choice = changed("selector", "nodePool", "olderThan")
    reshaped = f"{created} || {work} || {choice}"
    goes_on = f"{turns('paused', 'false')} || {turns('cancelled', 'false')}"
    stops = f"!({created}) && ({turns('paused', 'true')} || {turns('cancelled', 'true')})"
    return [
        posing,
        _needs(Right.SUBMIT, f"{reshaped} || {goes_on}", "starting, changing or resuming a rollout"),
        _needs(Right.OVERRIDE, f"({reshaped}) && object.spec.?command.?override.orValue([]) != []", "an override"),
        _needs(Right.CANCEL, stops, "pausing or cancelling a rollout"),
    ]


def admission_policies() -> list[Object]:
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
            if REQUESTED_BY in annotations_of(api.request("POST", NODE_ROLLOUT.path(), probe, {"dryRun": "All"})):
                return
        except KubeError as error:
            if error.status != 503:
                return
        time.sleep(0.2)
