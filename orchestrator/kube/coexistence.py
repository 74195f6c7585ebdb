"""Noticing an upstream controller that is still at work on the objects that we serve."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from orchestrator.kube.client.api import USER_AGENT, KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import DEPLOYMENT, STATEFUL_SET, Kind
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.shapes import Container

_RECENT = timedelta(hours=1)


@dataclass(frozen=True)
class Original:
    # The last part of its image's name.
    image: str
    # What to do, in the imperative.
    switch_off: str
    # Given its container's command line and variables.
    is_off: Callable[[str, dict[str, str]], bool] = lambda *_: False


def warnings(api: KubeApi, original: Original, *kinds: Kind) -> list[str]:
    return [*_deployed(api, original), *_writers(api, original, kinds)]


def _deployed(api: KubeApi, original: Original) -> Iterator[str]:
    for kind in (DEPLOYMENT, STATEFUL_SET):
        # Our own processes may not list these.
        with suppress(KubeError):
            for workload in api.items(kind):
                containers = workload["spec"]["template"]["spec"]["containers"]
                if workload["spec"]["replicas"] and any(_runs(each, original) for each in containers):
                    yield f"{kind.name} {full_name_of(workload)} runs the original; first {original.switch_off}"


def _runs(container: Container, original: Original) -> bool:
    image = container["image"].partition("@")[0].rpartition("/")[2].partition(":")[0]
    variables = {each["name"]: each.get("value", "") for each in container.get("env", [])}
    arguments = " ".join([*container.get("command", []), *container.get("args", [])])
    return image == original.image and not original.is_off(arguments, variables)


def _writers(api: KubeApi, original: Original, kinds: tuple[Kind, ...]) -> list[str]:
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
        f"{manager!r} wrote the status of {kind} {name} at {time}; if that still runs, {original.switch_off}"
        for (manager, kind), (time, name) in sorted(latest.items())
        if datetime.fromisoformat(time) > since
    ]
