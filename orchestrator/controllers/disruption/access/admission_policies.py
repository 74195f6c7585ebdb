"""Admission policies: they hold callers of the Kubernetes API to their rights, and refuse what would be ignored."""

import time

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.gate import GateSpec
from orchestrator.api.disruption.notifier import NotifierSpec
from orchestrator.api.disruption.policy import EMPTY_RULE, PolicySpec
from orchestrator.api.disruption.rollout import RolloutSpec
from orchestrator.controllers.disruption.access import new_node_policies
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.controllers.disruption.gates.record import APPROVAL, GATE
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.controllers.disruption.storage.notifiers import NOTIFIER
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.queries import FORGED_SIGN_IN, QUERY
from orchestrator.controllers.disruption.storage.record import (
    CANCELLED_BY,
    DISRUPTION,
    FINALIZER,
    REQUESTED_BY,
    VIA,
)
from orchestrator.controllers.disruption.storage.rollouts import CHANGED_BY, NODE_ROLLOUT
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.install import policies
from orchestrator.kube.objects.shapes import JsonObject

_SCHEMA_SECONDS = 15
_UNPLACED = "turning placement off"
_CREATED = "request.operation == 'CREATE'"
_WRITTEN = f"{_CREATED} || object.spec != oldObject.spec"
# They have had their effect once a rollout has chosen its nodes and gates.
_READ_ONCE = ["selector", "nodePool", "node_pool", "olderThan", "older_than", "groupBy", "group_by", "action", "gates"]


def _may(right: Right) -> str:
    return f"authorizer.group('{DISRUPTION.group}').resource('{DISRUPTION.plural}').check('{right}').allowed()"


def _needs(right: Right, when: str, deed: str) -> JsonObject:
    message = f"{deed} needs the verb '{right}' on {DISRUPTION.plural}.{DISRUPTION.group}"
    return {"expression": f"!({when}) || variables.delegated || {_may(right)}", "message": message}


def _refuses(when: str, message: str) -> JsonObject:
    return {"expression": f"!({when})", "message": message, "reason": "Invalid"}


def _annotation(candidate: str, name: str) -> str:
    return f"{candidate}.metadata.?annotations[?'{name}'].orValue('')"


def _has_changed(name: str) -> str:
    return f"{_annotation('object', name)} != {_annotation('oldObject', name)}"


def _honest_requester() -> JsonObject:
    name, via = (_annotation("object", each) for each in (REQUESTED_BY, VIA))
    renamed = " || ".join(map(_has_changed, (REQUESTED_BY, VIA)))
    posing = f"{_CREATED} ? {via} != '' || !({name} in ['', request.userInfo.username]) : {renamed}"
    return _needs(Right.DELEGATE, posing, "naming another requester")


def _record_rules() -> list[JsonObject]:
    held, holds = (f"'{FINALIZER}' in {each}.metadata.?finalizers.orValue([])" for each in ("oldObject", "object"))
    # An owner that does not exist has the garbage collector delete the object.
    disowned = "object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences"
    return [
        _honest_requester(),
        _needs(Right.DELEGATE, f"!({_CREATED}) && {held} && !({holds})", "removing our finalizer"),
        _needs(Right.CANCEL, f"!({_CREATED}) && {disowned}", "changing the owners"),
    ]


def _command_rules() -> list[JsonObject]:
    canceller = _annotation("object", CANCELLED_BY)
    cancels = f"{_CREATED} ? {canceller} != '' : {_has_changed(CANCELLED_BY)}"
    return [
        *_record_rules(),
        _needs(Right.CANCEL, cancels, "cancelling"),
        _needs(Right.DELEGATE, f"({cancels}) && {canceller} != request.userInfo.username", "cancelling for another"),
        _needs(Right.OVERRIDE, f"{_CREATED} && object.spec.?override.orValue([]) != []", "an override"),
        _needs(Right.OVERRIDE, f"{_CREATED} && object.spec.?placement.orValue(true) != true", _UNPLACED),
        *policies.known_fields(Command, when=_CREATED),
    ]


def _template_rules(template: str, when: str) -> list[JsonObject]:
    """`template` is an optional that leads to the fields of a rollout."""
    return [
        _needs(Right.OVERRIDE, f"({when}) && {template}.?command.?placement.orValue(true) != true", _UNPLACED),
        _needs(Right.OVERRIDE, f"({when}) && {template}.?command.?override.orValue([]) != []", "an override"),
    ]


def _rollout_rules() -> list[JsonObject]:
    def differs(one: str, other: str) -> str:
        """By every field, since the CRD keeps unknown ones."""
        same = f"field in {other}.spec && {one}.spec[field] == {other}.spec[field]"
        return f"{one}.spec.exists(field, !(field in ['paused', 'cancelled'] || {same}))"

    def turns(flag: str, value: str) -> str:
        return f"object.spec.?{flag}.orValue(false) == {value} && oldObject.spec.?{flag}.orValue(false) != {value}"

    reshaped = f"{_CREATED} || {differs('object', 'oldObject')} || {differs('oldObject', 'object')}"
    goes_on = f"{turns('paused', 'false')} || {turns('cancelled', 'false')}"
    stops = f"!({_CREATED}) && ({turns('paused', 'true')} || {turns('cancelled', 'true')})"
    stamp = _annotation("object", CHANGED_BY)
    is_own = f"{stamp} == '' || {stamp}.substring({stamp}.indexOf(':') + 1) == request.userInfo.username"
    return [
        *_record_rules(),
        _needs(Right.SUBMIT, f"{reshaped} || {goes_on}", "starting, changing or resuming a rollout"),
        *_template_rules("object.?spec", reshaped),
        _needs(Right.CANCEL, stops, "pausing or cancelling a rollout"),
        _needs(
            Right.DELEGATE,
            f"{_CREATED} ? {stamp} != '' : {_has_changed(CHANGED_BY)} && !({is_own})",
            "signing a change",
        ),
        *policies.known_fields(RolloutSpec, when=reshaped),
        *_late_edit_rules(turns("cancelled", "false")),
    ]


def _late_edit_rules(uncancels: str) -> list[JsonObject]:
    def edits(*fields: str) -> str:
        return f"{list(fields)}.exists(field, object.spec[?field] != oldObject.spec[?field])"

    def after(field: str) -> str:
        return f"!({_CREATED}) && oldObject.?status.?{field}.hasValue()"

    regated = "['gates', 'gate_names'].exists(f, object.spec.?command[?f] != oldObject.spec.?command[?f])"
    new, old = "object.spec.?nodes.orValue([])", "oldObject.spec.?nodes.orValue([])"
    # Comparing longer lists would cost more than the API server allows.
    shrinks = f"0 < size({new}) && size({new}) < size({old}) && (size({old}) > 300 || {new}.all(each, each in {old}))"
    return [
        _refuses(f"{after('finishedAt')} && object.spec != oldObject.spec", "this rollout has ended; start another"),
        _refuses(
            f"{after('startedAt')} && ({edits(*_READ_ONCE)} || {regated})",
            "a rollout that has begun keeps its choice of nodes, its action and its gates; cancel it and start another",
        ),
        _refuses(f"{after('startedAt')} && {edits('nodes')} && !({shrinks})", "nodes can only be taken off the list"),
        _refuses(f"{after('soakedAt')} && {edits('canary', 'soak')}", "this rollout is past its canaries and its soak"),
        _refuses(
            f"{after('stopping')} && ({uncancels} || {edits('until')})",
            "this rollout is stopping already; start another",
        ),
    ]


def _policy_rules() -> list[JsonObject]:
    # `kubectl apply` drops a null from a new object, and takes it for a removal in one that exists.
    applied = _annotation("object", "kubectl.kubernetes.io/last-applied-configuration")
    is_null = "dyn(object.spec).exists(field, field == 'when' && dyn(object.spec)[field] == null)"
    was_null = f"""{_CREATED} && !has(object.spec.when) && {applied}.contains('"when":null')"""
    return [
        _refuses(f"({_WRITTEN}) && ({is_null} || {was_null})", EMPTY_RULE),
        _refuses(
            f"!({_CREATED}) && has(oldObject.spec.when) && !has(object.spec.when)",
            "without `when` every selected node would match; if that is meant, delete the policy and create it again",
        ),
        _needs(Right.SUBMIT, _WRITTEN, "writing a policy, which starts rollouts,"),
        *_template_rules("object.spec.?rollout", _WRITTEN),
        *policies.known_fields(PolicySpec, when=_WRITTEN),
    ]


def _approval_rules() -> list[JsonObject]:
    advice = f"set the annotation {REQUESTED_BY} to your user name, as `orchestrator approve` does"
    return [_honest_requester(), _refuses(f"{_annotation('object', REQUESTED_BY)} == ''", advice)]


def _query_rules() -> list[JsonObject]:
    def asks(*fields: str) -> str:
        return f"dyn(object.spec).exists(field, field in {list(fields)})"

    lists_nodes = "authorizer.group('').resource('nodes').check('list').allowed()"
    is_caller = " && ".join(
        f"dyn(object.spec).signIn.?{field}.orValue({empty}) == dyn(request.userInfo).?{field}.orValue({empty})"
        for field, empty in {"username": "''", "uid": "''", "groups": "[]", "extra": "{}"}.items()
    )
    plan = "dyn(object.spec).?plan"
    return [
        _refuses(f"!({_CREATED}) && object.spec != oldObject.spec", "a query cannot be changed"),
        _honest_requester(),
        # The models also take a field in snake case, which would get past the rules below.
        _refuses(asks("sign_in"), "write signIn"),
        {"expression": f"!{asks('signIn')} || ({is_caller})", "message": FORGED_SIGN_IN},
        _needs(Right.SUBMIT, asks("plan", "rollout"), "a dry run"),
        *_template_rules("dyn(object.spec).?rollout", "true"),
        _needs(Right.OVERRIDE, f"{plan}.?override.orValue([]) != []", "an override"),
        _needs(Right.OVERRIDE, f"{plan}.?placement.orValue(true) != true", _UNPLACED),
        _needs(Right.READ, asks("command", "checks"), "reading"),
        _needs(Right.LIST, asks("nodes", "errors"), "listing"),
        {
            "expression": f"!{asks('nodes', 'rollout')} || {lists_nodes}",
            "message": "listing nodes needs the verb 'list' on nodes",
        },
    ]


def manifests() -> list[JsonObject]:
    deletion = [_needs(Right.CANCEL, "!has(oldObject.status) || !has(oldObject.status.finishedAt)", "cancelling")]
    writes = "CREATE UPDATE"
    guards = (
        ("disruptions", DISRUPTION, writes, _command_rules()),
        ("rollouts", NODE_ROLLOUT, writes, _rollout_rules()),
        ("rollout-deletes", NODE_ROLLOUT, "DELETE", deletion),
        ("nodepolicies", NODE_POLICY, writes, _policy_rules()),
        ("approvals", APPROVAL, writes, _approval_rules()),
        ("freezes", FREEZE, writes, [_honest_requester()]),
        ("queries", QUERY, writes, _query_rules()),
        ("gates", GATE, writes, list(policies.known_fields(GateSpec, when=_WRITTEN))),
        ("notifiers", NOTIFIER, writes, list(policies.known_fields(NotifierSpec, when=_WRITTEN))),
    )
    variables = {"delegated": _may(Right.DELEGATE)}
    return [
        *(
            policy
            for name, kind, operations, rules in guards
            for policy in policies.validating(f"orchestrator-{name}", kind, operations, variables, rules)
        ),
        *new_node_policies.manifests(),
        *policies.stamping(
            "orchestrator-editor",
            [NODE_ROLLOUT],
            "UPDATE",
            CHANGED_BY,
            value="string(oldObject.metadata.generation + 1) + ':' + request.userInfo.username",
            when=f"object.spec != oldObject.spec && !({_has_changed(CHANGED_BY)})",
        ),
        *policies.stamping(
            "orchestrator-requester",
            (DISRUPTION, NODE_ROLLOUT, APPROVAL, FREEZE),
            "CREATE",
            REQUESTED_BY,
            value="request.userInfo.username",
            when=f"{_annotation('object', REQUESTED_BY)} == ''",
        ),
    ]


def await_served(api: KubeApi) -> None:
    """Until the API server has read a new CRD's schema, a mutating policy makes it answer a create with 503."""
    if not policies.served_kind(api, manifests()[-1]):
        return
    probes = {
        NODE_ROLLOUT: NODE_ROLLOUT.new({"generateName": "probe-"}, spec={}),
        APPROVAL: APPROVAL.new({"generateName": "probe-"}, spec={"subject": "", "gate": "", "approved": False}),
    }
    deadline = time.monotonic() + _SCHEMA_SECONDS
    for kind, probe in probes.items():
        while time.monotonic() < deadline:
            try:
                created = api.request("POST", kind.path(), probe, {"dryRun": "All"})
                if REQUESTED_BY in created["metadata"].get("annotations", {}):
                    break
            except KubeError as error:
                if error.status != 503:
                    break
            time.sleep(0.2)
