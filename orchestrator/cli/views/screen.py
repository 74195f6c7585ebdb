"""One object in the cluster, and showing a picture of it once or for as long as it changes."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from orchestrator.api.errors import Refused
from orchestrator.cli.flags.common import export
from orchestrator.cli.views.output import one_line, table_lines
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials, default_namespace
from orchestrator.kube.client.errors import KubeError, NotServed
from orchestrator.kube.objects.kinds import EVENT, Kind
from orchestrator.kube.objects.meta import uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.settings import Settings

_REFRESH_SECONDS = 1
_WAIT_SECONDS = 30
_WARNINGS_SHOWN = 3

SYMBOLS = {"idle": "○", "busy": "●", "good": "✓", "bad": "✗"}


class Description(NamedTuple):
    lines: list[str]
    is_final: bool


Painter = Callable[[KubeApi, Object], Description]


def _fitted(text: str, height: int) -> str:
    """What is done makes way first, and then the end of the picture. The warnings below it stay."""
    picture, heading, warnings = text.partition("\n\nLatest warnings:")
    lines, below = picture.split("\n"), (heading + warnings).split("\n")[1:]
    room = max(1, height - len(below) - 1)
    if len(lines) <= room + 1:
        return text
    done = [number for number, line in enumerate(lines) if "✓" in line][: len(lines) - room]
    kept = [line for number, line in enumerate(lines) if number not in done][:room]
    return "\n".join([*kept, f"({len(lines) - len(kept)} more lines; --no-watch shows them all)", *below])


class Target:
    def __init__(self, kind: Kind, name: str, namespace: str | None, context: str | None) -> None:
        export(context=context)
        context = Settings.load().context
        self.api = KubeApi(Credentials.discover(context))
        self.kind = kind
        # As kubectl prints it, a name has its kind in front.
        self.name = name.rpartition("/")[2] if name.lower().startswith(kind.name.lower()) else name
        self.namespace = namespace or default_namespace(context)

    def read(self) -> Object:
        try:
            found = self.api.get(self.kind, self.name, self.namespace) if self.name else None
        except NotServed:
            raise Refused(f"this cluster has no CRD for {self.kind.name}; see `orchestrator install`") from None
        if found is None:
            raise Refused(f"there is no {self.kind.name} {self.name!r} in the namespace {self.namespace}")
        return found

    def annotate(self, obj: Object, name: str, value: str) -> None:
        patch = {"metadata": {"uid": uid_of(obj), "annotations": {name: value}}}
        self.api.request("PATCH", self.kind.path_of(obj), patch, content_type="application/merge-patch+json")

    def wait_until(self, reached: Callable[[Object], bool]) -> bool:
        """Within the time that a running controller needs."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while not (is_reached := reached(self.read())) and time.monotonic() < deadline:
            time.sleep(0.2)
        return is_reached

    def show(self, paint: Painter, watch: bool | None) -> None:
        """Unless told otherwise, follows on a terminal only."""
        on_terminal = sys.stdout.isatty()
        pictures = self._pictures(paint, on_terminal if watch is None else watch)
        if not on_terminal:
            for number, text in enumerate(pictures):
                typer.echo(f"\n{text}" if number else text)
            return
        console, text = Console(), ""
        try:
            with Live(console=console, auto_refresh=False, transient=True) as live:
                for text in pictures:
                    live.update(
                        Text(_fitted(text, console.height - 1), no_wrap=True, overflow="ellipsis"), refresh=True
                    )
        finally:
            typer.echo(text)

    def _pictures(self, paint: Painter, follow: bool) -> Iterator[str]:
        shown = None
        while True:
            obj = self.read()
            picture = paint(self.api, obj)
            text = "\n".join(map(one_line, [*picture.lines, *self._warnings(obj)]))
            if text != shown:
                yield (shown := text)
            if picture.is_final or not follow:
                return
            time.sleep(_REFRESH_SECONDS)

    def _warnings(self, obj: Object) -> list[str]:
        try:
            events = self.api.items(
                EVENT, self.namespace, fieldSelector=f"involvedObject.uid={uid_of(obj)},type=Warning"
            )
        except KubeError as error:
            return ["", f"Warnings cannot be read: {error.cause}"]
        rows = sorted(
            (each.get("lastTimestamp") or "", each.get("reason", ""), each.get("message", "")) for each in events
        )
        return ["", "Latest warnings:", *table_lines(rows[-_WARNINGS_SHOWN:], "  ")] if rows else []
