"""Looking at commands, following them and cancelling them."""

from typing import Annotated

import typer
from typer import Option

from orchestrator.api.disruption.gate import failed
from orchestrator.api.disruption.status import Phase, Reason, Status
from orchestrator.api.durations import parse_duration
from orchestrator.api.errors import InvalidInput, OrchestratorError, Refused, Unavailable
from orchestrator.cli import completion
from orchestrator.cli.flags.common import CommandId, Context, Format, Output, RedisUrl, Server
from orchestrator.cli.views.output import (
    ProgressPrinter,
    note,
    one_line,
    print_gates,
    print_json,
    print_list,
    print_outcome,
    print_status,
)
from orchestrator.client.public import Client, connect
from orchestrator.client.waiting import NO_WORKER_SECONDS, until

VERDICT_SECONDS = 10
_NO_WORKER = "no worker is running"


def get(
    command_id: CommandId,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """Show a command, its nodes and its history."""
    status = connect(server, redis_url, context).get(command_id)
    if output is Format.JSON:
        print_json(status.document())
    else:
        print_status(status)


def list_commands(
    only_open: Annotated[bool, Option("--open", help="Only unfinished commands.")] = False,
    node: Annotated[
        str | None, Option(metavar="NAME", help="Only those that name this node.", autocompletion=completion.nodes)
    ] = None,
    phase: Annotated[
        Phase | None, Option(case_sensitive=False, metavar="PHASE", help="Only those in this phase.")
    ] = None,
    rollout: Annotated[
        str | None, Option(metavar="NAME", help="Only those of this rollout.", autocompletion=completion.rollouts)
    ] = None,
    search: Annotated[
        str | None,
        Option(metavar="WORDS", help="Only those with all these words, such as a workload's NAMESPACE/NAME."),
    ] = None,
    limit: Annotated[int, Option(metavar="N", help="At most this many.")] = 100,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """List commands, newest first."""
    filters = {"node": node, "phase": phase, "rollout": rollout, "q": search}
    statuses = connect(server, redis_url, context).list(limit, only_open, **filters)
    if output is Format.JSON:
        print_json([status.document() for status in statuses])
    elif statuses:
        print_list(statuses)
    else:
        note("no command matches" if any(filters.values()) else "no commands")
    if len(statuses) == limit:
        note(f"showing the newest {limit}; raise --limit for more")


def wait(
    command_id: CommandId,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Stop waiting after this long.")] = None,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """Show a command's progress until it ends, and exit as it did."""
    try:
        seconds = None if timeout is None else parse_duration(timeout).total_seconds()
    except ValueError as error:
        raise InvalidInput(f"--timeout: {error}") from None
    client = connect(server, redis_url, context)
    if not client.get(command_id).phase.is_final and not client.workers():
        note(f"{_NO_WORKER}; waiting for one")
    follow_and_conclude(client, command_id, output, seconds)


def cancel(
    command_id: CommandId,
    output: Output = Format.TEXT,
    context: Context = None,
    redis_url: RedisUrl = None,
    server: Server = None,
) -> None:
    """Stop a command, and return to service each node whose machine has not been told to end or reboot."""
    client = connect(server, redis_url, context)
    status = client.cancel(command_id, VERDICT_SECONDS if client.workers() else NO_WORKER_SECONDS)
    if _is_turning_back(status):
        status = until(lambda: client.get(command_id), lambda each: each.phase.is_final, VERDICT_SECONDS, 0.25)
    if output is Format.JSON:
        print_json(status.document())
    else:
        summarize(status)
    if status.phase in (Phase.WAITING, Phase.TERMINATING) and not _is_turning_back(status):
        advice = f"`kubectl delete disruption {command_id} --wait=false` records it in the cluster"
        if client.transport.records_cancellations:
            advice = "it is recorded in the cluster, and holds when a worker looks"
        raise Unavailable(f"the cancel is not confirmed: {why_no_progress(client, status)}; {advice}")
    if status.phase is Phase.PENDING:
        note(f"{why_no_progress(client, status)}; the request to cancel stands until a worker sees it")


def _is_turning_back(status: Status) -> bool:
    return status.phase is Phase.ROLLING_BACK or status.reason == Reason.RETURNING


def follow_and_conclude(client: Client, command_id: str, output: Format, timeout: float | None = None) -> None:
    try:
        conclude(follow(client, command_id, output, timeout), output)
    except KeyboardInterrupt:
        note(f"the command goes on; while its machines still run, `orchestrator cancel {command_id}` stops it")
        raise


def follow(client: Client, command_id: str, output: Format, timeout: float | None = None) -> Status:
    printer = ProgressPrinter()
    try:
        for status in client.follow(command_id, timeout):
            if output is Format.TEXT:
                printer.update(status)
    except TimeoutError as error:
        if output is Format.JSON:
            print_json(status.document())
        raise OrchestratorError(f"stopped waiting; {error}") from None
    if output is Format.TEXT:
        print_gates(failed(status.gates))
        print_outcome(status)
    return status


def why_no_progress(client: Client, status: Status) -> str:
    if not client.workers():
        return _NO_WORKER
    return (
        status.last_error
        or "the workers are busy, or cut off from the cluster or a watcher (try `orchestrator doctor`)"
    )


def summarize(status: Status) -> None:
    typer.echo(one_line(f"{status.id}  {status.phase}  {status.message}"))


def conclude(status: Status, output: Format) -> None:
    """Prints the JSON, if that was asked for, and exits with an error if the command did not succeed."""
    if output is Format.JSON:
        print_json(status.document())
    if status.phase is Phase.REFUSED:
        raise (InvalidInput if status.reason == Reason.MALFORMED else Refused)(f"refused: {status.message}")
    if status.phase in (Phase.FAILED, Phase.CANCELLED):
        raise typer.Exit(1)
