"""Admission policies, which the API server evaluates by itself."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.runtime.install.manifests import manifest_name

_GROUP = "admissionregistration.k8s.io"
_VERSION = "orchestrator.dev/version"
_FORMAT = "2"


def _pair(stem: str, name: str, spec: JsonObject, binding: JsonObject) -> list[JsonObject]:
    metadata = {"name": name, "annotations": {_VERSION: _FORMAT}}
    return [
        {"apiVersion": f"{_GROUP}/v1", "kind": kind, "metadata": metadata, "spec": fields}
        for kind, fields in ((stem, spec), (f"{stem}Binding", {"policyName": name, **binding}))
    ]


def _matching(kinds: Sequence[Kind], operations: str) -> JsonObject:
    rules = [
        {"apiGroups": [each.group], "apiVersions": ["*"], "resources": [each.plural], "operations": operations.split()}
        for each in kinds
    ]
    return {"resourceRules": rules}


def validating(
    name: str, kind: Kind, operations: str, variables: Mapping[str, str], rules: Sequence[JsonObject]
) -> list[JsonObject]:
    """A policy and its binding. Each rule has an `expression` and a `message`."""
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": _matching([kind], operations),
        "variables": [{"name": variable, "expression": text} for variable, text in variables.items()],
        "validations": [{**rule, "reason": "Forbidden"} for rule in rules],
    }
    return _pair("ValidatingAdmissionPolicy", name, spec, {"validationActions": ["Deny"]})


def stamping(name: str, kinds: Sequence[Kind], annotation: str) -> list[JsonObject]:
    """A policy and its binding that put the creator's name in an annotation, unless it is there."""
    pointer = "/metadata/annotations/" + annotation.replace("/", "~1")
    patch = (
        "(has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}])"
        f" + [JSONPatch{{op: 'add', path: '{pointer}', value: request.userInfo.username}}]"
    )
    spec = {
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "Never",
        "matchConstraints": _matching(kinds, "CREATE"),
        "matchConditions": [
            {"name": "unnamed", "expression": f"object.metadata.?annotations[?'{annotation}'].orValue('') == ''"}
        ],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }
    return _pair("MutatingAdmissionPolicy", name, spec, {})


def label(policy: JsonObject) -> str:
    return f"{policy['kind'].lower()}/{manifest_name(policy)}"


def is_essential(policy: JsonObject) -> bool:
    """Mutating policies are off by default before Kubernetes 1.36."""
    return bool(policy["kind"].startswith("Validating"))


def kind_of(policy: JsonObject) -> Kind:
    return Kind(policy["apiVersion"], policy["kind"], (policy["kind"].lower() + "s").replace("policys", "policies"))


def served_kind(api: KubeApi, policy: JsonObject) -> Kind | None:
    return next(filter(None, (api.discover(f"{_GROUP}/{each}", policy["kind"]) for each in ("v1", "v1beta1"))), None)


def install(api: KubeApi, policies: Iterable[JsonObject]) -> dict[str, str]:
    """Creates each, or brings it up to this release. Returns what became of it, by its label."""
    results = {}
    for policy in policies:
        kind = served_kind(api, policy)
        current = kind and api.get(kind, manifest_name(policy))
        results[label(policy)] = "is already there" if kind else "is not supported by this cluster"
        with suppress(Conflict):
            if kind and not current:
                api.create(kind, {**policy, "apiVersion": kind.api_version})
                results[label(policy)] = "created"
            elif kind and current and annotations_of(current).get(_VERSION, "0") < _FORMAT:
                api.merge(kind, current, {"metadata": policy["metadata"], "spec": policy["spec"]})
                results[label(policy)] = "updated"
    return results
