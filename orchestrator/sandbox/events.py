"""The Events by which autoscalers tell a pending pod that room is coming."""

from contextlib import suppress
from datetime import UTC, datetime

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import EVENT, POD
from orchestrator.kube.objects.meta import name_of, namespace_of, timestamp
from orchestrator.kube.objects.shapes import Pod


def record(api: KubeApi, pod: Pod, component: str, reason: str, message: str) -> None:
    now = timestamp(datetime.now(UTC))
    event = EVENT.new(
        {"generateName": name_of(pod), "namespace": namespace_of(pod)},
        involvedObject={**POD.reference(pod), "namespace": namespace_of(pod)},
        type="Normal",
        reason=reason,
        message=message,
        source={"component": component},
        reportingComponent=component,
        count=1,
        firstTimestamp=now,
        lastTimestamp=now,
    )
    # A real controller, too, goes on when an Event is lost.
    with suppress(KubeError):
        api.create(EVENT, event)
