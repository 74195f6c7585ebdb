"""One object in the cluster, and showing its description once or for as long as it changes."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from orchestrator.api.errors import Refused
from orchestrator.cli.views.events import list_events
from orchestrator.cli.views.output import one_line, table_lines
from orchestrator.client.identity import own_api
from orchestrator.client.waiting import until
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import default_namespace
from orchestrator.kube.client.errors import KubeError, NotServed
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import uid_of
from orchestrator.kube.objects.shapes import Named, Unstructured
from orchestrator.settings import Settings

_REFRESH_SECONDS = 1
_WAIT_SECONDS = 30
_WARNINGS_SHOWN = 3

SYMBOLS = {"idle": "○", "busy": "●", "good": "✓", "bad": "✗"}


class Description(NamedTuple):
    lines: list[str]
    is_final: bool


Describer = Callable[[KubeApi, Unstructured], Description]


class _Frame(NamedTuple):
    lines: list[str]
    warnings: list[str]

    @property
    def text(self) -> str:
        return "\n".join([*self.lines, *self.warnings])


def _fitted(frame: _Frame, height: int) -> str:
    """Rows that are done are left out first, and then the last rows. The warnings below them stay."""
    lines, below = frame
    room = max(1, height - len(below) - 1)
    if len(lines) <= room + 1:
        return frame.text
    done = [number for number, line in enumerate(lines) if SYMBOLS["good"] in line][: len(lines) - room]
    kept = [line for number, line in enumerate(lines) if number not in done][:room]
    return "\n".join([*kept, f"({len(lines) - len(kept)} more lines; --no-watch shows them all)", *below])


class Target:
    def __init__(self, kind: Kind[Unstructured], name: str, namespace: str | None, context: str | None) -> None:
        context = context or Settings.load().context
        self.api = own_api(context)
        self.kind = kind
        # As kubectl prints it, a name has its kind in front.
        self.name = name.rpartition("/")[2] if name.lower().startswith(kind.name.lower()) else name
        self.namespace = namespace or default_namespace(context)

    def read(self) -> Unstructured:
        try:
            found = self.api.get(self.kind, self.name, self.namespace) if self.name else None
        except NotServed:
            raise Refused(f"this cluster has no CRD for {self.kind.name}; see `orchestrator install`") from None
        if found is None:
            raise Refused(f"there is no {self.kind.name} {self.name!r} in the namespace {self.namespace}")
        return found

    def annotate(self, obj: Named, name: str, value: str) -> None:
        patch = {"metadata": {"uid": uid_of(obj), "annotations": {name: value}}}
        self.api.request("PATCH", self.kind.path_of(obj), patch, content_type="application/merge-patch+json")

    def wait_until(self, reached: Callable[[Unstructured], bool]) -> bool:
        """Returns False after longer than a running controller would need."""
        return reached(until(self.read, reached, _WAIT_SECONDS, 0.2))

    def show(self, describe: Describer, watch: bool | None) -> None:
        """Unless told otherwise, follows on a terminal only."""
        on_terminal = sys.stdout.isatty()
        frames = self._frames(describe, on_terminal if watch is None else watch)
        if not on_terminal:
            for number, frame in enumerate(frames):
                typer.echo(f"\n{frame.text}" if number else frame.text)
            return
        console, frame = Console(), _Frame([], [])
        try:
            with Live(console=console, auto_refresh=False, transient=True) as live:
                for frame in frames:
                    live.update(
                        Text(_fitted(frame, console.height - 1), no_wrap=True, overflow="ellipsis"), refresh=True
                    )
        finally:
            typer.echo(frame.text)

    def _frames(self, describe: Describer, follow: bool) -> Iterator[_Frame]:
        shown = None
        while True:
            obj = self.read()
            description = describe(self.api, obj)
            frame = _Frame(list(map(one_line, description.lines)), list(map(one_line, self._warnings(obj))))
            if frame != shown:
                yield (shown := frame)
            if description.is_final or not follow:
                return
            time.sleep(_REFRESH_SECONDS)

    def _warnings(self, obj: Named) -> list[str]:
        try:
            events = list_events(self.api, self.namespace, f"involvedObject.uid={uid_of(obj)},type=Warning")
        except KubeError as error:
            return ["", f"Warnings cannot be read: {error.cause}"]
        rows = sorted(
            (each.get("lastTimestamp") or "", each.get("reason", ""), each.get("message", "")) for each in events
        )
        return ["", "Latest warnings:", *table_lines(rows[-_WARNINGS_SHOWN:], "  ")] if rows else []
