"""Telling the API server of a controller's admission hooks."""

import re
import secrets
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from orchestrator.api.errors import InvalidInput
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.admission import MUTATING, VALIDATING, Hook, WebhookConfiguration
from orchestrator.kube.objects.meta import annotations_of, version_of
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.runtime.installation import OWNER
from orchestrator.settings import PREFIX, Settings

LABEL = "orchestrator.dev/webhook"
SECRET_NAME = "orchestrator-webhook"
_TOKEN_BYTES = 16


def presence_name(controller: str) -> str:
    return f"{controller}-webhook"


@dataclass(frozen=True)
class Endpoint:
    """How the API server reaches the webhook: by a Service in our namespace, or by a URL."""

    host: str
    target: Mapping[str, str]

    @classmethod
    def of(cls, settings: Settings) -> "Endpoint":
        if service := settings.webhook_service:
            return cls(f"{service}.{settings.namespace}.svc", {"name": service, "namespace": settings.namespace})
        url = settings.webhook_url or f"https://{settings.local_host}:{settings.webhook_port}"
        parts = urlsplit(url)
        if parts.scheme != "https" or not parts.hostname:
            raise InvalidInput(f"{PREFIX}WEBHOOK_URL must look like https://host:port")
        return cls(parts.hostname, {"url": url.rstrip("/")})

    def client_config(self, hook: Hook, token: str) -> JsonObject:
        """The API server sends no credentials unless its own flags say so. So the path proves who is calling."""
        path = f"/{hook.name}/{token}"
        if "url" in self.target:
            return {"url": self.target["url"] + path}
        return {"service": {**self.target, "path": path, "port": 443}}


def register(
    api: KubeApi, installation: str, controller: str, hooks: Sequence[Hook], endpoint: Endpoint, authorities: str | None
) -> str:
    """Returns the token. Without `authorities` the bundle that is there stays, since something else injects it.

    Raises Conflict.
    """
    token = None
    for kind in (MUTATING, VALIDATING):
        current = api.get(kind, configuration_name(controller))
        token = token or _token_in(current) or secrets.token_hex(_TOKEN_BYTES)
        registered = current.get("webhooks", []) if current else []
        injected = {each["name"]: each["clientConfig"].get("caBundle") for each in registered}
        entries = [
            {
                "name": (name := f"{hook.name}.{controller}.orchestrator.dev"),
                "admissionReviewVersions": ["v1"],
                "sideEffects": "NoneOnDryRun",
                "clientConfig": {
                    **endpoint.client_config(hook, token),
                    "caBundle": b64encode(authorities.encode()).decode() if authorities else injected.get(name),
                },
                **hook.registration,
            }
            for hook in hooks
            if hook.kind is kind
        ]
        metadata = {
            "name": configuration_name(controller),
            "labels": {LABEL: controller},
            "annotations": {OWNER: installation},
        }
        if current:
            api.merge(kind, current, {"metadata": metadata, "webhooks": entries})
        else:
            api.create(kind, kind.new(metadata, webhooks=entries))
    return str(token)


def registered_token(api: KubeApi, controller: str) -> str | None:
    """None unless the whole registration is there. That of the first release has no token."""
    first, second = (_token_in(api.get(kind, configuration_name(controller))) for kind in (MUTATING, VALIDATING))
    return first if first == second else None


def _token_in(configuration: WebhookConfiguration | None) -> str | None:
    for hook in configuration.get("webhooks", []) if configuration else []:
        address = hook["clientConfig"].get("url") or hook["clientConfig"]["service"].get("path", "")
        if found := re.search(f"/([0-9a-f]{{{2 * _TOKEN_BYTES}}})$", address):
            return found[1]
    return None


def unregister(api: KubeApi, installation: str, controller: str) -> None:
    """Not if another installation has taken over, and made the registration its own."""
    for kind in (MUTATING, VALIDATING):
        current = api.get(kind, configuration_name(controller))
        if current and annotations_of(current).get(OWNER) == installation:
            with suppress(NotFound, Conflict):
                api.delete(kind, current, preconditions={"resourceVersion": version_of(current)})


def configuration_name(controller: str) -> str:
    return f"orchestrator-{controller}"
