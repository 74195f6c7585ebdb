"""Which nodes a rollout takes, and in what order. Pure decisions."""

from collections.abc import Collection
from datetime import datetime

from orchestrator.api.disruption.rollout import MAX_ROLLOUT_NODES, RolloutSpec, pinned
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks import reboots, unmanaged
from orchestrator.controllers.disruption.providers import registry
from orchestrator.kube.objects.meta import created_at, is_deleting, labels_of, name_of, uid_of
from orchestrator.kube.objects.shapes import Node


def label_selector(spec: RolloutSpec) -> str:
    return ",".join(filter(None, [spec.selector, spec.node_pool and f"{registry.POOLED.pool_label}={spec.node_pool}"]))


def is_listed(name: str, uid: str, listed: Collection[str]) -> bool:
    """If there is a list."""
    return not listed or name in listed or pinned(name, uid) in listed


def choose(spec: RolloutSpec, labelled: list[Node], now: datetime) -> list[Node]:
    """Of the Nodes that the label selector matches, those to work on: by group, oldest first."""
    listed = set(spec.nodes or ())
    old_enough = [node for node in labelled if not spec.older_than or created_at(node) <= now - spec.older_than]
    return sorted(
        (node for node in old_enough if not is_deleting(node) and is_listed(name_of(node), uid_of(node), listed)),
        key=lambda node: (labels_of(node).get(spec.group_by or "", ""), created_at(node), name_of(node)),
    )


def unrebootable(spec: RolloutSpec, chosen: list[Node]) -> dict[str, str]:
    """By name, why a node is certain to be refused when its turn comes."""
    if spec.action != "reboot" or spec.command.reboot_with == "provider":
        return {}
    return {
        name_of(node): f"cannot reboot {name_of(node)}: {why}" for node in chosen if (why := reboots.host_refusal(node))
    }


def unfit(spec: RolloutSpec, labelled: list[Node], chosen: list[Node]) -> str | None:
    """Why a rollout of these nodes must not begin."""
    present, selector = set(map(name_of, labelled)), label_selector(spec)
    unknown = [name for name in spec.nodes or [] if "@" not in name and name not in present]
    if unknown and not spec.allow_empty:
        among = f" with {selector}" if selector else ""
        return f"nodes: there is no Node {unknown[0]}{and_more(len(unknown))}{among}"
    if not chosen:
        age = f"older than {format_duration(spec.older_than)}" if spec.older_than else ""
        terms = ", ".join(filter(None, [selector, age, "the list of nodes" if spec.nodes else ""]))
        return None if spec.allow_empty else f"no node matches {terms}; with --allow-empty that is no error"
    if len(chosen) > MAX_ROLLOUT_NODES:
        return f"{len(chosen)} nodes match, and a rollout takes at most {MAX_ROLLOUT_NODES}"
    if spec.group_by and not any(spec.group_by in labels_of(node) for node in chosen):
        return f"none of the nodes has the label {spec.group_by} to group by"
    if spec.action == "replace" and not spec.command.provider:
        for node in filter(unmanaged.is_unmanaged, chosen):
            return f"{unmanaged.refusal(node)}; --action drain and --action reboot need no provider"
    return None
