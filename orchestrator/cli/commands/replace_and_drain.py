"""The commands that submit."""

import sys
from typing import Annotated

import typer
from typer import Option

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.options import AUTOSCALER, Options
from orchestrator.api.disruption.status import Phase
from orchestrator.api.errors import Forbidden, InvalidInput, OrchestratorError, Unavailable
from orchestrator.cli.commands.status import VERDICT_SECONDS, conclude, follow_and_conclude, summarize, why_no_progress
from orchestrator.cli.flags.command_fields import DryRun, FlagValues, Id, Nodes, Verb, fields_from, with_field_flags
from orchestrator.cli.flags.common import Context, Format, Output, RedisUrl, Server, Wait, Yes
from orchestrator.cli.views.output import TERMINATE_FIRST, note, print_plan
from orchestrator.client.public import Client, connect
from orchestrator.client.waiting import workers_verdict


@with_field_flags(Verb.REPLACE)
def replace(
    candidates: Nodes,
    *,
    id: Id = None,
    flags: FlagValues,
    dry_run: DryRun = False,
    wait: Wait = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """Launch a replacement for each node, move the pods, and end the old machines once the new pods are Ready."""
    command = Command.parse(fields_from({**flags, "candidates": candidates, "id": id, "launch": True}))
    _enqueue(command, connect(server, redis_url, context), output, wait, yes, dry_run)


@with_field_flags(Verb.DRAIN)
def drain(
    candidates: Nodes,
    *,
    id: Id = None,
    delete: Annotated[bool, Option("--delete", help="Delete the nodes too, and do not leave them cordoned.")] = False,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="For each wait, the drain included.")] = None,
    flags: FlagValues,
    dry_run: DryRun = False,
    wait: Wait = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """Move the pods off any kind of node, and leave it cordoned."""
    if timeout in ("0", "0s"):
        raise InvalidInput("--timeout: every drain has a deadline here; give a long one, such as 30d")
    timeouts = {"timeout": timeout, "drain_timeout": flags["drain_timeout"] or timeout}
    fields = fields_from({**flags, **timeouts, "candidates": candidates, "id": id}, len(set(candidates)))
    command = Command.parse({**fields, "action": "delete" if delete else "drain"})
    _enqueue(command, connect(server, redis_url, context), output, wait, yes, dry_run)


@with_field_flags(Verb.REBOOT)
def reboot(
    candidates: Nodes,
    *,
    id: Id = None,
    flags: FlagValues,
    dry_run: DryRun = False,
    wait: Wait = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """Drain the nodes, reboot them all at once, and return them to service."""
    command = Command.parse(fields_from({**flags, "candidates": candidates, "id": id, "action": "reboot"}))
    _enqueue(command, connect(server, redis_url, context), output, wait, yes, dry_run)


def release(
    candidates: Nodes,
    yes: Annotated[bool, Option("--yes", "-y", help="Changes nothing, since this never asks.")] = False,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """Return drained nodes to service."""
    command = Command.parse({"candidates": candidates, "action": "release"})
    _enqueue(command, connect(server, redis_url, context), output, wait=True, yes=True, dry_run=False)


def submit(
    file: Annotated[str, Option("--file", "-f", metavar="FILE", help="YAML or JSON; - for standard input.")],
    dry_run: DryRun = False,
    wait: Wait = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """Enqueue the command in a file."""
    from orchestrator.api.documents import read_command

    command = read_command(file)
    _enqueue(command, connect(server, redis_url, context), output, wait, yes or file == "-", dry_run)


def confirm(facts: dict[str, str], options: Options) -> None:
    """Only on a terminal."""
    if sys.stdin.isatty():
        facts |= {"Warning": TERMINATE_FIRST} if options.terminate_first else {}
        facts |= {"Override": ", ".join(options.override)} if options.override else {}
        facts |= {"Gates": ", ".join(options.gate_names)} if options.gate_names else {}
        facts |= {"Provider": options.provider} if options.provider else {}
        facts |= {"NodePool": options.to_node_pool} if options.to_node_pool else {}
        facts |= {"Require": " ".join(options.require)} if options.require else {}
        facts |= {"Surge": "off, so each pod goes before its successor starts"} if options.surge is False else {}
        facts |= {"Placement": "not proved, so pods may be left without a node"} if options.placement is False else {}
        for label, text in facts.items():
            note(f"{label + ':':<10} {text}")
        if not typer.confirm("Go ahead?", err=True):
            raise OrchestratorError("nothing was submitted")


def _enqueue(command: Command, client: Client, output: Format, wait: bool, yes: bool, dry_run: bool) -> None:
    if dry_run:
        status = client.plan(command)
        if output is Format.TEXT and status.plan:
            print_plan(status.plan, command.terminate_first)
        conclude(status, output)
        if output is Format.TEXT:
            typer.echo("\nIt would be admitted. Nothing was changed.")
        return
    if not yes and sys.stdin.isatty():
        confirm(_facts(command, client), command)
    status = client.submit(command)
    if status.phase.is_final and status.phase is not Phase.SUCCEEDED:
        note(f"{status.id} has ended before, and this is how; to try again, give it a new id")
    try:
        status = workers_verdict(client.transport, status.id, VERDICT_SECONDS)
    except Forbidden as error:
        # The exit code of a refusal would say that nothing is going to happen.
        raise OrchestratorError(f"{status.id} is submitted, but you may not follow it: {error}") from None
    if status.phase is Phase.PENDING:
        queued = f"{why_no_progress(client, status)}; {status.id} stays queued for up to an hour, unless you cancel it"
        if status.last_error or (wait and not client.workers()):
            raise Unavailable(queued)
        note(queued)
    for warning in status.warnings or []:
        note(f"Warning: {warning}")
    if wait and status.phase is not Phase.REFUSED:
        if output is Format.TEXT:
            typer.echo(f"Command {status.id}")
        follow_and_conclude(client, status.id, output)
        return
    if output is Format.TEXT and status.phase is not Phase.REFUSED:
        summarize(status)
    conclude(status, output)


def _facts(command: Command, client: Client) -> dict[str, str]:
    new = command.wait_for_new_nodes
    launched = "room for every pod, on new nodes if needed" if command.summons_capacity else "a new node for each"
    waits = [
        *command.replacements,
        *(command.wait_for_nodes or []),
        *[launched] * command.launch,
        *([f"{new.count} new with {new.selector}"] if new else []),
    ]
    return {
        "Cluster": client.cluster() or "unknown, since no worker has used this Redis yet",
        command.action.title(): ", ".join(command.candidates),
        "Then" if command.terminate_first else "Wait for": ", ".join(waits) or "nothing",
        **({"Machines": said} if (said := _about_machines(command, client)) else {}),
    }


def _about_machines(command: Command, client: Client) -> str | None:
    """From a dry run, so that nobody confirms a deletion that would leave the machine running."""
    if command.action != "delete" or not client.workers():
        return None
    plan = client.plan(command).plan
    providers = sorted({each.provider for each in plan.machines}) if plan else []
    if "none" in providers:
        return "keep running, where no provider can end them; only their Nodes are deleted"
    if AUTOSCALER in providers:
        return "are left to their autoscaler, which removes none from a group at its minimum"
    return f"are ended by {' and '.join(providers)}" if providers else None
