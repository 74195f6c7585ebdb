"""The client's way into the cluster, with a test's own credentials."""

from orchestrator.client.identity import local_user
from orchestrator.client.kube import KubeTransport
from orchestrator.client.redis import RedisConnection


def kube_transport(api, requester=None, redis_url=None):
    """As the command line has it, or as a server does for this requester."""
    return KubeTransport(requester or local_user("cli"), lambda: RedisConnection(redis_url), lambda: api)
