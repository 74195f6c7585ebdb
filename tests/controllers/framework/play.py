"""Play Framework scenarios against whichever controller serves a test cluster.

    KUBECONFIG=... play.py [--record] SCENARIO_OR_DIRECTORY...

Only the Kubernetes API is used. Each scenario gets its own namespace, and this
program stands in for the kubelet. The file format is described in
cases/README.md.

Exit status: 0 all passed, 1 some failed, 2 the run could not start.
"""

from __future__ import annotations

import argparse
import json
import os
import queue
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from kubernetes import client, config
from kubernetes.client.exceptions import ApiException
from kubernetes.watch.watch import iter_resp_lines

Json = dict[str, Any]

GROUP, VERSION, PLURAL = "frameworkcontroller.microsoft.com", "v1", "frameworks"
POD_IP, HOST_IP = "192.0.2.10", "192.0.2.1"
ACTIONS = ("exit", "hang", "delete", "pending")
STARTING = ("AttemptCreationPending", "AttemptCreationRequested", "AttemptPreparing")
LIFECYCLE = (
    *STARTING,
    "AttemptRunning",
    "AttemptDeletionPending",
    "AttemptDeletionRequested",
    "AttemptDeleting",
    "AttemptCompleted",
    "Completed",
)
TICK_SEC = 0.1
WATCH_SEC = 10
REQUEST_TIMEOUT_SEC = 60


class ScenarioError(Exception):
    """The controller did not take the scenario to its end, or broke an invariant."""


# Comparing facts


def differences(expected: Any, actual: Any, path: str = "") -> Iterator[str]:
    """Say where `actual` departs from `expected`. Only objects may have extra keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            yield from differences(value, actual.get(key), f"{path}.{key}" if path else key)
    elif json.dumps(expected, sort_keys=True) != json.dumps(actual, sort_keys=True):
        yield f"{path}: expected {json.dumps(expected)}, got {json.dumps(actual)}"


def matches(pattern: Json, facts: Json) -> bool:
    return next(differences(pattern, facts), None) is None


def common_facts(first: Json, second: Json) -> Json:
    """Keep what two runs agree on."""
    kept: Json = {}
    for key, value in first.items():
        if key not in second:
            continue
        if isinstance(value, dict) and isinstance(second[key], dict):
            kept[key] = common_facts(value, second[key])
        elif value == second[key]:
            kept[key] = value
    return kept


# Reading a Framework


def task_statuses(framework: Json) -> dict[str, Json]:
    attempt = (framework.get("status") or {}).get("attemptStatus") or {}
    return {
        f"{role['name']}-{task['index']}": task
        for role in attempt.get("taskRoleStatuses") or []
        for task in role.get("taskStatuses") or []
    }


def lifecycle_facts(status: Json) -> Json:
    """The facts that a framework status and a task status have in common."""
    attempt, retry = status["attemptStatus"], status["retryPolicyStatus"]
    completion, delay = attempt.get("completionStatus"), retry.get("retryDelaySec")
    return {
        "state": status["state"],
        "attemptId": attempt["id"],
        "totalRetriedCount": retry["totalRetriedCount"],
        "accountableRetriedCount": retry["accountableRetriedCount"],
        "retryDelayed": bool(delay),
        "hasRunTime": bool(status.get("runTime")),
        "hasCompletionTime": bool(status.get("completionTime")),
        "completion": completion
        and {
            "code": completion["code"],
            "phrase": completion["phrase"],
            "type": completion["type"]["name"],
            "attributes": sorted(completion["type"].get("attributes") or []),
        },
    }


def status_facts(framework: Json) -> Json:
    status = framework.get("status")
    if not status:
        return {"state": None}
    trigger = (status["attemptStatus"].get("completionStatus") or {}).get("trigger")
    tasks = task_statuses(framework)
    return {
        **lifecycle_facts(status),
        "trigger": trigger and f"{trigger['taskRoleName']}-{trigger['taskIndex']}",
        "taskNames": sorted(tasks),
        "tasks": {
            key: {**lifecycle_facts(task), "deletionPending": bool(task.get("deletionPending"))}
            for key, task in tasks.items()
        },
    }


def check_progress(what: str, old: Json, new: Json) -> None:
    """A status only moves forward, and an attempt's outcome never changes."""
    before, after = lifecycle_facts(old), lifecycle_facts(new)
    if after["attemptId"] < before["attemptId"]:
        raise ScenarioError(f"{what}: the attempt id went backwards")
    if after["attemptId"] > before["attemptId"]:
        return
    if LIFECYCLE.index(after["state"]) < LIFECYCLE.index(before["state"]):
        raise ScenarioError(f"{what}: went back from {before['state']} to {after['state']}")
    if before["completion"] and before["completion"] != after["completion"]:
        raise ScenarioError(f"{what}: the completion status of an attempt changed")


def check_invariants(old: Json, new: Json) -> None:
    if not old.get("status"):
        return
    if not new.get("status"):
        raise ScenarioError("framework: the status disappeared")
    check_progress("framework", old["status"], new["status"])
    earlier = task_statuses(old)
    for key, task in task_statuses(new).items():
        if key in earlier and earlier[key]["instanceUID"] == task["instanceUID"]:
            check_progress(f"task {key}", earlier[key], task)


def metadata_facts(obj: Json) -> Json:
    meta = obj["metadata"]
    owner_keys = ("apiVersion", "kind", "name", "uid", "controller", "blockOwnerDeletion")
    return {
        "name": meta["name"],
        "labels": meta.get("labels") or {},
        "annotations": meta.get("annotations") or {},
        "owners": [{k: o.get(k) for k in owner_keys} for o in meta.get("ownerReferences") or []],
    }


def container_facts(container: Json) -> Json:
    env = container.get("env") or []
    return {
        "args": container.get("args"),
        "terminationMessagePolicy": container.get("terminationMessagePolicy"),
        "env": {
            e["name"]: e.get("value")
            if "valueFrom" not in e
            else {"fieldPath": e["valueFrom"].get("fieldRef", {}).get("fieldPath")}
            for e in env
        },
        "lastEnv": env[-1]["name"] if env else None,
    }


# Scenario files


@dataclass(frozen=True)
class Scenario:
    path: Path
    data: Json

    @classmethod
    def load(cls, path: Path, *, need_expect: bool) -> Scenario:
        data = json.loads(path.read_text(encoding="utf-8"))
        for key in ("description", "framework", *(["expect"] if need_expect else [])):
            if not isinstance(data, dict) or not data.get(key):
                raise ValueError(f"{path}: '{key}' is missing or empty")
        scenario = cls(path, data)
        for task, script in data.get("pods", {}).items():
            for number in range(len(script)):
                if scenario.ending(task, number)["action"] not in ACTIONS:
                    raise ValueError(f"{path}: unknown action for {task}")
        return scenario

    def ending(self, task: str, number: int) -> Json:
        """How the task's pod of that ordinal ends; past the script's end, it hangs."""
        script = self.data.get("pods", {}).get(task, [])
        entry = script[number] if number < len(script) else "hang"
        return {"action": entry} if isinstance(entry, str) else {"action": "exit", **entry}


# The cluster


def call(method: Callable[..., Any], *args: Any, tolerate: Sequence[int] = (), **kw: Any) -> Json:
    """Call a client method and return plain JSON; {} for a tolerated error status."""
    try:
        response = method(*args, _preload_content=False, _request_timeout=REQUEST_TIMEOUT_SEC, **kw)
        if response.status >= 400:
            raise ApiException(status=response.status, reason=response.data.decode())
    except ApiException as error:
        if error.status in tolerate:
            return {}
        raise
    result: Json = json.loads(response.data)
    return result


class Cluster:
    def __init__(self, kubeconfig: str, connections: int) -> None:
        settings = client.Configuration()
        config.load_kube_config(kubeconfig, client_configuration=settings)
        settings.connection_pool_maxsize = connections
        api = client.ApiClient(settings)
        self.core = client.CoreV1Api(api)
        self.custom = client.CustomObjectsApi(api)

    @contextmanager
    def node(self) -> Iterator[str]:
        """A cordoned node to bind pods to: unbound pods get no deletion grace period."""
        name = f"framework-cases-{uuid.uuid4().hex[:8]}"
        call(self.core.create_node, {"metadata": {"name": name}, "spec": {"unschedulable": True}})
        try:
            yield name
        finally:
            call(self.core.delete_node, name, tolerate=[404])

    @contextmanager
    def namespace(self) -> Iterator[str]:
        name = f"case-{uuid.uuid4().hex[:10]}"
        call(self.core.create_namespace, {"metadata": {"name": name}})
        try:
            yield name
        finally:
            call(self.core.delete_namespace, name, tolerate=[404])
            call(self.core.delete_collection_namespaced_pod, name, grace_period_seconds=0)


# The stand-in kubelet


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


# The command


@dataclass(frozen=True)
class Runner:
    cluster: Cluster
    node: str
    timeout_sec: float
    record: bool

    def play(self, scenario: Scenario) -> Json:
        with self.cluster.namespace() as namespace:
            return Play(self.cluster, self.node, namespace, scenario).run(self.timeout_sec)

    def judge(self, scenario: Scenario) -> tuple[bool, list[str]]:
        """Return whether the scenario passed, and the lines to print under its name."""
        try:
            facts = self.play(scenario)
            if not self.record:
                problems = list(differences(scenario.data["expect"], facts))
                return not problems, problems
            again = self.play(scenario)
        except Exception as error:  # one broken scenario must not hide the others
            return False, [f"{type(error).__name__}: {error}"]
        recorded = {**scenario.data, "expect": common_facts(facts, again)}
        scenario.path.write_text(json.dumps(recorded, indent=2) + "\n", encoding="utf-8")
        return True, [f"unstable, left out: {line}" for line in differences(facts, again)]


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Play Framework scenarios against a test cluster.")
    parser.add_argument("paths", nargs="+", type=Path, help="scenario files or directories of them")
    parser.add_argument("--kubeconfig", default=os.environ.get("KUBECONFIG"), help="default: $KUBECONFIG")
    parser.add_argument("--record", action="store_true", help="run twice, store stable facts as 'expect'")
    parser.add_argument("--jobs", type=int, default=10, help="scenarios at a time (default 10)")
    parser.add_argument("--timeout", type=float, default=120, help="seconds a run may take (default 120)")
    arguments = parser.parse_args(argv)
    if not arguments.kubeconfig:
        parser.error("set KUBECONFIG or --kubeconfig; there is no default cluster")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    try:
        scenarios = [
            Scenario.load(file, need_expect=not arguments.record)
            for path in arguments.paths
            for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])
        ]
        if not scenarios:
            raise ValueError("no scenario files found")
        cluster = Cluster(arguments.kubeconfig, connections=8 * arguments.jobs)
        call(cluster.custom.list_namespaced_custom_object, GROUP, VERSION, "default", PLURAL)
    except Exception as error:  # bad file, bad kubeconfig, no server or no CRD
        print(f"cannot start: {type(error).__name__}: {error}", file=sys.stderr)
        return 2

    failed = 0
    with cluster.node() as node, ThreadPoolExecutor(arguments.jobs) as pool:
        runner = Runner(cluster, node, arguments.timeout, arguments.record)
        verdicts = pool.map(runner.judge, scenarios)
        for scenario, (passed, lines) in zip(scenarios, verdicts, strict=True):
            failed += not passed
            headline = f"{'ok  ' if passed else 'FAIL'} {scenario.path.stem}"
            print(headline, *lines, sep="\n     ", flush=True)
    print(f"{len(scenarios) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
