"""Admission webhooks: what a controller offers, and telling the API server of it."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from orchestrator.api.errors import InvalidInput
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, version_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.installation import OWNER
from orchestrator.settings import PREFIX, Settings

MUTATING = Kind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING = Kind(MUTATING.api_version, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")

LABEL = "orchestrator.dev/webhook"


class Denied(Exception):
    """The request is refused, with this message."""


@dataclass(frozen=True)
class Hook:
    name: str
    kind: Kind
    # Its rules and policies, as fields of the configuration.
    registration: Object
    # Given the AdmissionRequest. Returns a JSON patch, if any, or raises Denied.
    review: Callable[[Object], list[Object] | None]

    @property
    def fails_open(self) -> bool:
        return bool(self.registration["failurePolicy"] == "Ignore")


@dataclass(frozen=True)
class Webhook:
    hooks: Sequence[Hook]
    # Whether the API server really calls these hooks, found by a request that changes nothing.
    is_called: Callable[[], bool]


def presence_name(controller: str) -> str:
    return f"{controller}-webhook"


@dataclass(frozen=True)
class Endpoint:
    """How the API server reaches the webhook: by a Service in our namespace, or by a URL."""

    host: str
    target: Object

    @classmethod
    def of(cls, settings: Settings) -> "Endpoint":
        if service := settings.webhook_service:
            return cls(f"{service}.{settings.namespace}.svc", {"name": service, "namespace": settings.namespace})
        url = settings.webhook_url or f"https://{settings.local_host}:{settings.webhook_port}"
        parts = urlsplit(url)
        if parts.scheme != "https" or not parts.hostname:
            raise InvalidInput(f"{PREFIX}WEBHOOK_URL must look like https://host:port")
        return cls(parts.hostname, {"url": url.rstrip("/")})

    def client_config(self, hook: Hook) -> Object:
        if "url" in self.target:
            return {"url": f"{self.target['url']}/{hook.name}"}
        return {"service": {**self.target, "path": f"/{hook.name}", "port": 443}}


def register(
    api: KubeApi, installation: str, controller: str, hooks: Sequence[Hook], endpoint: Endpoint, authorities: str | None
) -> None:
    """Without `authorities` the bundle that is there stays, since something else injects it. Raises Conflict."""
    for kind in (MUTATING, VALIDATING):
        current = api.get(kind, configuration_name(controller))
        injected = {each["name"]: each["clientConfig"].get("caBundle") for each in (current or {}).get("webhooks", [])}
        entries = [
            {
                "name": (name := f"{hook.name}.{controller}.orchestrator.dev"),
                "admissionReviewVersions": ["v1"],
                "sideEffects": "NoneOnDryRun",
                "clientConfig": {
                    **endpoint.client_config(hook),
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


def is_registered(api: KubeApi, controller: str) -> bool:
    return all(api.get(kind, configuration_name(controller)) for kind in (MUTATING, VALIDATING))


def unregister(api: KubeApi, installation: str, controller: str) -> None:
    """Not if a rival has taken over, and made the registration its own."""
    for kind in (MUTATING, VALIDATING):
        current = api.get(kind, configuration_name(controller))
        if current and annotations_of(current).get(OWNER) == installation:
            with suppress(NotFound, Conflict):
                api.delete(kind, current, preconditions={"resourceVersion": version_of(current)})


def configuration_name(controller: str) -> str:
    return f"orchestrator-{controller}"
