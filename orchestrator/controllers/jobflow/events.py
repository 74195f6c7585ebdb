"""Events and metrics that follow from a change of a flow's status."""

from collections.abc import Iterator, Mapping

from orchestrator.api.jobflow.status import FAILURES, RERUNNING, FlowPhase, FlowStatus
from orchestrator.api.wording import and_more
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.kube.objects.meta import namespace_of
from orchestrator.kube.objects.notices import Notice
from orchestrator.sdk import Increment, Metric

FINISHED = Metric("orchestrator_jobflow_finished", "counter", "Flows that reached Succeed or Failed.")
DROPPED = Metric("orchestrator_jobflow_dropped", "counter", "Keys dropped after too many failed passes.")


def notices(flow: Flow, after: FlowStatus, causes: Mapping[str, str]) -> Iterator[Notice]:
    if flow.status.state.phase is None and (probed := [step.name for step in flow.spec.flows if step.depends_on.probe]):
        message = f"dependsOn.probe of step {probed[0]}{and_more(len(probed))} is ignored, as Volcano ignores it"
        yield Notice("ProbeIgnored", message, warning=True)
    for entry in after.job_status_list:
        if (before := flow.entries.get(entry.name)) is not entry and entry.run > (before.run if before else 0):
            why = "as asked" if entry.state == RERUNNING else "after it failed"
            yield Notice(entry.state, f"Job {entry.name} is run again {why}: run {entry.run + 1}")
    if after.state == flow.status.state:
        return
    if after.state.phase is FlowPhase.SUCCEED:
        yield Notice("Succeeded", "every step has completed")
    elif after.state.phase is FlowPhase.FAILED and flow.fault:
        yield Notice("InvalidFlow", flow.fault, warning=True)
    elif failures := [entry for entry in after.job_status_list if entry.state in FAILURES and after.is_final]:
        first = failures[0]
        cause = f": {causes[first.name]}" if causes.get(first.name) else ""
        run = f" in run {first.run + 1}" if first.run else ""
        yield Notice("Failed", f"Job {first.name}{and_more(len(failures))} is {first.state}{run}{cause}", warning=True)


def increments(flow: Flow, after: FlowStatus) -> list[Increment]:
    if after.is_final and after.state != flow.status.state:
        return FINISHED.count(phase=str(after.state.phase), jobflow_namespace=namespace_of(flow.obj))
    return []
