"""The facts that scenarios match against: reading them from objects, and comparing them."""

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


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
