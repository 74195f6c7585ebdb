"""The flags that become fields of a command, for `replace`, `drain`, `reboot` and `rollout start`.

To give a new field a flag, add one entry to `_FLAGS` under the field's name.
"""

import inspect
from collections.abc import Callable, Mapping
from enum import Flag, auto
from functools import wraps
from typing import Annotated, Any, NamedTuple, get_args

from typer import Argument, Option

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.options import Check
from orchestrator.api.errors import InvalidInput
from orchestrator.cli import completion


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
        autocompletion=completion.nodes,
        help="Node names, NodeClaim names or provider IDs; - reads them from standard input.",
    ),
]
Id = Annotated[str | None, Option("--id", metavar="ID", help="Makes a repeat return the same command.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan and every blocker, and change nothing.")]
# What `with_field_flags` passes to a command: the value of each flag, by its name in `_FLAGS`.
FlagValues = Mapping[str, object]


class Verb(Flag):
    REPLACE = auto()
    DRAIN = auto()
    REBOOT = auto()
    ROLLOUT = auto()


class _FieldFlag(NamedTuple):
    verbs: Verb
    annotation: object


def _value(verbs: Verb, kind: type, metavar: str, help: str, *names: str) -> _FieldFlag:
    return _FieldFlag(verbs, Annotated[kind | None, Option(*names, metavar=metavar, help=help)])


def _switch(verbs: Verb, name: str, help: str) -> _FieldFlag:
    return _FieldFlag(verbs, Annotated[bool | None, Option(name, help=help)])


def _on_by_default(name: str, help: str) -> _FieldFlag:
    option = Option(f"--{name}/--no-{name}", help=f"{help}  [default: on]", show_default=False)
    return _FieldFlag(_ALL, Annotated[bool | None, option])


_DELETING = Verb.REPLACE | Verb.DRAIN | Verb.ROLLOUT
_ALL = _DELETING | Verb.REBOOT
_LAUNCHING = Verb.REPLACE | Verb.ROLLOUT

_FLAGS = {
    # `drain` has a --timeout of its own, which means what kubectl's does.
    "timeout": _value(
        _LAUNCHING | Verb.REBOOT, str, "DURATION", "For new or rebooted nodes to be ready.  [default: 10m]"
    ),
    "drain_timeout": _value(_ALL, str, "DURATION", "For the old nodes to empty.  [default: 1h]"),
    "method": _value(_ALL, str, "WORD", "Why, for budgets, events and metrics.  [default: manual]"),
    "surge": _on_by_default(
        "surge", "Start a Deployment's new pod before the old one goes. --surge refuses where that cannot be done."
    ),
    "override": _value(_ALL, list[str], "CHECK", f"Go past one of: {', '.join(get_args(Check))}."),
    "expect": _value(_ALL, list[str], "KEY=GLOB", "A label or nodeInfo field, such as kernelVersion=6.8.*"),
    "gate_names": _value(_ALL, list[str], "NAME", "A Gate that it must pass.", "--gate"),
    "reboot_with": _value(Verb.REBOOT | Verb.ROLLOUT, str, "job|provider", "How a node is rebooted.  [default: job]"),
    "fallback_instance_types": _value(
        _LAUNCHING, list[str], "TYPE", "To try when there is no capacity.", "--fallback-instance-type"
    ),
    "provider": _value(
        _ALL,
        str,
        "NAME",
        "karpenter, cluster-api, aws-asg, autoscaler, webhook or none, if not the node's own.",
    ),
    "to_node_pool": _value(_LAUNCHING, str, "NAME", "Build the replacements from this NodePool.", "--to-nodepool"),
    "require": _value(
        _LAUNCHING, list[str], "LABEL=A,B", "What the replacements must be; LABEL!=A for what they must not."
    ),
    "placement": _on_by_default("placement", "Prove first that each pod has a place."),
    "terminate_first": _switch(_DELETING, "--terminate-first", "Delete first, then wait for capacity to return."),
    "wait_for_nodes": _value(Verb.DRAIN, list[str], "NAME", "Must be Ready first.", "--wait-for-node"),
    "wait_for_new_nodes": _value(
        Verb.DRAIN | Verb.ROLLOUT, str, "SELECTOR", "First wait for an autoscaler to add Ready nodes with these labels."
    ),
    "new_nodes": _value(Verb.DRAIN, int, "N", "How many.  [default: one per node]"),
    "wait_for_pods": _value(_ALL, str, "SELECTOR", "Taint, and let these pods finish first."),
    "wait_for_pods_timeout": _value(_ALL, str, "DURATION", "For those pods.  [default: 24h]"),
    "force": _switch(_ALL, "--force", "Evict pods that no controller will recreate."),
    "delete_emptydir_data": _switch(_ALL, "--delete-emptydir-data", "Evict pods with emptyDir volumes."),
    "ignore_daemonsets": _switch(_ALL, "--ignore-daemonsets", "Always so; accepted as kubectl's is."),
    "grace_period": _value(_ALL, int, "SECONDS", "In place of each pod's own."),
    "pod_selector": _value(Verb.DRAIN, str, "SELECTOR", "Drain only these pods."),
    "skip_wait_for_delete_timeout": _value(
        _ALL, int, "SECONDS", "Stop waiting for a pod this long past its deletion time."
    ),
}

# Only the order in --help. A flag that is not named here comes after those that are.
_HELP_ORDER = {
    Verb.REPLACE: """timeout drain_timeout method surge expect provider to_node_pool require fallback_instance_types
        placement force delete_emptydir_data terminate_first wait_for_pods wait_for_pods_timeout""",
    Verb.DRAIN: """drain_timeout force delete_emptydir_data ignore_daemonsets grace_period pod_selector
        skip_wait_for_delete_timeout method surge placement wait_for_nodes wait_for_new_nodes new_nodes expect
        terminate_first wait_for_pods wait_for_pods_timeout""",
    Verb.REBOOT: "reboot_with expect gate_names timeout drain_timeout force delete_emptydir_data",
    Verb.ROLLOUT: "gate_names expect surge timeout drain_timeout method override to_node_pool require",
}


def with_field_flags(verb: Verb) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Shows Typer the verb's flags in place of the parameter `flags`, which is then given their values."""
    names = [name for name in dict.fromkeys([*_HELP_ORDER[verb].split(), *_FLAGS]) if verb in _FLAGS[name].verbs]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**given: object) -> None:
            flags = {name: given.pop(name) for name in names}
            command(**given, flags=flags)

        parameters: list[inspect.Parameter] = []
        for each in inspect.signature(command).parameters.values():
            parameters += map(_parameter, names) if each.name == "flags" else [each]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_FLAGS[name].annotation)


def fields_from(flags: Mapping[str, Any], nodes: int = 1) -> dict[str, Any]:
    """The flags that were given, under the names that a command document uses."""
    given = {name: value for name, value in flags.items() if value is not None and value != []}
    # kubectl's ways of saying that these two are not set.
    if given.get("grace_period", 0) < 0:
        del given["grace_period"]
    if seconds := given.pop("skip_wait_for_delete_timeout", 0):
        given["skip_wait_for_delete_timeout"] = f"{seconds}s"
    if "expect" in given:
        given["expect"] = _expectations(given["expect"])
    if "wait_for_new_nodes" in given:
        given["wait_for_new_nodes"] = {"selector": given["wait_for_new_nodes"], "count": given.get("new_nodes", nodes)}
    elif "new_nodes" in given:
        raise InvalidInput("--new-nodes needs --wait-for-new-nodes")
    return {field.alias or name: given[name] for name, field in Command.model_fields.items() if name in given}


def _expectations(texts: list[str]) -> dict[str, str]:
    patterns: dict[str, str] = {}
    for text in texts:
        key, _, pattern = text.partition("=")
        if not key or not pattern:
            raise InvalidInput(f"--expect: {text!r} is not KEY=VALUE, as in kernelVersion=6.8.*")
        if key in patterns:
            raise InvalidInput(f"--expect: {key} may be given only once")
        patterns[key] = pattern
    return patterns
