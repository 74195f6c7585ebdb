"""Kubernetes Events, as far as `describe` reads them."""

from collections.abc import Mapping
from typing import NotRequired

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import EVENT, Kind
from orchestrator.kube.objects.shapes import Resource


class Event(Resource):
    involvedObject: Mapping[str, str]
    type: NotRequired[str]
    reason: NotRequired[str]
    message: NotRequired[str]
    lastTimestamp: NotRequired[str | None]


def list_events(api: KubeApi, namespace: str, field_selector: str) -> list[Event]:
    kind = Kind[Event](EVENT.api_version, EVENT.name, EVENT.plural)
    return api.items(kind, namespace, fieldSelector=field_selector)
