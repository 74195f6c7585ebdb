"""The flags that become fields of a command. A parameter named like a field fills that field."""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

from typer import Argument, Option

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.options import Check
from orchestrator.api.errors import InvalidInput


def _duration(text: str) -> Any:
    return Option(metavar="DURATION", help=text)


def _with_standard_input(given: list[str]) -> list[str]:
    from orchestrator.api.documents import read_words

    names = [name for each in given for name in (read_words("-") if each == "-" else [each])]
    if not names:
        raise InvalidInput("standard input is empty; name at least one node")
    return names


Nodes = Annotated[
    list[str],
    Argument(
        metavar="NODE...",
        callback=_with_standard_input,
        help="Node names, NodeClaim names or provider IDs; - reads them from standard input.",
    ),
]
Id = Annotated[str | None, Option("--id", metavar="ID", help="Makes a repeat return the same command.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan and every blocker, and change nothing.")]
Timeout = Annotated[str | None, _duration("For the replacements to be ready.  [default: 10m]")]
DrainTimeout = Annotated[str | None, _duration("For the old nodes to empty.  [default: 1h]")]
Method = Annotated[str | None, Option(metavar="WORD", help="Why, for budgets, events and metrics.  [default: manual]")]
Surge = Annotated[bool, Option("--surge", help="Move single-replica Deployments first, without downtime.")]
Override = Annotated[list[str] | None, Option(metavar="CHECK", help=f"Go past one of: {', '.join(get_args(Check))}.")]
Expect = Annotated[
    list[str] | None, Option(metavar="KEY=GLOB", help="A label or nodeInfo field, such as kernelVersion=6.8.*")
]
Fallback = Annotated[
    list[str] | None, Option("--fallback-instance-type", metavar="TYPE", help="To try when there is no capacity.")
]
ToNodePool = Annotated[
    str | None, Option("--to-nodepool", metavar="NAME", help="Build the replacements from this NodePool.")
]
Require = Annotated[
    list[str] | None,
    Option(metavar="LABEL=A,B", help="What the replacements must be; LABEL!=A for what they must not."),
]
Placement = Annotated[
    bool | None,
    Option(
        "--placement/--no-placement",
        help="Prove first that each pod has a place.  [default: on if new nodes are awaited]",
        show_default=False,
    ),
]
TerminateFirst = Annotated[bool, Option("--terminate-first", help="Delete first, then wait for capacity to return.")]
WaitForNodes = Annotated[list[str] | None, Option("--wait-for-node", metavar="NAME", help="Must be Ready first.")]
WaitForNewNodes = Annotated[
    str | None, Option(metavar="SELECTOR", help="First wait for an autoscaler to add Ready nodes with these labels.")
]
NewNodeCount = Annotated[int | None, Option(metavar="N", help="How many.  [default: one per node]")]
WaitForPods = Annotated[str | None, Option(metavar="SELECTOR", help="Taint, and let these pods finish first.")]
WaitForPodsTimeout = Annotated[str | None, _duration("For those pods.  [default: 24h]")]
Force = Annotated[bool, Option("--force", help="Evict pods that no controller will recreate.")]
DeleteEmptydirData = Annotated[bool, Option("--delete-emptydir-data", help="Evict pods with emptyDir volumes.")]
IgnoreDaemonsets = Annotated[bool, Option("--ignore-daemonsets", help="Always so; accepted as kubectl's is.")]
GracePeriod = Annotated[int | None, Option(metavar="SECONDS", help="In place of each pod's own.")]
PodSelector = Annotated[str | None, Option(metavar="SELECTOR", help="Drain only these pods.")]
SkipWait = Annotated[
    int | None, Option(metavar="SECONDS", help="Stop waiting for a pod this long past its deletion time.")
]


def fields_from(flags: Mapping[str, Any], nodes: int = 1) -> dict[str, Any]:
    """The flags that were given, under the names that a command document uses."""
    given = {name: value for name, value in flags.items() if value is not None and value is not False and value != ()}
    if flags.get("placement") is False:
        given["placement"] = False
    # kubectl's ways of saying that these two are not set.
    if given.get("grace_period", 0) < 0:
        del given["grace_period"]
    if seconds := given.pop("skip_wait_for_delete_timeout", 0):
        given["skip_wait_for_delete_timeout"] = f"{seconds}s"
    if "expect" in given:
        given["expect"] = dict(map(_expectation, given["expect"]))
    if "wait_for_new_nodes" in given:
        given["wait_for_new_nodes"] = {"selector": given["wait_for_new_nodes"], "count": given.get("new_nodes", nodes)}
    elif "new_nodes" in given:
        raise InvalidInput("--new-nodes needs --wait-for-new-nodes")
    return {field.alias or name: given[name] for name, field in Command.model_fields.items() if name in given}


def _expectation(text: str) -> tuple[str, str]:
    key, _, pattern = text.partition("=")
    if not key or not pattern:
        raise InvalidInput(f"--expect: {text!r} is not KEY=VALUE, as in kernelVersion=6.8.*")
    return key, pattern
