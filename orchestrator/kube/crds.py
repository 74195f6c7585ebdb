"""CustomResourceDefinitions: generated from models, and installed where missing."""

import time
from collections.abc import Iterable
from contextlib import suppress

from pydantic import BaseModel

from orchestrator.kube.api import KubeApi
from orchestrator.kube.errors import Conflict, KubeError
from orchestrator.kube.objects import CRD, Kind, Object, is_true, name_of, pick

KEEP_UNKNOWN = {"x-kubernetes-preserve-unknown-fields": True}
_ESTABLISH_SECONDS = 30


def schema_of(model: type[BaseModel]) -> Object:
    """The model's JSON schema in the structural form that Kubernetes demands: no references and no unions."""
    root = model.model_json_schema()

    def convert(schema: Object) -> Object:
        if "$ref" in schema:
            schema = {**root["$defs"][schema["$ref"].rpartition("/")[2]], **pick(schema, "description")}
        if "anyOf" in schema:
            (only,) = (choice for choice in schema["anyOf"] if choice.get("type") != "null")
            return convert({**only, **pick(schema, "description")})
        result = pick(schema, "type", "description", "enum", "format", "required", "maxItems")
        if "items" in schema:
            result["items"] = convert(schema["items"])
        if isinstance(schema.get("additionalProperties"), dict):
            result["additionalProperties"] = convert(schema["additionalProperties"])
        if "properties" in schema:
            result["properties"] = {name: convert(field) for name, field in schema["properties"].items()}
            result |= KEEP_UNKNOWN
        return result

    return convert(root)


def cluster_scoped(kind: Kind, spec: Object, status: Object, columns: dict[str, str]) -> Object:
    """`columns` maps each heading of `kubectl get` to a JSON path."""
    group, version = kind.api_version.split("/")
    # Names end up as values of taints and labels.
    metadata = {"type": "object", "properties": {"name": {"type": "string", "maxLength": 63}}}
    properties = {"metadata": metadata, "spec": spec, "status": status}
    schema = {"type": "object", "required": ["spec"], "properties": properties}
    printed = [{"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()]
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            *printed,
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    names = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    return CRD.new(
        {"name": f"{kind.plural}.{group}"},
        spec={"group": group, "scope": "Cluster", "names": names, "versions": [served]},
    )


def install(api: KubeApi, crds: Iterable[Object]) -> list[str]:
    """Creates those that are missing, waits until all are served, and returns the names it created."""
    created = []
    for crd in crds:
        if api.get(CRD, name_of(crd)) is None:
            with suppress(Conflict):
                created.append(name_of(api.create(CRD, crd)))
        deadline = time.monotonic() + _ESTABLISH_SECONDS
        while not is_true(api.request("GET", CRD.path_of(crd)), "Established"):
            if time.monotonic() > deadline:
                raise KubeError(f"the cluster did not start serving {name_of(crd)} in {_ESTABLISH_SECONDS} s")
            time.sleep(0.1)
    return created
