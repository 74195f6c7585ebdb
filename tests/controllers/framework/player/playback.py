"""Playing one scenario: watching the cluster, ending pods as scripted, and collecting the facts."""

import json
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from kubernetes.client.exceptions import ApiException
from kubernetes.watch.watch import iter_resp_lines

from tests.controllers.framework.player.cluster import GROUP, PLURAL, VERSION, Cluster, call
from tests.controllers.framework.player.facts import (
    Json,
    container_facts,
    differences,
    matches,
    metadata_facts,
    status_facts,
    task_statuses,
)
from tests.controllers.framework.player.invariants import STARTING, ScenarioError, check_invariants
from tests.controllers.framework.player.kubelet import HOST_IP, POD_IP, PodRun, final_status
from tests.controllers.framework.player.scenario import Scenario

TICK_SEC = 0.1
WATCH_SEC = 10


class Play:
    """One run of one scenario in one namespace."""

    def __init__(self, cluster: Cluster, node: str, namespace: str, scenario: Scenario) -> None:
        self.core, self.custom = cluster.core, cluster.custom
        self.node, self.namespace, self.scenario = node, namespace, scenario
        self.name: str = scenario.data["framework"]["metadata"]["name"]
        self.collection = (GROUP, VERSION, namespace, PLURAL)
        self.events: queue.Queue[Json | Exception] = queue.Queue()
        self.finished = threading.Event()
        self.framework: Json = {}
        self.runs: dict[str, PodRun] = {}
        self.patches: list[Json] = list(scenario.data.get("patches", []))
        self.held_since: float | None = None
        self.inspected: Json = {}

    def run(self, timeout_sec: float) -> Json:
        """Play to the end condition and return the facts observed there."""
        deadline = time.monotonic() + timeout_sec
        try:
            self.watch(self.core.list_namespaced_pod, self.namespace)
            self.watch(self.custom.list_namespaced_custom_object, *self.collection)
            manifest = self.scenario.data["framework"]
            call(self.custom.create_namespaced_custom_object, *self.collection, manifest)
            while not self.advance():
                if time.monotonic() > deadline:
                    unmet = "; ".join(differences(self.awaited(), self.facts()))
                    raise ScenarioError(f"timed out after {timeout_sec:g} s: {unmet}")
            return self.final_facts()
        finally:
            self.finished.set()

    def watch(self, lister: Callable[..., Any], *args: str) -> None:
        def pump(version: str) -> None:
            try:
                while not self.finished.is_set():
                    response = lister(
                        *args,
                        watch=True,
                        resource_version=version,
                        allow_watch_bookmarks=True,
                        timeout_seconds=WATCH_SEC,
                        _preload_content=False,
                    )
                    for line in filter(None, iter_resp_lines(response)):
                        event = json.loads(line)
                        if event.get("type", "ERROR") == "ERROR":
                            raise ScenarioError(f"watch failed: {line}")
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            self.events.put(event)
                    response.release_conn()
            except Exception as error:  # re-raised by the scenario's own thread
                self.events.put(error)

        start = call(lister, *args)["metadata"]["resourceVersion"]
        threading.Thread(target=pump, args=(start,), daemon=True).start()

    def advance(self) -> bool:
        """Take in what happened, act on what is due, and say whether the end is reached."""
        try:
            event = self.events.get(timeout=TICK_SEC)
            while True:
                self.observe(event)
                event = self.events.get_nowait()
        except queue.Empty:
            pass
        facts = self.facts()
        for run in self.runs.values():
            self.end_pod_if_due(run, facts)
        if not matches(self.awaited(), facts):
            self.held_since = None
            return False
        self.held_since = self.held_since or time.monotonic()
        held = time.monotonic() - self.held_since
        if not self.patches:
            return bool(held >= self.scenario.data.get("holdSec", 1))
        if held >= self.patches[0].get("holdSec", 0):
            self.apply(self.patches.pop(0))
            self.held_since = None
        return False

    def awaited(self) -> Json:
        """The condition of the next patch, or else the end condition."""
        until = self.scenario.data.get("until", {"state": "Completed"})
        pattern: Json = self.patches[0]["when"] if self.patches else until
        return pattern

    def observe(self, event: Json | Exception) -> None:
        if isinstance(event, Exception):
            raise event
        obj, deleted = event["object"], event["type"] == "DELETED"
        if obj["kind"] != "Pod":
            if deleted:
                raise ScenarioError("the framework was deleted")
            check_invariants(self.framework, obj)
            self.framework = obj
            return
        run = self.runs.get(obj["metadata"]["uid"]) or self.admit(obj)
        run.pod, run.gone = obj, deleted
        terminating = obj["metadata"].get("deletionGracePeriodSeconds")
        if terminating and not deleted and not run.ending.get("ignoreDeletion"):
            if not run.ended:
                run.ended = True
                self.set_status(run, final_status(obj, {"exitCode": 143}))
            self.delete_pod(run, gracePeriodSeconds=0)

    def admit(self, pod: Json) -> PodRun:
        task = pod["metadata"]["name"].removeprefix(f"{self.name}-")
        number = sum(run.task == task for run in self.runs.values())
        run = PodRun(task, pod, self.scenario.ending(task, number))
        self.runs[run.uid] = run
        self.check_attempt_persisted(run)
        if run.ending["action"] != "pending":
            binding = {
                "metadata": {"name": run.name, "uid": run.uid},
                "target": {"kind": "Node", "name": self.node},
            }
            bind = self.core.create_namespaced_pod_binding
            call(bind, run.name, self.namespace, binding, tolerate=[404, 409])
            self.set_status(run, {"phase": "Running", "podIP": POD_IP, "hostIP": HOST_IP})
        return run

    def check_attempt_persisted(self, run: PodRun) -> None:
        """The stored status must name an attempt before that attempt's pod exists."""
        stored = status_facts(self.read_framework())
        framework_id, task_id = map(int, run.attempt.split("/"))
        known = (
            stored.get("attemptId", -1),
            stored.get("tasks", {}).get(run.task, {}).get("attemptId", -1),
        )
        if known < (framework_id, task_id):
            raise ScenarioError(f"pod {run.name} exists before attempt {run.attempt} is stored")

    def end_pod_if_due(self, run: PodRun, facts: Json) -> None:
        if run.ended or run.gone or run.ending["action"] in ("hang", "pending"):
            return
        if run.ready_since is None:
            tasks = task_statuses(self.framework)
            recorded = tasks.get(run.task, {}).get("attemptStatus", {}).get("podUID") == run.uid
            starting = any(task["state"] in STARTING for task in tasks.values())
            if not recorded or starting or not matches(run.ending.get("when", {}), facts):
                return
            run.ready_since = time.monotonic()
        if time.monotonic() - run.ready_since < run.ending.get("afterSec", 0):
            return
        if run.task == self.scenario.data.get("inspect"):
            self.inspected = self.inspect(run)
        if run.ending["action"] == "delete":
            run.ending = {**run.ending, "action": "hang"}
            self.delete_pod(run)
        else:
            run.ended = True
            self.set_status(run, final_status(run.pod, run.ending))

    def set_status(self, run: PodRun, status: Json) -> None:
        # The uid keeps the write off a later pod of the same name.
        body = {"metadata": {"uid": run.uid}, "status": status}
        try:
            call(self.core.patch_namespaced_pod_status, run.name, self.namespace, body)
        except ApiException:
            current = call(self.core.read_namespaced_pod, run.name, self.namespace, tolerate=[404])
            if current and current["metadata"]["uid"] == run.uid:
                raise

    def delete_pod(self, run: PodRun, **options: int) -> None:
        body = {"preconditions": {"uid": run.uid}, **options}
        delete = self.core.delete_namespaced_pod
        call(delete, run.name, self.namespace, body=body, tolerate=[404, 409])

    def apply(self, step: Json) -> None:
        if "patch" in step:
            call(
                self.custom.patch_namespaced_custom_object,
                *self.collection,
                self.name,
                step["patch"],
                _content_type="application/json-patch+json",
            )
        if step.get("deleteConfigMap"):
            call(self.core.delete_namespaced_config_map, f"{self.name}-attempt", self.namespace)
        for run in self.runs.values():
            if run.task == step.get("releasePod") and not run.gone:
                self.delete_pod(run, gracePeriodSeconds=0)

    def read_framework(self) -> Json:
        return call(self.custom.get_namespaced_custom_object, *self.collection, self.name)

    def read_config_map(self) -> Json:
        read = self.core.read_namespaced_config_map
        return call(read, f"{self.name}-attempt", self.namespace, tolerate=[404])

    def facts(self) -> Json:
        created: dict[str, list[str]] = {}
        for run in self.runs.values():
            created.setdefault(run.task, []).append(run.attempt)
        return {
            **status_facts(self.framework),
            "podCount": len(self.runs),
            "podsCreated": dict(sorted(created.items())),
            "podsLeft": sorted(run.task for run in self.runs.values() if not run.gone),
        }

    def final_facts(self) -> Json:
        facts = {**self.facts(), "configMapLeft": bool(self.read_config_map())}
        for key, task in task_statuses(self.framework).items():
            completion = task["attemptStatus"].get("completionStatus") or {}
            facts["tasks"][key]["podCompletion"] = completion.get("pod")
        return {**facts, "inspected": self.inspected} if self.inspected else facts

    def inspect(self, run: PodRun) -> Json:
        """Describe a running pod and its ConfigMap, with generated values masked."""
        config_map, spec = self.read_config_map(), run.pod["spec"]
        attempt = self.framework["status"]["attemptStatus"]
        task = task_statuses(self.framework)[run.task]
        role = next(r for r in attempt["taskRoleStatuses"] if task in r["taskStatuses"])
        pod_keys = ("instanceUID", "podName", "podUID", "podNodeName", "podIP", "podHostIP")
        text = json.dumps(
            {
                "pod": metadata_facts(run.pod),
                "containers": {
                    c["name"]: container_facts(c) for c in spec.get("initContainers", []) + spec["containers"]
                },
                "configMap": {
                    **metadata_facts(config_map),
                    "finalizers": config_map["metadata"].get("finalizers"),
                },
                "frameworkAttempt": {key: attempt.get(key) for key in ("instanceUID", "configMapName", "configMapUID")},
                "taskAttempt": {key: task["attemptStatus"].get(key) for key in pod_keys},
            }
        )
        masks = {
            "<namespace>": self.namespace,
            "<node>": self.node,
            "<framework-uid>": self.framework["metadata"]["uid"],
            "<configmap-uid>": config_map["metadata"]["uid"],
            "<role-uid>": role["instanceUID"],
            "<task-uid>": task["instanceUID"],
            "<pod-uid>": run.uid,
        }
        for mask, value in masks.items():
            text = text.replace(value, mask)
        masked: Json = json.loads(text)
        return masked
