"""The fleet as groups of coloured cells."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Literal

from markupsafe import Markup, escape

from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.sketch import Tone

Colouring = Literal["state", "age", "version"]
# What a cell's colour means, and the colour.
Shade = tuple[str, Tone]

# Any other grouping is the key of a label.
_FIELDS = ("zone", "pool", "provider")


def groups(
    nodes: Sequence[FleetNode], by: str, shade: Callable[[FleetNode], Shade]
) -> dict[str, list[tuple[FleetNode, str, Tone]]]:
    found = defaultdict(list)
    for node in nodes:
        found[(getattr(node, by) if by in _FIELDS else node.labels.get(by)) or ""].append((node, *shade(node)))
    return dict(sorted(found.items()))


def drawn(cells: Sequence[tuple[FleetNode, str, Tone]], selects: bool) -> Markup:
    """A template takes too long over thousands. Only a group's first cell is a stop for Tab."""
    parts = (_cell(node.name, node.uid, meaning, tone, selects, n > 0) for n, (node, meaning, tone) in enumerate(cells))
    return Markup("".join(parts))


@lru_cache(maxsize=20_000)
def _cell(name: str, uid: str, meaning: str, tone: Tone, selects: bool, is_skipped: bool) -> str:
    name, uid = escape(name), escape(uid)
    title, tab = f"{name}: {escape(meaning)}", " tabindex=-1" * is_skipped
    shared = f'data-key="{uid}" class="{tone}" title="{title}"'
    if selects:
        return f'<label {shared}><input type="checkbox" value="{name}@{uid}" aria-label="{title}"{tab}></label>'
    return f'<a {shared} href="#/fleet/{name}"{tab}></a>'


def shading(colouring: Colouring, fleet: Sequence[FleetNode], now: datetime) -> Callable[[FleetNode], Shade]:
    """`fleet` has every node, oldest first."""
    newest = {node.pool: node.versions for node in fleet}

    def by_age(node: FleetNode) -> Shade:
        days = (now - node.created_at).days
        return (
            ("under 7 days", "good")
            if days < 7
            else ("under 30 days", "warn")
            if days < 30
            else ("30 days or more", "bad")
        )

    def by_version(node: FleetNode) -> Shade:
        is_alike = node.versions == newest[node.pool]
        return ("like its pool's newest node", "good") if is_alike else ("unlike its pool's newest node", "warn")

    return {"state": _by_state, "age": by_age, "version": by_version}[colouring]


def _by_state(node: FleetNode) -> Shade:
    if not node.is_healthy:
        return "unhealthy", "bad"
    if node.command or node.rollout:
        return "held", "busy"
    if node.blockers or node.drifted:
        return "blocked or drifted", "warn"
    return "in order", "good"
