"""The test cluster, reached through the official client so that the player shares no code with the controller."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kubernetes import client, config
from kubernetes.client.exceptions import ApiException

from tests.controllers.framework.player.facts import (
    Json,
)

GROUP, VERSION, PLURAL = "frameworkcontroller.microsoft.com", "v1", "frameworks"
REQUEST_TIMEOUT_SEC = 60


def call(method: Callable[..., Any], *args: Any, tolerate: Sequence[int] = (), **kw: Any) -> Json:
    """Call a client method and return plain JSON; {} for a tolerated error status."""
    try:
        response = method(*args, _preload_content=False, _request_timeout=REQUEST_TIMEOUT_SEC, **kw)
        if response.status >= 400:
            raise ApiException(status=response.status, reason=response.data.decode())
    except ApiException as error:
        if error.status in tolerate:
            return {}
        raise
    result: Json = json.loads(response.data)
    return result


class Cluster:
    def __init__(self, kubeconfig: str, connections: int) -> None:
        settings = client.Configuration()
        config.load_kube_config(kubeconfig, client_configuration=settings)
        settings.connection_pool_maxsize = connections
        api = client.ApiClient(settings)
        self.core = client.CoreV1Api(api)
        self.custom = client.CustomObjectsApi(api)

    @contextmanager
    def node(self) -> Iterator[str]:
        """A cordoned node to bind pods to: unbound pods get no deletion grace period."""
        name = f"framework-cases-{uuid.uuid4().hex[:8]}"
        call(self.core.create_node, {"metadata": {"name": name}, "spec": {"unschedulable": True}})
        try:
            yield name
        finally:
            call(self.core.delete_node, name, tolerate=[404])

    @contextmanager
    def namespace(self) -> Iterator[str]:
        name = f"case-{uuid.uuid4().hex[:10]}"
        call(self.core.create_namespace, {"metadata": {"name": name}})
        try:
            yield name
        finally:
            call(self.core.delete_namespace, name, tolerate=[404])
            call(self.core.delete_collection_namespaced_pod, name, grace_period_seconds=0)
