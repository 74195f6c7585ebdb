"""A JobFlow as a graph of its steps."""

from collections import Counter
from datetime import UTC, datetime

from orchestrator.api.durations import format_duration
from orchestrator.api.jobflow.spec import Step
from orchestrator.api.jobflow.status import FINAL, Entry, FlowPhase
from orchestrator.cli.views.graph import margins
from orchestrator.cli.views.output import table_lines
from orchestrator.cli.views.screen import SYMBOLS, Description
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.controllers.jobflow.outline import state_of, tone_of
from orchestrator.kube.objects.meta import full_name_of, name_of, namespace_of
from orchestrator.kube.objects.shapes import Unstructured

_TARGETS_SHOWN = 5


def describe(obj: Unstructured) -> Description:
    flow = Flow.parse(obj)
    steps, phase = flow.spec.in_order(), flow.status.state.phase
    entries = {step.name: flow.entries.get(flow.job_of(step.name)) for step in steps}
    states = {name: state_of(entry, flow) for name, entry in entries.items()}
    facts = [
        ("JobFlow:", full_name_of(obj)),
        ("Phase:", phase or "none yet; is `orchestrator up --controllers jobflow` running?"),
        ("Steps:", ", ".join(f"{count} {state}" for state, count in Counter(states.values()).items())),
        ("Invalid:", flow.fault or ""),
    ]
    if phase is FlowPhase.FAILED and flow.entries:
        facts.append(("To go on:", f"orchestrator retry jobflow {name_of(obj)} -n {namespace_of(obj)}"))
    lines = table_lines([fact for fact in facts if fact[1]])
    drawn = margins(
        {step.name: step.targets for step in steps}, {name: SYMBOLS[tone_of(entries[name])] for name in states}
    )
    rows = [
        (margin, step.name, states[step.name], *_details(step, entries[step.name]))
        for margin, step in zip(drawn, steps, strict=True)
    ]
    if rows:
        lines += ["", *table_lines([("", "STEP", "STATE", "RUN", "RESTARTS", "TIME", "AFTER"), *rows])]
    return Description(lines, flow.status.is_final and not flow.is_asked_to_rerun)


def _details(step: Step, entry: Entry | None) -> tuple[str, ...]:
    after = ", ".join(step.targets[:_TARGETS_SHOWN]) + (", ..." if len(step.targets) > _TARGETS_SHOWN else "")
    if entry is None:
        return "-", "-", "-", after
    end = entry.end_timestamp or (None if entry.state in FINAL else datetime.now(UTC).replace(microsecond=0))
    start = entry.start_timestamp
    time = format_duration(max(end, start) - start) if end and start else "-"
    return str(entry.run + 1), str(entry.restart_count), time, after
