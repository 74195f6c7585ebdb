"""Assembles the command line."""

from typing import Annotated

import typer

from orchestrator.cli.commands import (
    barrier,
    controls,
    dashboard,
    describe,
    doctor,
    lint,
    local,
    nodes,
    replace_and_drain,
    report,
    retry,
    rollout,
    run_and_install,
    status,
    workflows,
)
from orchestrator.cli.flags.common import Server, export
from orchestrator.cli.flags.repeats import GroupWithoutRepeats

app = typer.Typer(
    cls=GroupWithoutRepeats,
    help="Retire and replace Kubernetes nodes safely: new capacity first, rolled back on failure.",
    epilog="Exit codes: 0 done; 1 failed or cancelled; 2 malformed input; 3 refused; 4 unreachable.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _command in (
    nodes.nodes,
    replace_and_drain.replace,
    replace_and_drain.drain,
    replace_and_drain.reboot,
    replace_and_drain.release,
    replace_and_drain.submit,
    status.get,
    status.wait,
    status.cancel,
    controls.status,
    controls.approve,
    controls.reject,
    controls.freeze,
    controls.unfreeze,
    report.report,
    dashboard.dashboard,
):
    app.command()(_command)
app.command("list")(status.list_commands)
app.add_typer(rollout.app, name="rollout")
app.add_typer(describe.app, name="describe")
app.add_typer(retry.app, name="retry")
for _other in (
    workflows.abort,
    workflows.resubmit,
    workflows.logs,
    lint.lint,
    doctor.doctor,
    run_and_install.up,
    run_and_install.install,
    run_and_install.uninstall,
    run_and_install.rbac,
    run_and_install.worker,
    run_and_install.watcher,
    run_and_install.serve,
    run_and_install.webhook,
    run_and_install.flower,
    barrier.barrier,
    local.sandbox,
    local.demo,
):
    app.command()(_other)
app.command(hidden=True)(run_and_install.prepare_chart)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("orchestrator"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    server: Server = None,
) -> None:
    export(server=server)
