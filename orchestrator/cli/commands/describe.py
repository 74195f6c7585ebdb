"""`orchestrator describe`: a live view of one object, read from the cluster."""

from typing import Annotated

import typer
from typer import Option

from orchestrator.cli.flags.common import Context, Follow, Namespace, ObjectName

app = typer.Typer(help="Show an object's progress.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def framework(
    name: ObjectName,
    namespace: Namespace = None,
    every_task: Annotated[bool, Option("--all", help="List every task, and not just the 30 most notable.")] = False,
    watch: Follow = None,
    context: Context = None,
) -> None:
    """A Framework's roles, tasks and recent failures."""
    from orchestrator.cli.views.framework import describe
    from orchestrator.cli.views.screen import Target
    from orchestrator.kube.objects.frameworks import FRAMEWORK

    Target(FRAMEWORK, name, namespace, context).show(lambda _, obj: describe(obj, every_task), watch)


@app.command()
def jobflow(name: ObjectName, namespace: Namespace = None, watch: Follow = None, context: Context = None) -> None:
    """A JobFlow's graph, with the state of each step."""
    from orchestrator.cli.views.jobflow import describe
    from orchestrator.cli.views.screen import Target
    from orchestrator.controllers.jobflow.kinds import JOB_FLOW

    Target(JOB_FLOW, name, namespace, context).show(lambda _, obj: describe(obj), watch)


@app.command()
def workflow(name: ObjectName, namespace: Namespace = None, watch: Follow = None, context: Context = None) -> None:
    """A Workflow's tree, with the state of each node."""
    from orchestrator.cli.views.screen import Target
    from orchestrator.cli.views.workflow import describe
    from orchestrator.controllers.workflow.kinds import WORKFLOW

    Target(WORKFLOW, name, namespace, context).show(describe, watch)


@app.command()
def spread(name: ObjectName, namespace: Namespace = None, watch: Follow = None, context: Context = None) -> None:
    """A WorkloadSpread's subsets, and how full each is. It never ends, so it keeps updating only with --watch."""
    from orchestrator.cli.views.screen import Target
    from orchestrator.cli.views.spread import describe
    from orchestrator.kube.objects.spreads import SPREAD

    Target(SPREAD, name, namespace, context).show(describe, bool(watch))
