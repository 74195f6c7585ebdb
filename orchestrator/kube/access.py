"""Asking the API server what our own credentials may do."""

from collections.abc import Iterable

from orchestrator.api.findings import Finding
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import Unstructured

_REVIEW: Kind[Unstructured] = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")


def finding(api: KubeApi, permissions: Iterable[Permission], namespace: str, who: str) -> Finding:
    denied = []
    for needed in dict.fromkeys(permissions):
        for attributes in needed.attributes(namespace):
            if not api.create(_REVIEW, _REVIEW.new({}, spec={"resourceAttributes": attributes}))["status"]["allowed"]:
                resource = "/".join(filter(None, [needed.kind.plural, needed.subresource]))
                denied.append(f"{attributes['verb']} {resource}")
    if denied:
        return Finding("fail", "rbac", f"{who} may not: {', '.join(denied)}")
    return Finding("ok", "rbac", f"{who} may do all that workers and watchers need")
