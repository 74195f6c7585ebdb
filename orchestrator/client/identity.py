"""Who this process is, on its machine and in the cluster."""

import getpass
import os
import socket
from typing import TYPE_CHECKING, Any

from orchestrator.api.disruption.status import Requester

if TYPE_CHECKING:
    from orchestrator.kube.client.api import KubeApi


def local_user(via: str) -> Requester:
    """Who this process says it is. Nothing checks that."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user need have no name
        user = str(os.getuid())
    return Requester(f"{user}@{socket.gethostname()}", via)


def own_api(context: str | None = None) -> "KubeApi":
    from orchestrator.kube.client.api import KubeApi
    from orchestrator.kube.client.credentials import Credentials
    from orchestrator.settings import Settings

    return KubeApi(Credentials.discover(context or Settings.load().context))


def user_of(api: "KubeApi") -> str:
    return str(describe_user(api)["username"])


def describe_user(api: "KubeApi") -> dict[str, Any]:
    """Whom the cluster takes these credentials for."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    return dict(answer["status"]["userInfo"])
