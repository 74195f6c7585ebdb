"""`orchestrator rollout`. A rollout is an object in the cluster, so these need a kubeconfig or a server."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.api.disruption.rollout import Change, Rollout, RolloutEdit, RolloutPhase, RolloutRequest
from orchestrator.api.durations import parse_duration
from orchestrator.api.errors import InvalidInput, OrchestratorError, Refused, Unavailable, UnknownRollout
from orchestrator.api.wording import counted
from orchestrator.cli import completion
from orchestrator.cli.commands.replace_and_drain import confirm
from orchestrator.cli.commands.status import VERDICT_SECONDS
from orchestrator.cli.flags.command_fields import FlagValues, Verb, fields_from, with_field_flags
from orchestrator.cli.flags.common import Context, Format, Output, Server, Wait, Yes
from orchestrator.cli.views.output import note, print_json, print_plan, print_table
from orchestrator.cli.views.rollout import print_details, print_progress, print_summary
from orchestrator.client import waiting
from orchestrator.client.public import Client, connect

app = typer.Typer(
    help="Replace, reboot or drain many nodes, a few at a time.", no_args_is_help=True, rich_markup_mode=None
)

Name = Annotated[
    str | None,
    Argument(
        metavar="[NAME]", help="Not needed while only one rollout is unfinished.", autocompletion=completion.rollouts
    ),
]
_NAMES_SHOWN = 10
# A cancel takes a mark off each queued node. Past this many, it is not waited for to the end.
_FEW_NODES = 100
_NOT_YET = {
    "pause": [RolloutPhase.PENDING, RolloutPhase.RUNNING],
    "resume": [RolloutPhase.PENDING, RolloutPhase.PAUSED],
    "cancel": [each for each in RolloutPhase if not each.is_final],
}


@app.command()
@with_field_flags(Verb.ROLLOUT)
def start(
    *,
    selector: Annotated[
        str | None, Option("--selector", "-l", metavar="SELECTOR", help="Nodes with these labels.")
    ] = None,
    node_pool: Annotated[str | None, Option("--nodepool", metavar="NAME", help="Nodes of this NodePool.")] = None,
    older_than: Annotated[str | None, Option(metavar="DURATION", help="Nodes at least this old, as in 30d.")] = None,
    nodes: Annotated[list[str] | None, Option("--node", metavar="NAME", help="This node; give it for each.")] = None,
    allow_empty: Annotated[bool, Option("--allow-empty", help="Succeed if no node matches.")] = False,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="[default: made from the time]")] = None,
    action: Annotated[
        str | None, Option(metavar="replace|reboot|drain", help="A drain waits for you to reboot.  [default: replace]")
    ] = None,
    max_parallel: Annotated[int | None, Option(metavar="N", help="Nodes at a time.  [default: 1]")] = None,
    max_failures: Annotated[int | None, Option(metavar="N", help="Failed nodes to put up with.  [default: 0]")] = None,
    group_by: Annotated[str | None, Option(metavar="LABEL", help="Work on one zone or rack at a time.")] = None,
    settle: Annotated[str | None, Option(metavar="DURATION", help="Pause after each node's pods are Ready.")] = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="Begin no node after 05:30, 6h or an ISO time.")] = None,
    canary: Annotated[int | None, Option(metavar="N", help="Nodes that must succeed before any other.")] = None,
    soak: Annotated[str | None, Option(metavar="DURATION", help="Pause after those, and watch the gates.")] = None,
    window: Annotated[str | None, Option(metavar="CRON", help="Work only from these times, as in '0 2 * * *'.")] = None,
    window_duration: Annotated[str | None, Option(metavar="DURATION", help="How long the window stays open.")] = None,
    time_zone: Annotated[str | None, Option(metavar="ZONE", help="Of the window.  [default: UTC]")] = None,
    flags: FlagValues,
    dry_run: Annotated[bool, Option("--dry-run", help="Show every node's plan, and start nothing.")] = False,
    wait: Wait = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
    context: Context = None,
    server: Server = None,
) -> None:
    """Begin a rollout over the nodes that match now."""
    now = datetime.now(UTC)
    if bool(window) != bool(window_duration) or (time_zone and not window):
        raise InvalidInput("give --window and --window-duration together; --time-zone is for them")
    template = fields_from(flags)
    fields = {
        "name": name,
        "selector": selector,
        "nodePool": node_pool,
        "olderThan": older_than,
        "nodes": nodes or None,
        "allowEmpty": allow_empty or None,
        "action": action,
        "maxParallel": max_parallel,
        "maxFailures": max_failures,
        "groupBy": group_by,
        "settle": settle,
        "until": until and parse_until(until, now),
        "canary": canary,
        "soak": soak,
        "window": window and {"schedule": window, "duration": window_duration, "timeZone": time_zone},
        "gates": template.pop("gates", None),
        "command": template or None,
    }
    spec = RolloutRequest.parse({field: value for field, value in fields.items() if value is not None})

    client = connect(server, context=context)
    if dry_run:
        preview_rollout(client, spec, output)
    else:
        _begin(client, spec, output, wait, yes)


def preview_rollout(client: Client, request: RolloutRequest, output: Format) -> None:
    answer = client.rollouts.plan(request)
    if output is Format.JSON:
        print_json(answer.document())
    elif answer.plan:
        typer.echo(f"Nodes, in order: {', '.join(answer.nodes)}\n")
        print_plan(answer.plan, request.command.terminate_first)
    if answer.plan and any(not each.overridden for each in answer.plan.blockers):
        raise typer.Exit(Refused.exit_code)


@app.command()
def retry(
    name: Annotated[
        str, Argument(metavar="NAME", help="A rollout that has ended.", autocompletion=completion.rollouts)
    ],
    wait: Wait = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
    context: Context = None,
    server: Server = None,
) -> None:
    """Begin another rollout like it, of its failed nodes alone."""
    client = connect(server, context=context)
    _begin(client, client.transport.retrial(name), output, wait, yes)


def _begin(client: Client, request: RolloutRequest, output: Format, wait: bool, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        nodes = client.transport.rollout_nodes(request)
        shown = ", ".join(nodes[:_NAMES_SHOWN]) + (", ..." if len(nodes) > _NAMES_SHOWN else "")
        facts = {
            "Cluster": client.transport.host(),
            request.action.title(): f"{counted(len(nodes), 'node')}, {request.max_parallel} at a time: {shown}",
            **({"Gates": ", ".join(request.gates)} if request.gates else {}),
        }
        confirm(facts, request.command)
    rollout = _await(client, client.rollouts.start(request).name, _is_taken_up, VERDICT_SECONDS)
    if not _is_taken_up(rollout) and _has_workers(client):
        # Putting thousands of nodes in order takes as long as planning them.
        rollout = _await(client, rollout.name, _is_taken_up, waiting.PLAN_SECONDS)
    if rollout.phase is RolloutPhase.PENDING:
        queued = f"no worker has taken up rollout {rollout.name}; it begins when one does, unless you cancel it"
        if wait:
            raise Unavailable(queued)
        note(queued)
    if wait:
        _follow(client, rollout.name, output)
    else:
        print_summary(rollout, output)


def _is_taken_up(rollout: Rollout) -> bool:
    return rollout.phase is not RolloutPhase.PENDING


def _has_workers(client: Client) -> bool:
    """A rollout can be started without Redis, and without the right to ask this."""
    with suppress(OrchestratorError):
        return client.workers() > 0
    return False


@app.command()
def status(
    name: Name = None, wait: Wait = False, output: Output = Format.TEXT, context: Context = None, server: Server = None
) -> None:
    """Show how far a rollout is and what is left; by default the newest."""
    client = connect(server, context=context)
    name = name or _newest(client)
    if wait:
        _follow(client, name, output)
    else:
        print_details(client.rollouts.get(name), output)


@app.command("list")
def list_rollouts(output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """List rollouts, newest first."""
    rollouts = connect(server, context=context).rollouts.list()
    if output is Format.JSON:
        print_json([each.document() for each in rollouts])
    elif rollouts:
        rows = [(each.name, each.phase, each.progress, each.message) for each in rollouts]
        print_table([("NAME", "PHASE", "DONE", "MESSAGE"), *rows])
    else:
        note("no rollouts")


@app.command()
def edit(
    name: Name = None,
    max_parallel: Annotated[int | None, Option(metavar="N", help="Nodes at a time.")] = None,
    max_failures: Annotated[int | None, Option(metavar="N", help="Failed nodes to put up with.")] = None,
    settle: Annotated[str | None, Option(metavar="DURATION", help="Pause after each node's pods are Ready.")] = None,
    soak: Annotated[str | None, Option(metavar="DURATION", help="Pause after the canaries.")] = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="Begin no node after 05:30, 6h or an ISO time.")] = None,
    output: Output = Format.TEXT,
    context: Context = None,
    server: Server = None,
) -> None:
    """Change the pace of a rollout that has not ended."""
    fields = {
        "maxParallel": max_parallel,
        "maxFailures": max_failures,
        "settle": settle,
        "soak": soak,
        "until": until and parse_until(until, datetime.now(UTC)),
    }
    if not (given := {field: value for field, value in fields.items() if value is not None}):
        raise InvalidInput("say what to change, such as --max-parallel 3")
    patch, client = RolloutEdit.parse(given).patch(), connect(server, context=context)
    print_summary(client.rollouts.edit(name or _only_unfinished(client), **patch), output)


@app.command()
def pause(name: Name = None, output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """Begin no more nodes. Those under way are finished."""
    _change(connect(server, context=context), name, "pause", output)


@app.command()
def resume(name: Name = None, output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """Go on with a paused rollout."""
    _change(connect(server, context=context), name, "resume", output)


@app.command()
def cancel(name: Name = None, output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """End a rollout, and return to service each node whose machine has not been told to end or reboot."""
    _change(connect(server, context=context), name, "cancel", output)


def _change(client: Client, name: str | None, change: Change, output: Format) -> None:
    name = client.transport.change_rollout(name or _only_unfinished(client), change).name

    def has_acted(rollout: Rollout) -> bool:
        is_long_stop = change == "cancel" and rollout.reason and len(rollout.nodes) > _FEW_NODES
        return bool(is_long_stop) or rollout.phase not in _NOT_YET[change]

    rollout = _await(client, name, has_acted, VERDICT_SECONDS)
    # A cancel is confirmed as soon as the rollout begins to stop, which can take long.
    is_confirmed = rollout.reason if change == "cancel" else has_acted(rollout)
    if not is_confirmed:
        note("no worker has acted on this yet; it is recorded in the cluster, and holds when one does")
    print_summary(rollout, output)


def _await(client: Client, name: str, reached: Callable[[Rollout], bool], seconds: float) -> Rollout:
    return waiting.until(lambda: client.rollouts.get(name), reached, seconds, 0.1)


def _follow(client: Client, name: str, output: Format) -> None:
    """Exits as the rollout ends."""
    rollout = client.rollouts.get(name)
    try:
        if output is Format.TEXT:
            print_progress(client.rollouts.follow(name))
        rollout = client.rollouts.wait(name)
    except UnknownRollout:
        raise OrchestratorError(f"rollout {name} was deleted, which cancels it") from None
    except KeyboardInterrupt:
        note(f"the rollout goes on; `orchestrator rollout cancel {name}` ends it")
        raise
    print_details(rollout, output)
    if rollout.phase is not RolloutPhase.SUCCEEDED:
        raise typer.Exit(Refused.exit_code if rollout.phase is RolloutPhase.REFUSED else 1)


def _newest(client: Client) -> str:
    rollouts = client.rollouts.list()
    if not rollouts:
        raise Refused("there is no rollout")
    if len(unfinished := [each.name for each in rollouts if not each.phase.is_final]) > 1:
        note(f"showing the newest of the unfinished rollouts {', '.join(sorted(unfinished))}")
    return unfinished[0] if unfinished else rollouts[0].name


def _only_unfinished(client: Client) -> str:
    names = sorted(each.name for each in client.rollouts.list() if not each.phase.is_final)
    if not names:
        raise Refused("no rollout is unfinished")
    if len(names) > 1:
        raise InvalidInput(f"name one of the unfinished rollouts: {', '.join(names)}")
    return names[0]


def parse_until(text: str, now: datetime) -> datetime:
    """A time without a zone is local, and a time of day is the next one."""
    try:
        if re.fullmatch(r"\d\d?:\d\d", text):
            today = datetime.combine(now.astimezone().date(), time.fromisoformat(text.zfill(5)))
            return (today if today.astimezone() > now else today + timedelta(days=1)).astimezone(UTC)
        moment = datetime.fromisoformat(text).astimezone(UTC) if "-" in text else now + parse_duration(text)
    except ValueError:
        raise InvalidInput(f"--until: write {text!r} as 05:30, 6h or 2030-01-31T05:30Z") from None
    if moment <= now:
        raise InvalidInput(f"--until: {text} is in the past")
    return moment
