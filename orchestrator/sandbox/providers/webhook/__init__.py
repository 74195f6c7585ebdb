"""A service on loopback that answers the webhook provider, and whose machines join the sandbox."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.providers.webhook.site import WebhookSite


@contextmanager
def running(plane: ControlPlane) -> Iterator[WebhookSite]:
    with closing(WebhookSite(plane)) as site:
        yield site
