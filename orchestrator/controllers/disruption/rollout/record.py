"""The NodeRollout object, and the taint by which its queued nodes point to it."""

from datetime import datetime

from orchestrator.api.disruption.rollout import MAX_ROLLOUT_NODES, RolloutSpec, RolloutStatus, StopCause
from orchestrator.api.durations import format_duration
from orchestrator.controllers.disruption.providers import registry
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import created_at, is_deleting, labels_of, name_of
from orchestrator.kube.objects.nodes import has_taint, taints_of
from orchestrator.kube.objects.shapes import HasNodeSpec, JsonObject, Node, Patch, Unstructured
from orchestrator.runtime.install import crds

NODE_ROLLOUT: Kind[Unstructured] = Kind("orchestrator.dev/v1alpha1", "NodeRollout", "noderollouts")
# Steers moved pods away from nodes whose turn is still to come, so that each pod moves once.
QUEUED_TAINT = "orchestrator.dev/queued"
BY_ROLLOUT = "rollout"
# Rollouts share the work queue with commands, whose ids have no slash.
KEY_PREFIX = "rollout/"


def definition() -> JsonObject:
    columns = {
        "Action": ".spec.action",
        "Phase": ".status.phase",
        "Done": ".status.progress",
        "Message": ".status.message",
    }
    spec = crds.schema_of(RolloutSpec)
    spec["properties"]["action"]["default"] = "replace"  # so that its column is never blank
    return crds.cluster_scoped(NODE_ROLLOUT, spec, crds.schema_of(RolloutStatus), columns)


def key_of(name: str) -> str:
    return KEY_PREFIX + name


def is_cancelled(record: Unstructured) -> bool:
    return is_deleting(record) or record["spec"].get("cancelled") is True


def is_called_off(record: Unstructured) -> bool:
    """Whether its commands must not commit any more."""
    cause = StopCause.stored_in(record.get("status", {}))
    return is_cancelled(record) or cause in (StopCause.CANCELLED, StopCause.NODE_FAILED)


def label_selector(spec: RolloutSpec) -> str:
    return ",".join(filter(None, [spec.selector, spec.node_pool and f"{registry.NODE_POOL_LABEL}={spec.node_pool}"]))


def choose(spec: RolloutSpec, labelled: list[Node], now: datetime) -> list[Node]:
    """Of the Nodes that the label selector matches, those to work on: by group, oldest first."""
    old_enough = [node for node in labelled if not spec.older_than or created_at(node) <= now - spec.older_than]
    return sorted(
        (node for node in old_enough if not is_deleting(node)),
        key=lambda node: (labels_of(node).get(spec.group_by or "", ""), created_at(node), name_of(node)),
    )


def unfit(spec: RolloutSpec, chosen: list[Node]) -> str | None:
    """Why a rollout of these nodes must not begin."""
    if not chosen:
        terms = [label_selector(spec), f"older than {format_duration(spec.older_than)}" if spec.older_than else ""]
        return f"no node matches {', '.join(filter(None, terms))}"
    if len(chosen) > MAX_ROLLOUT_NODES:
        return f"{len(chosen)} nodes match, and a rollout takes at most {MAX_ROLLOUT_NODES}"
    if spec.group_by and not any(spec.group_by in labels_of(node) for node in chosen):
        return f"none of the nodes has the label {spec.group_by} to group by"
    unpooled = (node for node in chosen if not registry.pool_in(labels_of(node)))
    plain = (
        [] if spec.command.provider else [node for node in unpooled if registry.suggested_by(node) == [registry.NONE]]
    )
    if plain and spec.action == "replace" and not (spec.command.wait_for_new_nodes or spec.command.to_node_pool):
        advice = "use --provider, --to-nodepool, --action drain or --wait-for-new-nodes"
        return f"{name_of(plain[0])} has no NodePool to replace it from, and no other provider; {advice}"
    return None


def queued_by(node: HasNodeSpec) -> list[str]:
    return [taint["value"] for taint in taints_of(node) if taint["key"] == QUEUED_TAINT and taint.get("value")]


def enqueue(node: HasNodeSpec, rollout: str) -> Patch | None:
    """Another rollout's taint does the same job, and stays."""
    if has_taint(node, QUEUED_TAINT):
        return None
    taint = {"key": QUEUED_TAINT, "value": rollout, "effect": "PreferNoSchedule"}
    return {"spec": {"taints": [*taints_of(node), taint]}}


def dequeue(node: HasNodeSpec, rollout: str) -> Patch | None:
    others = [taint for taint in taints_of(node) if (taint["key"], taint.get("value")) != (QUEUED_TAINT, rollout)]
    return None if others == taints_of(node) else {"spec": {"taints": others}}
