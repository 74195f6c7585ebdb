"""`orchestrator retry`."""

import typer

from orchestrator.cli.flags.common import Context, Namespace, ObjectName

app = typer.Typer(help="Run something that failed again.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def jobflow(name: ObjectName, namespace: Namespace = None, context: Context = None) -> None:
    """Run a failed JobFlow again from its failed steps. Their Jobs are deleted, and completed steps are kept."""
    from orchestrator.api.errors import Refused, Unavailable
    from orchestrator.api.jobflow.spec import RERUN
    from orchestrator.api.jobflow.status import FAILURES, FlowPhase
    from orchestrator.cli.views.output import one_line
    from orchestrator.cli.views.screen import Target
    from orchestrator.controllers.jobflow.decisions.flow import Flow
    from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE
    from orchestrator.controllers.jobflow.launch import overlong_pod_name_in
    from orchestrator.kube.objects.meta import annotations_of

    target = Target(JOB_FLOW, name, namespace, context)
    flow = Flow.parse(target.read())
    if (phase := flow.status.state.phase) is not FlowPhase.FAILED:
        raise Refused(f"only a Failed flow can be retried, and {target.name} is {phase or 'not yet begun'}")
    if flow.fault:
        raise Refused(f"mend the flow first: {flow.fault}")
    if not flow.entries and (fault := overlong_pod_name_in(flow, target.api.items(JOB_TEMPLATE, target.namespace))):
        raise Refused(f"mend the flow first: {fault}")
    target.annotate(flow.obj, RERUN, "true")
    if not target.wait_until(lambda obj: RERUN not in annotations_of(obj)):
        raise Unavailable("the request is stored, but no jobflow controller has taken it up; see `orchestrator doctor`")
    failed = [
        step.name for job, step in flow.steps.items() if job in flow.entries and flow.entries[job].state in FAILURES
    ]
    typer.echo(one_line(f"{target.name} runs again" + (f" from {', '.join(failed)}" if failed else "")))
