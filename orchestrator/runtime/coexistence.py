"""Noticing an upstream controller that is still at work on the objects that we serve."""

from datetime import UTC, datetime, timedelta

from orchestrator.kube.client.api import USER_AGENT, KubeApi
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import full_name_of

_RECENT = timedelta(hours=1)


def warnings(api: KubeApi, *kinds: Kind) -> list[str]:
    """The API server notes who last wrote each field, and when."""
    since = datetime.now(UTC) - _RECENT
    latest: dict[tuple[str, str], tuple[str, str]] = {}
    for kind in kinds:
        for obj in api.items(kind):
            for entry in obj["metadata"].get("managedFields", []):
                manager, time = entry.get("manager", ""), entry.get("time")
                is_foreign = manager != USER_AGENT and not manager.startswith("kubectl")
                if is_foreign and time and "f:status" in entry.get("fieldsV1", {}):
                    found = (time, full_name_of(obj))
                    latest[manager, kind.name] = max(latest.get((manager, kind.name), found), found)
    return [
        f"{manager!r} wrote the status of {kind} {name} at {time}; if that controller still runs, switch it off"
        for (manager, kind), (time, name) in sorted(latest.items())
        if datetime.fromisoformat(time) > since
    ]
