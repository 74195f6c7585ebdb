"""Flags for settings, output and naming an object."""

import os
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import completion


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


CommandId = Annotated[str, Argument(metavar="ID", help="The command's id.", autocompletion=completion.commands)]
Search = Annotated[str | None, Option(metavar="WORDS", help="Only those in which all these words occur.")]
Output = Annotated[Format, Option("--output", "-o", help="With json, print the status and nothing else.")]
Wait = Annotated[bool, Option("--wait", "-w", help="Show progress until the command ends.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]
RedisUrl = Annotated[
    str | None,
    Option(metavar="URL", help="Overrides ORCHESTRATOR_REDIS_URL, where a password belongs instead."),
]
Controllers = Annotated[
    str | None,
    Option(metavar="A,B", help="The controllers to serve, by name or as module:name.  [default: disruption]"),
]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context.")]
InstallationName = Annotated[
    str | None,
    Option("--installation", metavar="NAME", help="Names this installation, to tell it from a rival."),
]
TakeOver = Annotated[bool, Option("--take-over", help="Shut out the installation that owns the cluster now.")]
Bind = Annotated[str | None, Option(metavar="ADDRESS", help="The address to listen on.  [default: 127.0.0.1]")]
HttpPort = Annotated[int | None, Option(metavar="PORT", help="For the API and dashboard.  [default: 8080]")]
TlsFolder = Annotated[str | None, Option(metavar="FOLDER", help="Serve that port with its tls.crt and tls.key.")]
FlowerPort = Annotated[int | None, Option(metavar="PORT", help="For Flower.  [default: 5555]")]
Server = Annotated[str | None, Option(metavar="URL", help="Use this HTTP API, with ORCHESTRATOR_API_TOKEN.")]
WebhookPort = Annotated[int | None, Option(metavar="PORT", help="For the webhook.  [default: 9443]")]
MaxRequeues = Annotated[
    int | None,
    Option(metavar="N", help="Failed passes after which jobflow drops a key; below 0, never.  [default: 15]"),
]
ObjectName = Annotated[str, Argument(metavar="NAME", help="The object's name.")]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", help="Its namespace.  [default: the context's]")
]
Follow = Annotated[
    bool | None,
    Option("--watch/--no-watch", "-w", help="Keep updating until it ends.  [default: only on a terminal]"),
]


def export(**flags: object) -> None:
    """Flags that were given become settings, which is also how they reach other processes."""
    for name, value in flags.items():
        if value is not None and value is not False:
            os.environ[f"ORCHESTRATOR_{name.upper()}"] = str(value)
