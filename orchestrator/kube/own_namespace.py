"""Whether our namespace is still there. Without it, the API server only says that a request is forbidden or unknown."""

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NAMESPACE
from orchestrator.kube.objects.meta import is_deleting


def absence(api: KubeApi, namespace: str) -> str | None:
    """None if it is there. Raises KubeError."""
    found = api.get(NAMESPACE, namespace)
    if found and not is_deleting(found):
        return None
    state = "is being deleted" if found else "does not exist"
    return f"the orchestrator's namespace {namespace} {state}; install it again, or correct ORCHESTRATOR_NAMESPACE"


def absence_behind(error: KubeError, api: KubeApi, namespace: str) -> str | None:
    """None unless that is why the request failed."""
    if error.status not in (403, 404) or f"/namespaces/{namespace}/" not in str(error):
        return None
    return absence(api, namespace)
