"""A drained node that has booted since, by whoever's tool, passes its `onNewNode` gates before it is released."""

from collections.abc import Sequence

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.gate import GateResult, GateSpec, Point
from orchestrator.controllers.disruption.errors import GateFailed
from orchestrator.controllers.disruption.gates import record
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.kube.objects.meta import is_true, labels_of, name_of
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.kube.objects.shapes import Node, Unstructured


def applying(objects: Sequence[Unstructured], node: Node, left: Sequence[str]) -> dict[str, GateSpec]:
    """Those that its drain has `left`, and any that select it now. Raises GateFailed."""
    tests = [each for each in objects if each["spec"]["at"] == Point.ON_NEW_NODE]
    if missing := sorted(set(left) - set(map(name_of, tests))):
        raise GateFailed(
            f"Gate {missing[0]}, which must test {name_of(node)}, was deleted or edited; "
            "apply it again, or open the node untested with `kubectl uncordon`"
        )
    named = CommandFields.parse({"action": "reboot", "gates": list(left) or None})
    return record.applying(tests, named, [labels_of(node)])


def entries(objects: Sequence[Unstructured], node: Node) -> list[GateResult]:
    """What its release must pass. One that is not Ready may be in the middle of its reboot. Raises GateFailed."""
    drained = markers.marker_of(node, markers.DRAINED)
    if drained is None or (drained.boot_id == boot_id_of(node) and is_true(node, "Ready")):
        return []
    found = record.entries(applying(objects, node, drained.gates or []), [Point.ON_NEW_NODE])
    return [each.model_copy(update={"node": name_of(node)}) for each in found]
