"""Telling one cluster from another."""

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import NAMESPACE
from orchestrator.kube.objects.permissions import SYSTEM_NAMESPACE, Permission

READS_CLUSTER_ID = Permission(NAMESPACE, "get", namespace=SYSTEM_NAMESPACE, names=(SYSTEM_NAMESPACE,))


def cluster_id(api: KubeApi) -> str:
    return str(api.request("GET", NAMESPACE.path(SYSTEM_NAMESPACE))["metadata"]["uid"])
