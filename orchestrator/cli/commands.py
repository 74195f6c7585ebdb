"""Submitting commands and following them. These talk only to Redis."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.api.command import Command
from orchestrator.api.durations import parse_duration
from orchestrator.api.errors import InvalidInput, OrchestratorError, Refused, Unavailable
from orchestrator.api.status import Phase, Reason, Status
from orchestrator.cli.documents import read_command
from orchestrator.cli.options import CommandId, Format, Output, RedisUrl, Wait, Yes
from orchestrator.cli.output import Narrator, note, one_line, print_json, print_list, print_status
from orchestrator.client import Client

_VERDICT_SECONDS = 10
# Covers workers that are just starting, or that Redis has forgotten in a restart.
_NO_WORKER_SECONDS = 3
_NO_WORKER = "no worker is running"


def replace(
    nodes: Annotated[list[str], Argument(metavar="NODE...", help="Node names, NodeClaim names or provider IDs.")],
    command_id: Annotated[
        str | None, Option("--id", metavar="ID", help="Makes a repeat return the same command.")
    ] = None,
    timeout: Annotated[str, Option(metavar="DURATION", help="For the replacements to be ready.")] = "10m",
    drain_timeout: Annotated[str, Option(metavar="DURATION", help="For the old nodes to go.")] = "1h",
    method: Annotated[str, Option(metavar="WORD", help="Why, for events and metrics.")] = "manual",
    wait: Wait = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
    redis_url: RedisUrl = None,
) -> None:
    """Launch a replacement for each node, then delete the nodes."""
    timeouts = {"timeout": timeout, "drainTimeout": drain_timeout}
    command = Command.parse({"id": command_id, "candidates": nodes, "launch": True, "method": method, **timeouts})
    _enqueue(command, redis_url, output, wait, ask=not yes and sys.stdin.isatty())


def submit(
    file: Annotated[str, Option("--file", "-f", metavar="FILE", help="YAML or JSON; - for standard input.")],
    wait: Wait = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
    redis_url: RedisUrl = None,
) -> None:
    """Enqueue the command in a file."""
    ask = not yes and file != "-" and sys.stdin.isatty()
    _enqueue(read_command(file), redis_url, output, wait, ask)


def get(command_id: CommandId, output: Output = Format.TEXT, redis_url: RedisUrl = None) -> None:
    """Show a command, its nodes and its history."""
    status = Client(redis_url).get(command_id)
    if output is Format.JSON:
        print_json(status.document())
    else:
        print_status(status)


def list_commands(
    only_open: Annotated[bool, Option("--open", help="Only unfinished commands.")] = False,
    node: Annotated[str | None, Option(metavar="NAME", help="Only the command that is disrupting this node.")] = None,
    limit: Annotated[int, Option(metavar="N", help="At most this many.")] = 100,
    output: Output = Format.TEXT,
    redis_url: RedisUrl = None,
) -> None:
    """List commands, newest first."""
    client = Client(redis_url)
    if node is None:
        statuses = client.list(limit, only_open)
    else:
        claim = client.disrupting(node)
        statuses = [client.get(claim.command)] if claim else []
    if output is Format.JSON:
        print_json([status.document() for status in statuses])
    elif statuses:
        print_list(statuses)
    else:
        note(f"{node} is not being disrupted" if node else "no commands")
    if node is None and len(statuses) == limit:
        note(f"showing the newest {limit}; raise --limit for more")


def wait(
    command_id: CommandId,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Stop waiting after this long.")] = None,
    output: Output = Format.TEXT,
    redis_url: RedisUrl = None,
) -> None:
    """Show a command's progress until it ends, and exit as it did."""
    try:
        seconds = None if timeout is None else parse_duration(timeout).total_seconds()
    except ValueError as error:
        raise InvalidInput(f"--timeout: {error}") from None
    client = Client(redis_url)
    if not client.get(command_id).phase.is_final and not client.workers():
        note(f"{_NO_WORKER}; waiting for one")
    _conclude(follow(client, command_id, output, seconds), output)


def cancel(command_id: CommandId, output: Output = Format.TEXT, redis_url: RedisUrl = None) -> None:
    """Roll a command back, unless it is past its commit point."""
    client = Client(redis_url)
    status = client.cancel(command_id, _VERDICT_SECONDS if client.workers() else _NO_WORKER_SECONDS)
    if status.phase is Phase.ROLLING_BACK:
        try:
            status = client.wait(command_id, _VERDICT_SECONDS)
        except TimeoutError:
            status = client.get(command_id)
    if output is Format.JSON:
        print_json(status.document())
    else:
        _summarize(status)
    if status.phase in (Phase.PENDING, Phase.WAITING):
        note(f"{_why_idle(client, status)}; the request to cancel stands until a worker sees it")


def follow(client: Client, command_id: str, output: Format, timeout: float | None = None) -> Status:
    narrator = Narrator()
    try:
        for status in client.follow(command_id, timeout):
            if output is Format.TEXT:
                narrator.tell(status)
    except TimeoutError as error:
        raise OrchestratorError(f"stopped waiting; {error}") from None
    except KeyboardInterrupt:
        note(f"the command goes on; to roll it back, run `orchestrator cancel {command_id}`")
        raise
    return status


def _enqueue(command: Command, redis_url: str | None, output: Format, wait: bool, ask: bool) -> None:
    client = Client(redis_url)
    if ask:
        _confirm(client, command)
    status = client.verdict(client.submit(command).id, _NO_WORKER_SECONDS)
    if status.phase is Phase.PENDING and client.workers():
        status = client.verdict(status.id, _VERDICT_SECONDS - _NO_WORKER_SECONDS)
    if status.phase is Phase.PENDING:
        queued = f"{_why_idle(client, status)}; {status.id} stays queued for up to an hour, unless you cancel it"
        if wait and not client.workers():
            raise Unavailable(queued)
        note(queued)
    if wait and status.phase is not Phase.REFUSED:
        if output is Format.TEXT:
            typer.echo(f"Command {status.id}")
        status = follow(client, status.id, output)
    elif output is Format.TEXT and status.phase is not Phase.REFUSED:
        _summarize(status)
    _conclude(status, output)


def _confirm(client: Client, command: Command) -> None:
    note(f"Cluster:   {client.cluster() or 'unknown, since no worker has used this Redis yet'}")
    note(f"Delete:    {', '.join(command.candidates)}")
    waits = [*command.replacements, *["a new node for each"] * command.launch]
    note(f"Wait for:  {', '.join(waits) or 'nothing'}")
    if not typer.confirm("Go ahead?", err=True):
        raise OrchestratorError("nothing was submitted")


def _why_idle(client: Client, status: Status) -> str:
    if not client.workers():
        return _NO_WORKER
    return status.last_error or "the workers are busy, or no watcher has synced"


def _summarize(status: Status) -> None:
    typer.echo(one_line(f"{status.id}  {status.phase}  {status.message}"))


def _conclude(status: Status, output: Format) -> None:
    if output is Format.JSON:
        print_json(status.document())
    if status.phase is Phase.REFUSED:
        raise (InvalidInput if status.reason == Reason.MALFORMED else Refused)(f"refused: {status.message}")
    if status.phase in (Phase.FAILED, Phase.CANCELLED):
        raise typer.Exit(1)
