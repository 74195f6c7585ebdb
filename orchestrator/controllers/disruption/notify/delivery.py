"""Sends one notification, through Apprise or as a CloudEvent."""

import logging

import orjson

from orchestrator.api.disruption.endpoint import Endpoint, SecretKey
from orchestrator.api.disruption.notifier import Notification, NotifierSpec
from orchestrator.controllers.disruption import endpoints
from orchestrator.controllers.disruption.endpoints import CallFailed
from orchestrator.kube.client.api import KubeApi

_TITLES = {"started": "has started", "needsApproval": "needs approval", "stuck": "is stuck", "ended": "has ended"}


def deliver(api: KubeApi, spec: NotifierSpec, source: str, notification: Notification) -> None:
    """Raises CallFailed."""
    if spec.cloud_events:
        _post_cloud_event(api, spec.cloud_events, source, notification)
    elif spec.apprise:
        _send_with_apprise(api, spec.apprise, notification)


def _post_cloud_event(api: KubeApi, endpoint: Endpoint, source: str, notification: Notification) -> None:
    data = notification.document()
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


def _send_with_apprise(api: KubeApi, secret: SecretKey, notification: Notification) -> None:
    from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType

    # Its messages quote the URLs, which are credentials.
    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
    sender = Apprise(asset=AppriseAsset(app_id="orchestrator", async_mode=False))
    lines = [line.strip() for line in endpoints.read_secret(api, secret).splitlines()]
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#") and not sender.add(line):
            raise CallFailed(f"line {number} of Secret {secret.name} is not a URL that Apprise knows")
    if not len(sender):
        raise CallFailed(f"Secret {secret.name} has no URL")
    title = f"{notification.kind.title()} {notification.name} {_TITLES[notification.type]}"
    level = NotifyType.INFO if notification.type == "started" else NotifyType.WARNING
    if notification.type == "ended":
        title += f": {notification.phase}"
        level = NotifyType.SUCCESS if notification.phase == "Succeeded" else NotifyType.FAILURE
    body = notification.message + (f"\n\nTo go on: {notification.remedy}" if notification.remedy else "")
    if not sender.notify(body=body, title=title, notify_type=level, body_format=NotifyFormat.TEXT):
        raise CallFailed(f"a service in Secret {secret.name} did not take it; try its URL with `apprise -vv -b test`")
