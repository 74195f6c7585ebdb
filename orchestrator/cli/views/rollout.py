"""Starts, changes and shows rollouts for the command line."""

import time
from collections.abc import Callable
from datetime import datetime

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from orchestrator.api.disruption.rollout import Change, Rollout, RolloutEdit, RolloutPhase, RolloutRequest, Stage
from orchestrator.api.durations import format_duration
from orchestrator.api.errors import InvalidInput, OrchestratorError, Refused, Unavailable, UnknownRollout
from orchestrator.cli.connection import Rollouts
from orchestrator.cli.flags.common import Format
from orchestrator.cli.views.output import note, one_line, print_gates, print_json, print_plan, print_table

_POLL_SECONDS = 0.5
_RESPONSE_SECONDS = 10
_OUTAGE_SECONDS = 120


def _estimate(rollout: Rollout) -> str:
    return f" (about {format_duration(rollout.time_left)} of work to go)" if rollout.time_left else ""


class RolloutView:
    def __init__(self, source: Rollouts, output: Format) -> None:
        self.source = source
        self._output = output

    def preview(self, request: RolloutRequest) -> None:
        answer = self.source.plan(request)
        if self._output is Format.JSON:
            print_json(answer.document())
        elif answer.plan:
            typer.echo(f"Nodes, in order: {', '.join(answer.nodes)}\n")
            print_plan(answer.plan, request.command.terminate_first)
        if answer.plan and any(not each.overridden for each in answer.plan.blockers):
            raise typer.Exit(Refused.exit_code)

    def create(self, request: RolloutRequest, wait: bool) -> None:
        name = self.source.create(request).name
        if not self._await(name, lambda _: True):
            queued = f"no worker has taken up rollout {name}; it begins when one does, unless you cancel it"
            if wait:
                raise Unavailable(queued)
            note(queued)
        if wait:
            self.follow(name)
        else:
            self._summarize(name)

    def change(self, name: str | None, change: Change) -> None:
        name = self.source.change(name or self._only_unfinished(), change).name
        if change == "cancel":
            self._await(name, lambda each: each.phase.is_final)
            confirmed = bool(self.source.get(name).reason)
        else:
            going = RolloutPhase.PAUSED if change == "resume" else RolloutPhase.RUNNING
            confirmed = self._await(name, lambda each: each.phase is not going)
        if not confirmed:
            note("no worker has acted on this yet; it is recorded in the cluster, and holds when one does")
        self._summarize(name)

    def edit(self, name: str | None, edit: RolloutEdit) -> None:
        self._summarize(self.source.edit(name or self._only_unfinished(), edit).name)

    def list_all(self) -> None:
        rollouts = self.source.all()
        if self._output is Format.JSON:
            print_json([each.document() for each in rollouts])
        elif rollouts:
            rows = [(each.name, each.phase, each.progress, each.message) for each in rollouts]
            print_table([("NAME", "PHASE", "DONE", "MESSAGE"), *rows])
        else:
            note("no rollouts")

    def newest(self) -> str:
        rollouts = self.source.all()
        if not rollouts:
            raise Refused("there is no rollout")
        if len(unfinished := [each.name for each in rollouts if not each.phase.is_final]) > 1:
            note(f"showing the newest of the unfinished rollouts {', '.join(sorted(unfinished))}")
        return unfinished[0] if unfinished else rollouts[0].name

    def report(self, name: str) -> None:
        rollout = self._summarize(name)
        if self._output is Format.JSON:
            return
        if rollout.remedy:
            typer.echo(one_line(f"To unblock: {rollout.remedy}"))
        print_gates(rollout.gates)
        if left := [node for node in rollout.nodes if node.stage is not Stage.DONE]:
            rows = [
                (each.name, each.group or "-", each.stage, each.command or "-", each.message or "") for each in left
            ]
            typer.echo()
            print_table([("NODE", "GROUP", "STAGE", "COMMAND", "DETAIL"), *rows])

    def follow(self, name: str) -> None:
        """Exits as the rollout ends. A terminal gets a bar; a log gets a line for each change."""
        status = self.source.get(name)
        # Only the message gives way on a narrow terminal.
        message = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        columns = (
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=message),
        )
        bar = Progress(*columns, transient=True, expand=True)
        live = bar.console.is_terminal and self._output is Format.TEXT
        task, shown, seen = bar.add_task(name), "", time.monotonic()
        remedy = None
        try:
            if live:
                bar.start()
            while True:
                try:
                    status, seen = self.source.get(name), time.monotonic()
                except UnknownRollout:
                    raise OrchestratorError(f"rollout {name} was deleted, which cancels it") from None
                except Unavailable:
                    if time.monotonic() - seen > _OUTAGE_SECONDS:
                        raise
                if status.phase.is_final:
                    break
                if status.phase is not RolloutPhase.PENDING:
                    text = one_line(f"{status.phase}  {status.message}{_estimate(status)}")
                    bar.update(task, total=len(status.nodes), completed=len(status.at(Stage.DONE)), description=text)
                    if not live and self._output is Format.TEXT and text != shown:
                        typer.echo(f"{datetime.now().astimezone():%H:%M:%S}  {status.progress}  {text}")
                    shown = text
                    if status.remedy and status.remedy != remedy and self._output is Format.TEXT:
                        note(f"to unblock: {status.remedy}")
                    remedy = status.remedy
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            note(f"the rollout goes on; `orchestrator rollout cancel {name}` ends it")
            raise
        finally:
            if live:
                bar.stop()
        self.report(name)
        if status.phase is not RolloutPhase.SUCCEEDED:
            raise typer.Exit(Refused.exit_code if status.phase is RolloutPhase.REFUSED else 1)

    def _summarize(self, name: str) -> Rollout:
        rollout = self.source.get(name)
        if self._output is Format.JSON:
            print_json(rollout.document())
        else:
            typer.echo(one_line(f"{name}  {rollout.phase}  {rollout.progress}  {rollout.message}{_estimate(rollout)}"))
        return rollout

    def _await(self, name: str, reached: Callable[[Rollout], bool]) -> bool:
        deadline = time.monotonic() + _RESPONSE_SECONDS
        while time.monotonic() < deadline:
            rollout = self.source.get(name)
            if rollout.phase is not RolloutPhase.PENDING and reached(rollout):
                return True
            time.sleep(_POLL_SECONDS / 5)
        return False

    def _only_unfinished(self) -> str:
        names = sorted(each.name for each in self.source.all() if not each.phase.is_final)
        if not names:
            raise Refused("no rollout is unfinished")
        if len(names) > 1:
            raise InvalidInput(f"name one of the unfinished rollouts: {', '.join(names)}")
        return names[0]
