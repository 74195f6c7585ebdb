"""What a kubelet reports of a pod's containers. In the sandbox they all do the same at the same time."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Self, cast

from orchestrator.kube.objects.meta import name_of, namespace_of, timestamp, uid_of
from orchestrator.kube.objects.shapes import Container, JsonObject, Pod
from orchestrator.sandbox.behaviour import behaviour_of

_RUNTIME = "sandbox://"
_LONGEST_TERMINATION_MESSAGE = 2048


@dataclass(frozen=True)
class Containers:
    # The boot of the machine in which they were last seen. Empty for a status that somebody wrote by hand.
    boot: str = ""
    state: JsonObject = field(default_factory=dict)
    last_state: JsonObject = field(default_factory=dict)
    restarts: int = 0

    @classmethod
    def of(cls, pod: Pod) -> Self:
        first = cast(JsonObject, next(iter(pod["status"].get("containerStatuses", [])), {}))
        identity = first.get("containerID", "")
        boot = identity.removeprefix(_RUNTIME).partition("/")[0] if identity.startswith(_RUNTIME) else ""
        return cls(boot, first.get("state", {}), first.get("lastState", {}), first.get("restartCount", 0))

    @property
    def are_running(self) -> bool:
        return "running" in self.state

    @property
    def are_waiting(self) -> bool:
        return "waiting" in self.state

    @property
    def waiting_reason(self) -> str:
        return str(self.state.get("waiting", {}).get("reason", ""))

    @property
    def are_backing_off(self) -> bool:
        return self.waiting_reason == "CrashLoopBackOff"

    @property
    def phase(self) -> str:
        if self.are_waiting and not self.last_state:
            return "Pending"
        if "terminated" not in self.state:
            return "Running"
        return "Failed" if self.state["terminated"]["exitCode"] else "Succeeded"

    def waiting(self, reason: str) -> Self:
        return replace(self, state={"waiting": {"reason": reason}})

    def started(self, boot: str, seconds_ago: float) -> Self:
        restarts = self.restarts + 1 if self.last_state else 0
        return replace(self, boot=boot, state={"running": {"startedAt": _now(-seconds_ago)}}, restarts=restarts)

    def ended(self, pod: Pod, exit_code: int, reason: str = "") -> Self:
        ending = {
            "exitCode": exit_code,
            "reason": reason or ("Error" if exit_code else "Completed"),
            "message": "" if reason else behaviour_of(pod).output[-_LONGEST_TERMINATION_MESSAGE:],
            "startedAt": self.state.get("running", {}).get("startedAt") or _now(),
            "finishedAt": _now(),
        }
        return replace(self, state={"terminated": ending})

    def crashed(self, pod: Pod) -> Self:
        """A kubelet restarts a container once at once, so it backs off only from the second crash."""
        ended = self.ended(pod, 1)
        if pod["spec"].get("restartPolicy") == "Never":
            return ended
        which = (
            f"container={pod['spec']['containers'][0]['name']} pod={name_of(pod)}_{namespace_of(pod)}({uid_of(pod)})"
        )
        waiting = {"reason": "CrashLoopBackOff", "message": f"back-off 10s restarting failed {which}"}
        return replace(self, state={"waiting": waiting}, last_state=ended.state, restarts=self.restarts + 1)

    def rebooted(self, pod: Pod, boot: str) -> Self:
        lost = replace(self.ended(pod, 255, "Unknown"), boot=boot)
        if pod["spec"].get("restartPolicy") == "Never":
            return lost
        return replace(lost, state={"waiting": {"reason": "ContainerCreating"}}, last_state=lost.state)

    def status(self, spec: Container) -> JsonObject:
        return {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": "",
            "containerID": f"{_RUNTIME}{self.boot}/{spec['name']}-{self.restarts}",
            "ready": self.are_running,
            "started": self.are_running,
            "restartCount": self.restarts,
            "state": self.state,
            "lastState": self.last_state,
        }


def _now(offset: float = 0) -> str:
    return timestamp(datetime.now(UTC) + timedelta(seconds=offset))
