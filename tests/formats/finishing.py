"""Lets a checkout carry on with half-done work, and notes what comes of it."""

import json
import re
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.meta import annotations_of, condition, is_deleting, is_true, name_of, uid_of
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sdk.testing.redis_server import RedisServer
from orchestrator.sdk.testing.waiting import eventually
from tests.formats import snapshot
from tests.formats.checkout import Checkout, ThisCheckout
from tests.formats.snapshot import KINDS
from tests.support.fleet import Fleet
from tests.support.history import History
from tests.support.tools import ROOT

SIMULATED = "sandbox.orchestrator.dev/"
LAUNCH = SIMULATED + "launch"
# A command that waits for a person, and the gate at which it waits.
UNDECIDED, GATE = "undecided", "sign-off"
_SIGNS_OF_WORK = ("runningKeys", "queuedMessages", "lagSeconds")
# Of each kind whose work ends, how an object has ended, or else None.
_ENDINGS = {
    "NodeRollout": lambda obj, status: status.get("finishedAt") and f"{status['phase']} {status['progress']}",
    "Framework": lambda obj, status: status.get("state") == "Completed" and _framework_ending(status["attemptStatus"]),
    "JobFlow": lambda obj, status: {"Succeed": "Succeed", "Failed": "Failed"}.get(status.get("state", {}).get("phase")),
    "Workflow": lambda obj, status: is_true(obj, "Accomplished") and "Accomplished",
}


class Run(NamedTuple):
    checkout: Checkout
    fleet: Fleet
    # What it began with, with the times as they were restored.
    stored: dict
    ending: dict
    redis_server: RedisServer


@contextmanager
def finished(root, folder, installed, stored, commands):
    """Upgrades a restored installation to the checkout at `root`, and yields once all its work has ended."""
    with ExitStack() as stack:
        redis_server, stored = RedisServer(folder / "redis"), snapshot.moved_to_the_present(stored)
        stack.callback(redis_server.kill)
        plane = stack.enter_context(snapshot.restored(installed, stored, redis_server.redis))
        place = (folder, plane.kubeconfig, redis_server.url)
        checkout = stack.enter_context(closing(ThisCheckout(*place) if root == ROOT else Checkout(root, *place)))
        checkout.spawn("serve")
        checkout.cli("install")
        checkout.http.awaited()
        work = stack.enter_context(closing(_Finishing(checkout, plane, redis_server.redis, stored)))
        work.run(commands)
        yield Run(checkout, Fleet(plane), stored, work.ending(), redis_server)


class _Finishing:
    def __init__(self, checkout, plane, redis, stored):
        self._checkout, self._api, self._fleet, self._redis = checkout, plane.api, Fleet(plane), redis
        self._stored = {uid_of(each) for each in stored["objects"]}
        self._histories = {name: History(plane.api, kind) for name, kind in KINDS.items()}

    def run(self, commands):
        """Returns once these commands and all else have ended."""
        self._checkout.spawn("watcher")
        self._checkout.spawn_celery_worker()
        for rollout in self._api.items(KINDS["NodeRollout"]):
            if rollout["spec"].get("paused"):
                self._checkout.cli("rollout", "resume", name_of(rollout))
        # Otherwise the work could end before the checkout has had a chance to repeat any of it.
        eventually(self._is_caught_up)

        if UNDECIDED in commands:
            self._checkout.cli("approve", UNDECIDED, GATE)

        def is_done():
            self._lift_holds()
            return not self._unfinished(commands) and self._is_caught_up()

        try:
            eventually(is_done, timeout=120, interval=0.5)
        except AssertionError:
            raise AssertionError(f"unfinished: {self._unfinished(commands)}") from None
        present = {
            uid_of(each) for kind in KINDS.values() for each in self._api.items(kind) if _is_work(kind.name, each)
        }
        eventually(lambda: present <= self._stored | {uid_of(obj) for _, obj in self.revisions()})

    def close(self):
        for history in self._histories.values():
            history.watch.stop()

    def revisions(self):
        """Every state that an object has been in since the start, with its kind."""
        return [(kind, change.obj) for kind, history in self._histories.items() for change in history.changes]

    def ending(self):
        """Only what is the same on every run."""
        records = {name_of(each): uid_of(each) for each in self._api.items(KINDS["Disruption"])}
        first = {uid_of(obj): (kind, obj) for kind, obj in reversed(self.revisions())}
        made = {uid: each for uid, each in first.items() if uid not in self._stored and _is_work(*each)}
        names = {uid: f"{kind}/{self._lasting_name(kind, obj, records)}" for uid, (kind, obj) in made.items()}
        machines = [("NodeClaim", each) for each in self._api.items(KINDS["NodeClaim"]) if not is_deleting(each)]
        machines += [("Node", each) for each in self._api.items(KINDS["Node"]) if "providerID" not in each["spec"]]
        return {
            "commands": {name: f"{each['phase']} {each['reason']}" for name, each in sorted(self._commands().items())},
            "objects": self._endings(),
            "made": sorted(names.values()),
            "machines": sorted(names.get(uid_of(obj), f"{kind}/{name_of(obj)}") for kind, obj in machines),
        }

    def _lasting_name(self, kind, obj, records):
        """A `*` stands for what is random, or is the hash of a UID that was not in the stored data."""
        if stem := obj["metadata"].get("generateName"):
            return stem.partition("-")[0] + "-*"
        if kind == "NodeClaim":
            source = records[json.loads(annotations_of(obj)["orchestrator.dev/marker"])["command"]]
        elif kind == "Approval":
            return obj["spec"]["subject"]
        else:
            source = next((each["uid"] for each in obj["metadata"].get("ownerReferences", [])), None)
        if source in self._stored:
            return name_of(obj)
        return re.sub(r"(?<=-)[0-9a-f]{8,}$", lambda digest: "*" * len(digest[0]), name_of(obj))

    def _lift_holds(self):
        for node in self._api.items(KINDS["Node"]):
            if annotations_of(node).get(SIMULATED + "reboot") == "hang":
                self._annotate("Node", node, {SIMULATED + "reboot": None, SIMULATED + "boot": "again"})
                eventually(lambda node=node: boot_id_of(self._fleet.node(name_of(node))) != boot_id_of(node))
                self._fleet.set_ready(name_of(node), "True")
        for claim in self._api.items(KINDS["NodeClaim"]):
            if annotations_of(claim).get(LAUNCH) == "hold":
                self._annotate("NodeClaim", claim, {LAUNCH: None})
        for pod in self._api.items(KINDS["Pod"], "default"):
            if held := annotations_of(pod).keys() & {SIMULATED + "start-delay", SIMULATED + "stop-delay"}:
                self._annotate("Pod", pod, dict.fromkeys(held))
            elif pod["spec"]["restartPolicy"] == "Never" and SIMULATED + "exit-code" not in annotations_of(pod):
                self._annotate("Pod", pod, {SIMULATED + "exit-code": "0"})

    def _annotate(self, kind, obj, annotations):
        with suppress(NotFound):
            self._fleet.annotate(KINDS[kind], name_of(obj), annotations, obj["metadata"].get("namespace"))

    def _unfinished(self, commands):
        statuses = {name: {"message": "no command has this id"} for name in commands} | self._commands()
        pods = self._api.items(KINDS["Pod"], "default")
        return [
            *(f"{name}: {each['message']}" for name, each in statuses.items() if not each.get("finishedAt")),
            *(name for name, ending in self._endings().items() if not ending),
            *(name_of(each) for each in pods if condition(each, "PodScheduled").get("status") == "False"),
            *(name_of(each) for each in self._api.items(KINDS["Deployment"]) if not self._is_whole(each)),
            # Not by its name, which would then count as a key in use.
            *self._redis.keys("*:spread:places:*"),
        ]

    def _is_whole(self, deployment):
        phases = [each["status"]["phase"] for each in self._fleet.pods(name_of(deployment))]
        return phases == ["Running"] * deployment["spec"]["replicas"]

    def _is_caught_up(self):
        return all(
            pool["workers"] and pool["watcherSynced"] and not any(pool[each] for each in _SIGNS_OF_WORK)
            for pool in self._checkout.http.get("/v1/overview").json()["pools"]
        )

    def _commands(self):
        return {each["id"]: each for each in self._checkout.http.get("/v1/commands").json()["items"]}

    def _endings(self):
        return {
            f"{kind}/{name_of(obj)}": ending(obj, obj.get("status") or {})
            for kind, ending in _ENDINGS.items()
            for obj in self._api.items(KINDS[kind])
        }


def _is_work(kind, obj):
    """Nodes are the sandbox's doing, and what is made in our own namespace is no part of anybody's work."""
    is_elsewhere = obj["metadata"].get("namespace", "default") != "default"
    return kind != "Node" and not is_elsewhere and not snapshot.belongs_to_the_cluster(obj)


def _framework_ending(attempt):
    tries = [task["attemptStatus"]["id"] for role in attempt["taskRoleStatuses"] for task in role["taskStatuses"]]
    return f"{attempt['completionStatus']['phrase']} in attempt {attempt['id']}, with task attempts {tries}"
