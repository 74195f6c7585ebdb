"""Sends notifications, through Apprise or as a CloudEvent."""

import logging
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

import orjson

from orchestrator.api.disruption.endpoint import Endpoint
from orchestrator.api.disruption.notifier import Notification, NotifierSpec
from orchestrator.controllers.disruption import endpoints
from orchestrator.controllers.disruption.endpoints import CallFailed
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.cluster_id import cluster_id

_TITLES = {"started": "has started", "needsApproval": "needs approval", "stuck": "is stuck", "ended": "has ended"}


def destinations(api: KubeApi, spec: NotifierSpec, source: str) -> dict[int, Callable[[Notification], None]]:
    """By their lines in the Secret. This and each of them raise CallFailed."""
    # From inside, many clusters have the same address.
    cluster = spec.cluster_name or f"{urlsplit(api.host).hostname} {cluster_id(api)[:8]}"
    if spec.cloud_events:
        return {0: partial(_post_cloud_event, api, spec.cloud_events, source, cluster)}
    assert spec.apprise, "a notifier has one or the other"
    lines = enumerate(map(str.strip, endpoints.read_secret(api, spec.apprise).splitlines()), 1)
    urls = {number: line for number, line in lines if line and not line.startswith("#")}
    if not urls:
        raise CallFailed(f"Secret {spec.apprise.name} has no URL")
    return {
        number: partial(_send_with_apprise, url, f"line {number} of Secret {spec.apprise.name}", cluster)
        for number, url in urls.items()
    }


def _post_cloud_event(api: KubeApi, endpoint: Endpoint, source: str, cluster: str, notification: Notification) -> None:
    data = {**notification.document(), "cluster": cluster}
    event = {
        "specversion": "1.0",
        "id": data.pop("id"),
        "source": source,
        "type": f"dev.orchestrator.{notification.kind}.{data.pop('type')}",
        "subject": notification.name,
        "time": data.pop("time"),
        "datacontenttype": "application/json",
        "data": data,
    }
    headers = {"Content-Type": "application/cloudevents+json; charset=utf-8"}
    if not (reply := endpoints.call(api, endpoint, "POST", headers, orjson.dumps(event))).is_success:
        raise CallFailed(f"the receiver {reply}")


def _send_with_apprise(url: str, origin: str, cluster: str, notification: Notification) -> None:
    from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType

    # Its messages quote the URLs, which are credentials.
    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
    sender = Apprise(asset=AppriseAsset(app_id="orchestrator", async_mode=False))
    if not sender.add(url):
        raise CallFailed(f"{origin} is not a URL that Apprise knows")
    title = f"[{cluster}] {notification.kind.title()} {notification.name} {_TITLES[notification.type]}"
    level = NotifyType.INFO if notification.type == "started" else NotifyType.WARNING
    if notification.type == "ended":
        title += f": {notification.phase}"
        level = NotifyType.SUCCESS if notification.phase == "Succeeded" else NotifyType.FAILURE
    body = notification.message + (f"\n\nTo go on: {notification.remedy}" if notification.remedy else "")
    if not sender.notify(body=body, title=title, notify_type=level, body_format=NotifyFormat.TEXT):
        raise CallFailed(f"the service on {origin} did not take it; try its URL with `apprise -vv -b test`")
