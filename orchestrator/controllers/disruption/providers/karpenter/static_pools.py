"""Making room for a replacement in a NodePool with `spec.replicas`, which deletes any NodeClaim past that count.

While a command runs, the pool has more replicas, so that ours is not surplus, and a node limit at its old count, so
that Karpenter does not fill the difference itself.
"""

from typing import Literal

from orchestrator.api.model import Model
from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_POOL, NodePool
from orchestrator.kube.objects.indexes import each_to
from orchestrator.kube.objects.meta import cached_annotations, condition
from orchestrator.kube.objects.shapes import Labelled, LabelledMeta, Patch, Quantities
from orchestrator.kube.objects.trimming import Cached, trimmed_metadata
from orchestrator.sdk import Cluster, Watch

RAISED = "orchestrator.dev/raised"
# By the name of their field manager.
_GITOPS_TOOLS = {
    "argocd-controller": "Argo CD",
    "argocd-application-controller": "Argo CD",
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
}


class Raised(Model):
    version: Literal[1] = 1
    # How many replicas each command has added.
    commands: dict[str, int]
    # What we wrote. Anything else there is someone's later decision, and stands.
    replicas: int
    limit: str
    # The limit on nodes that ours displaced.
    displaced: str | None = None


def is_static(pool: NodePool) -> bool:
    return "replicas" in pool["spec"]


def tool_that_sets_size(pool: NodePool) -> str | None:
    """A GitOps tool that manages a field which we raise or lower, and so would put it back."""
    for entry in pool["metadata"].get("managedFields", []):
        tool, spec = _GITOPS_TOOLS.get(entry.get("manager", "")), entry.get("fieldsV1", {}).get("f:spec", {})
        if tool and ("f:replicas" in spec or "f:nodes" in spec.get("f:limits", {})):
            return tool
    return None


def raised_by(pool: Labelled) -> list[str]:
    note = _note(pool)
    return list(note.commands) if note else []


def has_noticed(pool: NodePool) -> bool:
    """Whether Karpenter has seen the pool's latest spec."""
    generation = pool["metadata"]["generation"]
    return bool(condition(pool, "Ready").get("observedGeneration", generation) >= generation)


def configured_limits(pool: NodePool) -> Quantities:
    """Those that its owner gave it."""
    limits = {**pool["spec"].get("limits", {}), "nodes": _owners_limit(pool)}
    return {name: each for name, each in limits.items() if each is not None}


def raise_replicas(pool: NodePool, command: str, count: int) -> Patch | None:
    commands = _still_ours(pool)
    return None if command in commands else _patch(pool, {**commands, command: count}, pool["spec"]["replicas"] + count)


def lower_replicas(pool: NodePool, command: str, kept: int = 0) -> Patch | None:
    """`kept` of the command's replicas stay, for replacements that now run beside their candidates."""
    if command not in raised_by(pool):
        return None
    commands = _still_ours(pool)
    lowered = max(0, commands.pop(command, 0) - kept)
    return _patch(pool, commands, pool["spec"]["replicas"] - lowered)


def _note(pool: Labelled) -> Raised | None:
    return Raised.parse_or_none(cached_annotations(pool).get(RAISED))


def _still_ours(pool: NodePool) -> dict[str, int]:
    """Once someone else has set the replicas, none of them is ours to take back."""
    note = _note(pool)
    return dict(note.commands) if note and note.replicas == pool["spec"].get("replicas") else {}


def _owners_limit(pool: NodePool) -> str | None:
    limit, note = pool["spec"].get("limits", {}).get("nodes"), _note(pool)
    if note and str(limit) == note.limit:
        return note.displaced
    return None if limit is None else str(limit)


def _patch(pool: NodePool, commands: dict[str, int], replicas: int) -> Patch:
    displaced = _owners_limit(pool)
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


def restore(cluster: Cluster, name: str, command: str, kept: int = 0) -> None:
    if pool := cluster.live(NODE_POOL, name):
        cluster.edit(NODE_POOL, pool, lambda current: lower_replicas(current, command, kept))


class CachedPool(Labelled):
    # Its change wakes the commands that wait for Karpenter to see what they have raised.
    observedGeneration: int | None


def _trim(pool: NodePool) -> CachedPool:
    noticed = condition(pool, "Ready").get("observedGeneration")
    return {"metadata": trimmed_metadata(pool, LabelledMeta, (), [RAISED]), "observedGeneration": noticed}


POOLS = Cached(NODE_POOL, _trim)
WATCH = Watch(POOLS, each_to(raised_by), {BY_COMMAND: raised_by})
