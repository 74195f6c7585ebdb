"""Admission policies, which the API server evaluates by itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import UnionType
from typing import get_args, get_origin

from pydantic import BaseModel

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.install.manifests import manifest_name
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import JsonObject

_GROUP = "admissionregistration.k8s.io"
_VERSION = "orchestrator.dev/version"
_FORMAT = "3"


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
    """A policy and its binding. Each rule has an `expression`, a `message` and perhaps a `reason`."""
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": _matching([kind], operations),
        "variables": [{"name": variable, "expression": text} for variable, text in variables.items()],
        "validations": [{"reason": "Forbidden", **rule} for rule in rules],
    }
    return _pair("ValidatingAdmissionPolicy", name, spec, {"validationActions": ["Deny"]})


def denying(name: str, kind: Kind, by: Kind, selector: JsonObject, when: str, message: str) -> list[JsonObject]:
    """A policy and its binding that deny an update `when` any selected object of the kind `by`, as `params`, says so.

    `when` and `message` are expressions.
    """
    spec = {
        # Otherwise, deleting the CRD of `by` would have every such update in the cluster denied.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": by.api_version, "kind": by.name},
        "matchConstraints": _matching([kind], "UPDATE"),
        "validations": [{"expression": f"!({when})", "messageExpression": message, "reason": "Forbidden"}],
    }
    reference = {"selector": selector, "parameterNotFoundAction": "Allow"}
    return _pair("ValidatingAdmissionPolicy", name, spec, {"validationActions": ["Deny"], "paramRef": reference})


def parameter_kind(policy: JsonObject) -> Kind | None:
    """Whoever installs the policy must be allowed to read that kind."""
    given = policy["spec"].get("paramKind")
    return kind_of(given) if given else None


def before_crds(policies: Iterable[JsonObject]) -> list[JsonObject]:
    """Those that can be installed in a cluster that has none of our kinds yet."""
    listed = list(policies)
    later = {manifest_name(each) for each in listed if parameter_kind(each)}
    return [each for each in listed if manifest_name(each) not in later]


def known_fields(model: type[BaseModel], path: str = "spec", when: str = "true") -> Iterator[JsonObject]:
    """Rules that refuse any field that the model, or one within it, would. Models take a name in either spelling."""
    if model.model_config.get("extra") != "forbid":
        return
    known = sorted({spelling for name, field in model.model_fields.items() for spelling in (name, field.alias or name)})
    part = "object" + "".join(f"[?'{name}']" for name in path.split("."))
    unknown = f"{part}.orValue({{}}).filter(field, !(field in {known}))"
    yield {
        "expression": f"!({when}) || size({unknown}) == 0",
        "message": f"{path} has an unknown field",
        "messageExpression": f"'unknown field {path}.' + {unknown}[0]",
        "reason": "Invalid",
    }
    for name, field in model.model_fields.items():
        is_optional = get_origin(field.annotation) is UnionType
        for inner in get_args(field.annotation) if is_optional else [field.annotation]:
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                yield from known_fields(inner, f"{path}.{field.alias or name}", when)


def stamping(
    name: str, kinds: Sequence[Kind], operations: str, annotation: str, value: str, when: str
) -> list[JsonObject]:
    """A policy and its binding that set an annotation. `value` and `when` are expressions."""
    pointer = "/metadata/annotations/" + annotation.replace("/", "~1")
    patch = (
        "(has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}])"
        f" + [JSONPatch{{op: 'add', path: '{pointer}', value: {value}}}]"
    )
    spec = {
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "Never",
        "matchConstraints": _matching(kinds, operations),
        "matchConditions": [{"name": "unnamed", "expression": when}],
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
