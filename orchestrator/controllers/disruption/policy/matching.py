"""Which nodes meet a policy's rule, and from when. Pure decisions."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import cast

from orchestrator.api.disruption.policy import NodeCondition, PolicySpec, Rule
from orchestrator.api.scheduling import parse_selector
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import has_disrupted_taint
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.kube.objects.meta import (
    cached_annotations,
    cached_labels,
    condition,
    created_at,
    is_deleting,
    name_of,
    uid_of,
)
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import LabelSelector


@dataclass(frozen=True)
class Match:
    """A node that meets the rule, or will if nothing changes."""

    name: str
    uid: str
    due_at: datetime
    # From when it counts for the breaker, which does not wait for a condition to have lasted.
    affected_at: datetime
    # A command, a rollout or Karpenter is at work on it, or it was left drained.
    is_taken: bool
    # When a policy last rebooted it, as text that sorts.
    rebooted_at: str


@dataclass(frozen=True)
class Survey:
    selected: int
    # The longest due first. Age says nothing of whose turn it is to reboot, so those rebooted before come last.
    matches: list[Match]

    def due(self, now: datetime) -> list[Match]:
        return [each for each in self.matches if each.due_at <= now]

    def affected(self, now: datetime) -> list[Match]:
        return [each for each in self.matches if each.affected_at <= now]

    def changes_at(self, now: datetime) -> datetime | None:
        return min((at for each in self.matches for at in (each.due_at, each.affected_at) if at > now), default=None)


def survey(spec: PolicySpec, nodes: Iterable[CachedNode], drifted: Collection[str]) -> Survey:
    """`drifted` has the names of Nodes."""
    selected = [node for node in nodes if is_selected(spec, node)]
    found = filter(None, (match(spec.when, node, name_of(node) in drifted) for node in selected))
    return Survey(len(selected), sorted(found, key=lambda each: (each.rebooted_at, each.due_at, each.name)))


def is_selected(spec: PolicySpec, node: CachedNode) -> bool:
    return not is_deleting(node) and matches(_selector(spec.selector), cached_labels(node))


def match(rule: Rule | None, node: CachedNode, is_drifted: bool) -> Match | None:
    """Without a rule, every node matches."""
    if rule and not _has_lasting_traits(rule, node, is_drifted):
        return None
    affected_at = due_at = created_at(node) + ((rule and rule.older_than) or timedelta())
    if rule and rule.conditions:
        held = [at for each in rule.conditions if (at := _held_long_enough_at(each, node))]
        if not held:
            return None
        due_at = max(due_at, min(held))
    is_taken = (
        markers.commands_marking(node)
        or markers.queued_by(node)
        or markers.is_drained(node)
        or has_disrupted_taint(node)
    )
    rebooted_at = cached_annotations(node).get(markers.REBOOTED_AT, "")
    return Match(name_of(node), uid_of(node), due_at, affected_at, bool(is_taken), rebooted_at)


def _has_lasting_traits(rule: Rule, node: CachedNode, is_drifted: bool) -> bool:
    if rule.annotation and cached_annotations(node).get(rule.annotation, "false").lower() == "false":
        return False
    for field, pattern in (rule.node_info or {}).items():
        # A node that has not reported yet is not known to differ.
        value = node["status"].get("nodeInfo", {}).get(field)
        if not value or fnmatchcase(value, pattern.removeprefix("!")) == pattern.startswith("!"):
            return False
    return is_drifted or not rule.drifted


def _held_long_enough_at(wanted: NodeCondition, node: CachedNode) -> datetime | None:
    present = condition(node, wanted.type)
    if present.get("status") != wanted.status:
        return None
    if not wanted.held_for:
        return created_at(node)
    since = present.get("lastTransitionTime")
    with suppress(OverflowError):
        return datetime.fromisoformat(since) + wanted.held_for if since else None
    return None


@lru_cache(maxsize=1024)
def _selector(text: str) -> LabelSelector:
    return cast(LabelSelector, parse_selector(text).document())
