"""Changing an owner's replicas exactly once. These are pure functions from the owner to a merge patch.

Each patch also notes the change in an annotation, and the API server takes both or neither.
"""

from typing import Literal

from orchestrator.api.errors import Unreadable
from orchestrator.api.model import Model
from orchestrator.controllers.disruption.providers.cluster_api.api import Owner
from orchestrator.kube.objects.meta import annotations_of, full_name_of
from orchestrator.kube.objects.shapes import Patch

SCALED = "orchestrator.dev/scaled"


class Note(Model):
    version: Literal[1] = 1
    # What we last wrote.
    replicas: int
    # The launches that we have added one replica each for.
    added: list[str] = []
    # How many of those replicas somebody else has taken back. Whose they were shows only as each launch ends.
    taken: int = 0
    # Launches and Machines for which the replicas must not change any more.
    settled: list[str] = []


def add(owner: Owner, launch: str) -> Patch | None:
    note = _note(owner)
    if launch in (*note.added, *note.settled):
        return None
    note.added.append(launch)
    return _patch(note, +1)


def has_added(owner: Owner, launch: str) -> bool:
    """Whether the replica that was added for it may still be there."""
    note = _note(owner)
    return launch in note.added and note.taken < len(note.added)


def is_any_taken(owner: Owner) -> bool:
    return _note(owner).taken > 0


def is_settled(owner: Owner, name: str) -> bool:
    return name in _note(owner).settled


def take_back(owner: Owner, launch: str, lower: bool = True) -> Patch | None:
    """It writes even if nothing was added, so that a stalled worker's `add` can no longer land."""
    note = _note(owner)
    if launch in note.settled:
        return None
    note.settled.append(launch)
    if launch not in note.added:
        return _patch(note, 0)
    note.added.remove(launch)
    return _settle(note, lower and has_added(owner, launch))


def lower_for(owner: Owner, machine: str, lower: bool = True) -> Patch | None:
    """For a Machine that nothing replaces."""
    note = _note(owner)
    if machine in note.settled:
        return None
    note.settled.append(machine)
    return _settle(note, lower)


def forget(owner: Owner, name: str) -> Patch | None:
    note = _note(owner)
    if name not in (*note.added, *note.settled):
        return None
    if name in note.added:
        note.added.remove(name)
        return _settle(note, lower=False)
    note.settled.remove(name)
    return _patch(note, 0)


def _settle(note: Note, lower: bool) -> Patch:
    """What ends without lowering the replicas accounts for one that was taken, so that the others still lower them."""
    if lower:
        return _patch(note, -1)
    note.taken = max(0, note.taken - 1)
    return _patch(note, 0)


def _note(owner: Owner) -> Note:
    """Whoever has lowered the replicas since we wrote them has taken that many of ours back already."""
    replicas = owner["spec"]["replicas"]
    if (text := annotations_of(owner).get(SCALED)) is None:
        return Note(replicas=replicas)
    if (note := Note.parse_or_none(text)) is None:
        raise Unreadable(f"{SCALED} of {full_name_of(owner)} is damaged, or from a newer release")
    taken = min(len(note.added), note.taken + max(0, note.replicas - replicas))
    return Note(replicas=replicas, added=note.added, taken=taken, settled=note.settled)


def _patch(note: Note, change: int) -> Patch:
    note.replicas = max(0, note.replicas + change)
    text = note.model_dump_json() if note.added or note.settled else None
    return {"metadata": {"annotations": {SCALED: text}}, **({"spec": {"replicas": note.replicas}} if change else {})}
