"""`orchestrator rollout`. A rollout is an object in the cluster, so these need a kubeconfig or a server."""

import re
import sys
from datetime import UTC, datetime, time, timedelta
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from orchestrator.api.disruption.rollout import RolloutEdit, RolloutRequest
from orchestrator.api.durations import parse_duration
from orchestrator.api.errors import InvalidInput
from orchestrator.cli import completion
from orchestrator.cli.commands.replace_and_drain import confirm
from orchestrator.cli.flags.command_fields import FlagValues, Verb, fields_from, with_field_flags
from orchestrator.cli.flags.common import Context, Format, Output, Server, Wait, Yes

if TYPE_CHECKING:
    from orchestrator.cli.views.rollout import RolloutView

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

    rollouts = _connect(context, server, output)
    if dry_run:
        rollouts.preview(spec)
    else:
        _begin(rollouts, spec, wait, yes)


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
    rollouts = _connect(context, server, output)
    _begin(rollouts, rollouts.source.retrial(name), wait, yes)


def _begin(rollouts: "RolloutView", request: RolloutRequest, wait: bool, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        nodes = rollouts.source.choose(request)
        shown = ", ".join(nodes[:_NAMES_SHOWN]) + (", ..." if len(nodes) > _NAMES_SHOWN else "")
        facts = {
            "Cluster": rollouts.source.host,
            request.action.title(): f"{len(nodes)} nodes, {request.max_parallel} at a time: {shown}",
            **({"Gates": ", ".join(request.gates)} if request.gates else {}),
        }
        confirm(facts, request.command)
    rollouts.create(request, wait)


@app.command()
def status(
    name: Name = None, wait: Wait = False, output: Output = Format.TEXT, context: Context = None, server: Server = None
) -> None:
    """Show how far a rollout is and what is left; by default the newest."""
    rollouts = _connect(context, server, output)
    if wait:
        rollouts.follow(name or rollouts.newest())
    else:
        rollouts.report(name or rollouts.newest())


@app.command("list")
def list_rollouts(output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """List rollouts, newest first."""
    _connect(context, server, output).list_all()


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
    _connect(context, server, output).edit(name, RolloutEdit.parse(given))


@app.command()
def pause(name: Name = None, output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """Begin no more nodes. Those under way are finished."""
    _connect(context, server, output).change(name, "pause")


@app.command()
def resume(name: Name = None, output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """Go on with a paused rollout."""
    _connect(context, server, output).change(name, "resume")


@app.command()
def cancel(name: Name = None, output: Output = Format.TEXT, context: Context = None, server: Server = None) -> None:
    """End a rollout, and return to service each node whose machine has not been told to end or reboot."""
    _connect(context, server, output).change(name, "cancel")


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


def _connect(context: str | None, server: str | None, output: Format) -> "RolloutView":
    from orchestrator.cli.connection import rollouts_at
    from orchestrator.cli.views.rollout import RolloutView

    return RolloutView(rollouts_at(server, context), output)
