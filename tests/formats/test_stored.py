"""What each release stored, this one must open whole and carry on with."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from orchestrator import controllers
from orchestrator.api.disruption.rollout import RolloutStatus
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.storage import record
from orchestrator.controllers.disruption.storage.store import Stored
from orchestrator.controllers.spread.pods import MARK, mark_of
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import is_true, pick, uid_of
from orchestrator.runtime.installation import cluster_id
from orchestrator.sandbox.karpenter.launch import LAUNCH
from orchestrator.sandbox.simulation import PREFIX
from tests.formats.capture import INSTALLATION, STORED
from tests.support.fleet import STOP_DELAY
from tests.support.history import History
from tests.support.waiting import eventually

each_release = pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.json")), ids=lambda each: each.stem)
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
_NAMESPACE = r'(?<=["/:])default(?=/|\.[ab]|\.test)|(?<=\\u0000)default(?=/)|(?<="namespace": ")default'
_WRITERS = {
    "string": lambda redis, key, value: redis.set(key, value),
    "hash": lambda redis, key, value: redis.hset(key, mapping=value),
    "list": lambda redis, key, value: redis.rpush(key, *value),
    "set": lambda redis, key, value: redis.sadd(key, *value),
    "zset": lambda redis, key, value: redis.zadd(key, value),
    "stream": lambda redis, key, value: [redis.xadd(key, fields, at) for at, fields in value.items()],
}


def contains(whole, part):
    """A later release may add fields, and may drop none."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(contains(whole.get(field), value) for field, value in part.items())
    if isinstance(part, list):
        return isinstance(whole, list) and len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@each_release
def test_no_stored_field_is_lost_in_reading(path):
    fixture, pairs = json.loads(path.read_text()), []
    for obj in fixture["objects"]:
        if obj["kind"] == "Disruption":
            pairs.append((record.progress_of(record.status_of(obj)), obj["status"]))
        elif obj["kind"] == "NodeRollout":
            pairs.append((RolloutStatus.parse(obj["status"]).document(), obj["status"]))
        elif obj["kind"] == "Framework":
            pairs.append((frameworks.stored_form(frameworks.status_of(obj), None), obj["status"]))
        elif mark := mark_of(obj):
            pairs.append((json.loads(mark.text()), json.loads(obj["metadata"]["annotations"][MARK])))
        for annotation in (markers.MARKER, markers.DRAINED):
            if text := obj["metadata"].get("annotations", {}).get(annotation):
                pairs.append((markers.marker_of(obj, annotation).document(), json.loads(text)))
    for key, _, fields in fixture["redis"]:
        if ":command:" in key:
            pairs.append((Stored.parse(key, fields).status.document(), json.loads(fields["status"])))

    assert len(pairs) >= 20
    assert [stored for read, stored in pairs if not contains(read, stored)] == []


def restore(path, api, namespace, redis):
    """Only what cannot be chosen differs: UIDs and the namespace. Times are moved up to the present."""
    text = path.read_text()
    age = datetime.now(UTC) - datetime.fromisoformat(json.loads(text)["capturedAt"])
    text = re.sub(_TIME, lambda time: f"{datetime.fromisoformat(time[0]) + age:%Y-%m-%dT%H:%M:%S}", text)
    fixture = json.loads(re.sub(_NAMESPACE, namespace, text))
    uids = {fixture["cluster"]: cluster_id(api)}

    def renamed(value):
        return json.loads(re.sub("|".join(uids), lambda old: uids[old[0]], json.dumps(value)))

    def set_status(kind, obj):
        try:
            return api.set_status(kind, api.request("GET", kind.path_of(obj)), renamed(obj["status"]))
        except Conflict:
            return None

    for obj in fixture["objects"]:
        kind, new = STORED[obj["kind"]], renamed(obj)
        new["metadata"] = pick(
            new["metadata"], "name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"
        )
        if kind.name == "NodeClaim":
            new["metadata"]["annotations"][LAUNCH] = "stall"  # or the sandbox would give it another machine
        uids[uid_of(obj)] = uid_of(api.create(kind, new))
    for obj in fixture["objects"]:
        if "status" in obj and obj["kind"] not in ("Pod", "NodePool"):
            kind = frameworks.FRAMEWORK if obj["kind"] == "Framework" else STORED[obj["kind"]]
            eventually(lambda kind=kind, obj=obj: set_status(kind, obj))
    for key, kind, value in renamed(fixture["redis"]):
        _WRITERS[kind](redis, key, value)


@each_release
def test_work_that_a_release_left_half_done_is_finished_and_not_repeated(path, fleet, space, stack):
    def end_pods():
        for pod in space.names(POD):
            with suppress(NotFound):
                space.patch(POD, pod, ending)
        states = (
            space.get(STORED["Framework"], "job")["status"]["state"] == "Completed",
            space.get(STORED["JobFlow"], "test")["status"]["state"]["phase"] == "Succeed",
            is_true(space.get(STORED["Workflow"], "wf"), "Accomplished"),
        )
        return all(states)

    for kind in ("Framework", "JobFlow", "JobTemplate", "Workflow", "WorkloadSpread", "Job"):
        space.also_wipe(STORED[kind])
    ending = {"metadata": {"annotations": {PREFIX + "exit-code": "0", STOP_DELAY: None}}}
    restore(path, fleet.api, space.name, stack.redis)
    pods, restored = History(fleet.api, POD), {uid_of(pod) for pod in space.items(POD)}
    stack.serve(",".join(controllers.NAMES), workers=1, **INSTALLATION)

    active = fleet.api.get(STORED["NodeRollout"], "active")["status"]["nodes"][0]["command"]
    replacements = {stack.client.get(each).nodes[1].name for each in ("waiting", active)}
    for each in replacements:
        fleet.initialize(each)
    assert stack.cli("rollout", "resume", "paused").returncode == 0
    eventually(end_pods)

    commands = ("finished", "waiting", "pending", "sent", "draining")
    assert {stack.finished(each).phase for each in commands} == {"Succeeded"}
    assert stack.cli("release", "drained", "draining").returncode == 0
    eventually(lambda: {each["status"]["phase"] for each in fleet.api.items(STORED["NodeRollout"])} == {"Succeeded"})
    eventually(lambda: (fleet.marked(), fleet.cordoned()) == ([], []))
    assert len(fleet.claim_names()) == 4 and replacements <= set(fleet.claim_names())
    spread = space.get(STORED["WorkloadSpread"], "ws")
    assert "pod reserved of subset a" in eventually(lambda: space.events(spread, "CreatePodFailed"))[0]["message"]
    counted = space.get(STORED["WorkloadSpread"], "ws")["status"]["subsetStatuses"][0]
    assert counted == {"name": "a", "replicas": 1, "missingReplicas": 1}
    pods.watch.stop()
    # The flow's second step and the workflow's second task.
    assert len({uid_of(change.obj) for change in pods.changes} - restored) == 2
