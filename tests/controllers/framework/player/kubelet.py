"""The pod statuses that the player reports in place of a kubelet."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from tests.controllers.framework.player.facts import (
    Json,
)

POD_IP, HOST_IP = "192.0.2.10", "192.0.2.1"


def timestamp(offset_sec: float = 0) -> str:
    moment = datetime.now(UTC) + timedelta(seconds=offset_sec)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def container_status(container: Json, result: Json) -> Json:
    """A terminated container if `result` has an exit code, otherwise a waiting one."""
    state: Json = {"waiting": {"reason": "PodInitializing"}}
    if (code := result.get("exitCode")) is not None:
        state = {
            "terminated": {
                "exitCode": code,
                "reason": result.get("reason", "Error" if code else "Completed"),
                "message": result.get("message", ""),
                "finishedAt": timestamp(-result.get("finishedSecAgo", 0)),
            }
        }
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        "state": state,
    }


def final_status(pod: Json, ending: Json) -> Json:
    named = ending.get("containers", {})
    init = [(c, named.get(c["name"], {"exitCode": 0})) for c in pod["spec"].get("initContainers", [])]
    main = [(c, named.get(c["name"], ending)) for c in pod["spec"]["containers"]]
    succeeded = "podReason" not in ending and all(r.get("exitCode") == 0 for _, r in init + main)
    return {
        "phase": "Succeeded" if succeeded else "Failed",
        "reason": ending.get("podReason", ""),
        "initContainerStatuses": [container_status(c, r) for c, r in init],
        "containerStatuses": [container_status(c, r) for c, r in main],
    }


@dataclass
class PodRun:
    """One pod, and how far its script has been played."""

    task: str
    pod: Json
    ending: Json
    ready_since: float | None = None
    ended: bool = False
    gone: bool = False

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.pod["metadata"]["uid"])

    @property
    def attempt(self) -> str:
        notes = self.pod["metadata"].get("annotations") or {}
        return f"{notes.get('FC_FRAMEWORK_ATTEMPT_ID')}/{notes.get('FC_TASK_ATTEMPT_ID')}"
