"""CustomResourceDefinitions: generated from models, installed where missing, and upgraded where ours."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from orchestrator.kube.client.api import USER_AGENT, KubeApi
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound
from orchestrator.kube.install.manifests import manifest_name
from orchestrator.kube.objects.kinds import CRD, Kind
from orchestrator.kube.objects.meta import annotations_of, is_true, labels_of, name_of, pick
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

KEEP_UNKNOWN = {"x-kubernetes-preserve-unknown-fields": True}
ANYTHING = {"type": "object", **KEEP_UNKNOWN}
# An annotation on a CRD that follows a model, whoever applies it.
FROM_MODEL = "orchestrator.dev/from-model"
_ESTABLISH_SECONDS = 30
_OUR_GROUP = "orchestrator.dev"


def schema_of(
    model: type[BaseModel], strict: bool = False, bounded: bool = False, required: bool = False
) -> JsonObject:
    """The model's JSON schema in the structural form that Kubernetes demands: no references and no unions.

    A strict one also has the API server check bounds and refuse misspelt fields. It requires no field, unless
    that is asked for.
    A bounded one has it check bounds, and keeps misspelt fields for an admission policy to refuse. Pruning them, as the
    API server does for a client that is not strict, could drop a safeguard.
    """
    root = model.model_json_schema()
    bounds = ("pattern", "minimum", "maximum")
    checks = [*(bounds if strict or bounded else ()), *(["required"] if required or not strict else ())]

    def convert(schema: JsonObject, within: frozenset[str] = frozenset()) -> JsonObject:
        described = pick(schema, "description")
        if (reference := schema.get("$ref")) and reference not in within:
            return convert(root["$defs"][reference.rpartition("/")[2]] | described, within | {reference})
        choices = [each for each in schema.get("anyOf", []) if each.get("type") != "null"]
        if len(choices) == 1:
            return convert(choices[0] | described, within) | ({"nullable": True} if strict else {})
        # Kubernetes cannot describe a union, a model within itself, or `Any`. The model still checks them.
        if not schema.keys() & {"type", "x-kubernetes-int-or-string"}:
            return described | KEEP_UNKNOWN
        result = pick(
            schema, "type", "description", "enum", "format", "maxItems", "x-kubernetes-int-or-string", *checks
        )
        if "x-kubernetes-validations" in schema:
            # The API server refuses a rule whose cost it cannot bound.
            result |= pick(schema, "x-kubernetes-validations", "maxLength")
        if schema.get("type") == "array":
            result["items"] = convert(schema.get("items", {}), within)
        if isinstance(schema.get("additionalProperties"), dict):
            result["additionalProperties"] = convert(schema["additionalProperties"], within)
        if "properties" in schema:
            result["properties"] = {name: convert(field, within) for name, field in schema["properties"].items()}
        for values in schema.get("patternProperties", {}).values():
            result["additionalProperties"] = convert(values, within)
        if schema.get("additionalProperties") is True or ("properties" in schema and not strict):
            result |= KEEP_UNKNOWN
        return result

    return convert(root)


def rule(expression: str, message: str) -> JsonObject:
    """To add to a schema."""
    return {"x-kubernetes-validations": [{"rule": expression, "message": message}]}


def cluster_scoped(kind: Kind, spec: JsonObject, status: JsonObject, columns: dict[str, str]) -> JsonObject:
    # Names end up as values of taints and labels.
    return definition(kind, spec, status, columns, name={"maxLength": 63}, scope="Cluster", required=["spec"])


def definition(
    kind: Kind,
    spec: JsonObject,
    status: JsonObject,
    columns: dict[str, str],
    name: JsonObject | None = None,
    short_names: Sequence[str] = (),
    scope: str = "Namespaced",
    required: Sequence[str] = (),
) -> JsonObject:
    """`columns` maps each heading of `kubectl get` to a JSON path, and `name` restricts the objects' names."""
    group, version = kind.api_version.split("/")
    metadata = {"type": "object", "properties": {"name": {"type": "string", **(name or {})}}}
    properties = {"metadata": metadata, "spec": spec, "status": status}
    schema = {"type": "object", "required": list(required), "properties": properties}
    printed = [{"name": heading, "type": "string", "jsonPath": path} for heading, path in columns.items()]
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {} if kind.inline_status else {"status": {}},
        "additionalPrinterColumns": [
            *printed,
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    names = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower(), "shortNames": list(short_names)}
    return CRD.new(
        {"name": f"{kind.plural}.{group}"},
        spec={"group": group, "scope": scope, "names": names, "versions": [served]},
    )


def install(api: KubeApi, crds: Iterable[JsonObject]) -> list[str]:
    """Creates those that are missing, waits until all are served, and returns the names it created."""
    created, wanted = [], list(crds)
    for crd in wanted:
        if api.get(CRD, manifest_name(crd)) is None:
            with suppress(Conflict):
                created.append(name_of(api.create(CRD, crd)))
    # Only once all are created, so that their waits overlap.
    for crd in wanted:
        deadline = time.monotonic() + _ESTABLISH_SECONDS
        while not _is_established(api, manifest_name(crd)):
            if time.monotonic() > deadline:
                raise KubeError(f"the cluster did not start serving {manifest_name(crd)} in {_ESTABLISH_SECONDS} s")
            time.sleep(0.1)
    return created


def _is_established(api: KubeApi, name: str) -> bool:
    crd = api.get(CRD, name)
    if crd is None:
        raise NotFound(f"the CRD {name} was deleted while it was being installed", 404)
    return is_true(crd, "Established")


def upgrade(api: KubeApi, crds: Iterable[JsonObject]) -> list[str]:
    """Brings those that are ours up to this release, and returns their names. A later release's are left alone."""
    upgraded = []
    for crd in crds:
        current = api.get(CRD, manifest_name(crd))
        if current and is_outdated(current, crd):
            spec = pick(crd["spec"], "versions", "names")
            if FROM_MODEL in crd["metadata"].get("annotations", {}):
                installed = {each["name"]: each for each in current["spec"]["versions"]}
                spec["versions"] = [_keeping_fields(installed.get(each["name"]), each) for each in spec["versions"]]
            api.merge(CRD, current, {"spec": spec})
            upgraded.append(manifest_name(crd))
    return upgraded


def _keeping_fields(installed: object, wanted: Any) -> Any:
    """The API server would erase from every object a field that its schema had lost, as in a rename or a rollback."""
    if not isinstance(installed, dict) or not isinstance(wanted, dict):
        return wanted
    kept = {name: _keeping_fields(installed.get(name), value) for name, value in wanted.items()}
    if installed.get("type") == wanted.get("type") == "object" and "properties" in installed and "properties" in wanted:
        kept["properties"] = installed["properties"] | kept["properties"]
    return kept


def is_outdated(current: Unstructured, wanted: JsonObject) -> bool:
    return _is_ours(current) and not _covers(current["spec"]["versions"], wanted["spec"]["versions"])


def _is_ours(crd: Unstructured) -> bool:
    """Another project's CRD stays as it is, and so does one that we made and that anybody else has changed since."""
    if crd["spec"]["group"] == _OUR_GROUP or FROM_MODEL in annotations_of(crd):
        return True
    writers = {each["manager"] for each in crd["metadata"].get("managedFields", []) if not each.get("subresource")}
    return writers == {USER_AGENT} and not annotations_of(crd) and not labels_of(crd)


def _covers(whole: object, part: object) -> bool:
    """Releases only add to a schema, so one that covers ours is ours or a later one."""
    if isinstance(part, dict):
        kept = {name: value for name, value in part.items() if value and not _is_prose(name, value)}
        if isinstance(whole, dict) and _required_by(whole) - _required_by(part):
            return False
        return isinstance(whole, dict) and all(_covers(whole.get(name), value) for name, value in kept.items())
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(_covers(each, wanted) for each in whole) for wanted in part)
    return whole == part


def _required_by(schema: JsonObject) -> set[str]:
    """Under `properties`, the same key would be a field's name."""
    return set(schema["required"]) if isinstance(schema.get("required"), list) else set()


def _is_prose(name: str, value: object) -> bool:
    return name == "description" and isinstance(value, str)
