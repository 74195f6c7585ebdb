"""A JobFlow as a graph of its steps."""

from collections.abc import Sequence

from orchestrator.api.jobflow.status import COMPLETED, FAILURES, Entry, FlowPhase
from orchestrator.api.sketch import Part, Sketch, Tone
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.kube.objects.shapes import Unstructured

_TONES: dict[FlowPhase | None, Tone] = {None: "idle", FlowPhase.SUCCEED: "good", FlowPhase.FAILED: "bad"}


def state_of(entry: Entry | None, flow: Flow) -> str:
    if entry is None:
        return "not run" if flow.status.is_final else "waiting"
    return entry.state or "created"


def tone_of(entry: Entry | None) -> Tone:
    if entry is None:
        return "idle"
    if entry.state == COMPLETED:
        return "good"
    return "bad" if entry.state in FAILURES else "busy"


def draw(obj: Unstructured, _: Sequence[object]) -> Sketch:
    flow = Flow.parse(obj)
    steps, phase, graph = flow.spec.in_order(), flow.status.state.phase, []
    positions = {step.name: position for position, step in enumerate(steps)}
    for step in steps:
        entry = flow.entries.get(flow.job_of(step.name))
        graph.append(
            Part(step.name, state_of(entry, flow), tone_of(entry), tuple(positions[each] for each in step.targets))
        )
    return Sketch(phase or "not begun", _TONES.get(phase, "busy"), flow.fault or "", graph=graph)
