"""Pure decisions about a node's children: which fills each position, and which are due to start."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from orchestrator.api.workflow import Slot
from orchestrator.controllers.workflow.conditions import oldest_first
from orchestrator.controllers.workflow.kinds import fixed_name
from orchestrator.kube.objects.meta import is_deleting, name_of, uid_of
from orchestrator.kube.objects.shapes import Unstructured


class SlotPlan(NamedTuple):
    slots: list[Slot]
    # Some child that has started no longer fits, and must go.
    is_rerun: bool = False


def initial_slots(node: Unstructured, wanted: Sequence[str], children: Collection[Unstructured]) -> SlotPlan:
    """Children that are already there were made by Chaos Mesh, and take the positions of their templates."""
    unplaced = [child for child in oldest_first(children) if not is_deleting(child)]
    slots = []
    for position, template in enumerate(wanted):
        child = next((each for each in unplaced if each["spec"].get("templateName") == template), None)
        if child:
            unplaced.remove(child)
        name = name_of(child) if child else fixed_name(template, uid_of(node), position, template)
        slots.append(Slot(template=template, name=name))
    return SlotPlan(slots)


def updated_slots(node: Unstructured, wanted: Sequence[str], slots: list[Slot], started: Collection[str]) -> SlotPlan:
    """Positions before the first edited one are kept, unless the edit reruns a node that is not Serial."""
    kept = next((n for n, (slot, name) in enumerate(zip(slots, wanted, strict=False)) if slot.template != name), None)
    kept = min(len(slots), len(wanted)) if kept is None else kept
    is_rerun = any(slot.name in started for slot in slots[kept:])
    if is_rerun and node["spec"]["type"] != "Serial":
        kept = 0
    generation = node["metadata"]["generation"]
    fresh = [
        Slot(template=template, name=fixed_name(template, uid_of(node), position, template, generation))
        for position, template in enumerate(wanted)
    ]
    return SlotPlan([*slots[:kept], *fresh[kept:]], is_rerun)


def due_slots(
    slots: Sequence[Slot], is_serial: bool, present: Collection[str], finished: Collection[str]
) -> list[Slot]:
    """Those that should be running now. With none, the node is accomplished."""
    if not is_serial:
        return [slot for slot in slots if slot.name not in finished]
    reached = max((n for n, slot in enumerate(slots) if slot.name in present or slot.name in finished), default=0)
    return [slot for slot in slots[reached:] if slot.name not in finished][:1]
