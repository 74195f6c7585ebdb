"""Admission webhooks: their requests, their answers, and the objects that register them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NotRequired, TypeVar

from typing_extensions import TypedDict

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import JsonObject, Resource

New = TypeVar("New")
Old = TypeVar("Old")


class AdmissionRequest(TypedDict, Generic[New, Old]):
    """A create has None for its old object, and a delete for its new one."""

    uid: str
    name: str
    namespace: str
    dryRun: NotRequired[bool]
    # In a create its metadata is incomplete. It may not even have a name yet.
    object: New
    oldObject: Old


class _RegisteredHook(TypedDict):
    name: str
    clientConfig: JsonObject


class WebhookConfiguration(Resource):
    webhooks: NotRequired[list[_RegisteredHook]]


_VERSION = "admissionregistration.k8s.io/v1"
MUTATING: Kind[WebhookConfiguration] = Kind(_VERSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING: Kind[WebhookConfiguration] = Kind(
    _VERSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)


class Denied(Exception):
    """The request is refused, with this message."""


@dataclass(frozen=True)
class Hook:
    name: str
    kind: Kind
    # Its rules and policies, as fields of the configuration.
    registration: JsonObject
    # Returns a JSON patch, if any, or raises Denied.
    review: Callable[[AdmissionRequest[Any, Any]], list[JsonObject] | None]

    @property
    def fails_open(self) -> bool:
        return bool(self.registration["failurePolicy"] == "Ignore")


@dataclass(frozen=True)
class Webhook:
    hooks: Sequence[Hook]
    # Whether the API server really calls these hooks, found by a request that changes nothing.
    is_called: Callable[[], bool]
