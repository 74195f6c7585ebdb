"""The Query object: a question from somebody who reaches only the API server. It is deleted within minutes."""

import hashlib

from orchestrator.api.disruption.query import QuerySpec
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

QUERY: Kind[Unstructured] = Kind("orchestrator.dev/v1alpha1", "Query", "queries", optional=True)
# Of its keys in the work queue.
PREFIX = "query/"
# How a token begins that stands for a sign-in.
SIGN_IN = "sign-in-"
FORGED_SIGN_IN = "a sign-in must describe its creator exactly"


def definition() -> JsonObject:
    fields = {
        each.alias: {"description": each.description} | crds.KEEP_UNKNOWN for each in QuerySpec.model_fields.values()
    }
    spec = {"type": "object", "properties": fields} | crds.KEEP_UNKNOWN
    status = {"type": "object", "properties": {"answer": {"type": "string"}}}
    return crds.cluster_scoped(QUERY, spec, status, {})


def name_for(token: str) -> str:
    """Whoever sees the object cannot tell the token from it."""
    return SIGN_IN + hashlib.sha256(token.encode()).hexdigest()[:48]
