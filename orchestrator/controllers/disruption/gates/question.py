"""What a gate is asked, and how it can answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.api.disruption.command import MAX_NODES
from orchestrator.api.disruption.gate import GateResult
from orchestrator.controllers.disruption.gates.record import object_name
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import cached_labels
from orchestrator.kube.objects.shapes import JsonObject, Named
from orchestrator.sdk import Cluster


@dataclass(frozen=True)
class Subject:
    """The command or rollout that has to pass."""

    kind: Kind
    record: Named
    # In the work queue.
    key: str
    command: str | None
    rollout: str | None
    requested_by: str | None
    nodes: Sequence[str]
    new_nodes: Sequence[str]
    # Stores the states of its gates.
    save: Callable[[], None]
    # Nothing but the requester's own word stands behind `requested_by`.
    is_self_named: bool = False


@dataclass(frozen=True)
class Question:
    cluster: Cluster
    subject: Subject
    entry: GateResult

    @property
    def key(self) -> str:
        """The same however often it is asked."""
        return object_name(self.subject.record, self.entry)

    def facts(self) -> JsonObject:
        """Long lists are left out, since they would fit in neither a header nor a variable."""
        subject, entry = self.subject, self.entry
        node = entry.node or (subject.nodes[0] if subject.command and len(subject.nodes) == 1 else None)
        found = self.cluster.get(NODES, node) if node else None
        facts = {
            "name": entry.name,
            "at": entry.at,
            "command": subject.command,
            "rollout": subject.rollout,
            "requestedBy": subject.requested_by,
            "node": node,
            "nodeLabels": cached_labels(found) if found else None,
            "nodes": list(subject.nodes) if len(subject.nodes) <= MAX_NODES else None,
            "newNodes": list(subject.new_nodes) if len(subject.new_nodes) <= MAX_NODES else None,
        }
        return {name: value for name, value in facts.items() if value is not None}


class Verdict(Enum):
    PASS = auto()
    # Not now. It is asked again.
    NO = auto()
    # It could not be asked, which proves nothing.
    ERROR = auto()
    FAIL = auto()


class Answer(NamedTuple):
    verdict: Verdict
    message: str
