"""`orchestrator describe`: a live picture of one object, read from the cluster."""

from typing import Annotated

import typer
from typer import Option

from orchestrator.cli.options import Context, Follow, Namespace, ObjectName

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
    from orchestrator.cli.views.framework import FRAMEWORK, picture
    from orchestrator.cli.views.screen import Subject

    Subject(FRAMEWORK, name, namespace, context).show(lambda _, obj: picture(obj, every_task), watch)
