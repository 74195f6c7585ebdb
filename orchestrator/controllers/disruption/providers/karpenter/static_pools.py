"""Making room for a replacement in a NodePool with `spec.replicas`, which deletes any NodeClaim past that count.

While a command runs, the pool has more replicas, so that ours is not surplus, and a node limit at its old count, so
that Karpenter does not fill the difference itself. These are pure functions from a pool to a merge patch.
"""

from contextlib import suppress
from typing import Literal

from pydantic import ValidationError

from orchestrator.api.model import Model
from orchestrator.kube.objects.meta import annotations_of, condition
from orchestrator.kube.objects.shapes import Object

RAISED = "orchestrator.dev/raised"


class Raised(Model):
    version: Literal[1] = 1
    # How many replicas each command has added.
    commands: dict[str, int]
    # What we wrote. Anything else there is someone's later decision, and stands.
    replicas: int
    limit: str
    # The limit on nodes that ours displaced.
    displaced: str | None = None


def is_static(pool: Object) -> bool:
    return "replicas" in pool["spec"]


def raised_by(pool: Object) -> list[str]:
    note = _note(pool)
    return list(note.commands) if note else []


def has_noticed(pool: Object) -> bool:
    """Whether Karpenter has seen the pool's latest spec."""
    generation = pool["metadata"]["generation"]
    return bool(condition(pool, "Ready").get("observedGeneration", generation) >= generation)


def as_configured(pool: Object) -> Object:
    """With the limits that its owner gave it."""
    if (note := _note(pool)) is None:
        return pool
    limits = {**pool["spec"].get("limits", {}), "nodes": _owners_limit(pool, note)}
    return {
        **pool,
        "spec": {**pool["spec"], "limits": {name: each for name, each in limits.items() if each is not None}},
    }


def raise_replicas(pool: Object, command: str, count: int) -> Object | None:
    commands = _standing(pool)
    return None if command in commands else _patch(pool, {**commands, command: count}, pool["spec"]["replicas"] + count)


def lower_replicas(pool: Object, command: str, kept: int = 0) -> Object | None:
    """`kept` of the command's replicas stay, for replacements that now run beside their candidates."""
    if command not in raised_by(pool):
        return None
    commands = _standing(pool)
    lowered = max(0, commands.pop(command, 0) - kept)
    return _patch(pool, commands, pool["spec"]["replicas"] - lowered)


def _note(pool: Object) -> Raised | None:
    with suppress(ValidationError):
        return Raised.model_validate_json(annotations_of(pool).get(RAISED, ""))
    return None


def _standing(pool: Object) -> dict[str, int]:
    """Once someone else has set the replicas, none of them is ours to take back."""
    note = _note(pool)
    return dict(note.commands) if note and note.replicas == pool["spec"].get("replicas") else {}


def _owners_limit(pool: Object, note: Raised | None) -> str | None:
    limit = pool["spec"].get("limits", {}).get("nodes")
    if note and str(limit) == note.limit:
        return note.displaced
    return None if limit is None else str(limit)


def _patch(pool: Object, commands: dict[str, int], replicas: int) -> Object:
    displaced = _owners_limit(pool, _note(pool))
    if not commands:
        others = pool["spec"].get("limits", {}).keys() - {"nodes"}
        limits = {"nodes": displaced} if displaced or others else None
        return {"metadata": {"annotations": {RAISED: None}}, "spec": {"replicas": replicas, "limits": limits}}
    note = Raised(
        commands=commands, replicas=replicas, limit=str(replicas - sum(commands.values())), displaced=displaced
    )
    return {
        "metadata": {"annotations": {RAISED: note.model_dump_json(exclude_none=True)}},
        "spec": {"replicas": replicas, "limits": {"nodes": note.limit}},
    }
