"""Telling one cluster from another."""

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import NAMESPACE
from orchestrator.kube.objects.permissions import Permission

_NAMESPACE = "kube-system"
READS_CLUSTER_ID = Permission(NAMESPACE, "get", namespace=_NAMESPACE, names=(_NAMESPACE,))


def cluster_id(api: KubeApi) -> str:
    return str(api.request("GET", NAMESPACE.path(_NAMESPACE))["metadata"]["uid"])
