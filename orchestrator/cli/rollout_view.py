"""Reads, changes and shows NodeRollouts for the command line."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from orchestrator.api.command import is_command_id
from orchestrator.api.errors import InvalidInput, OrchestratorError, Refused, Unavailable
from orchestrator.api.plan import Plan
from orchestrator.api.rollout import RolloutPhase, RolloutSpec, RolloutStatus, Stage
from orchestrator.cli.options import Format
from orchestrator.cli.output import note, one_line, print_json, print_plan, print_table
from orchestrator.client import Client
from orchestrator.controllers.disruption.rollout.record import NODE_ROLLOUT, choose, label_selector, unfit
from orchestrator.kube.api import KubeApi
from orchestrator.kube.credentials import Credentials
from orchestrator.kube.errors import Conflict, KubeError, NotServed
from orchestrator.kube.objects import NODE, Object, created_at, name_of
from orchestrator.settings import Settings

_POLL_SECONDS = 0.5
_RESPONSE_SECONDS = 10
_OUTAGE_SECONDS = 120


class Rollouts:
    def __init__(self, output: Format) -> None:
        self._api = KubeApi(Credentials.discover(Settings.load().context))
        self._output = output
        self.host = self._api.host
        try:
            next(self._api.pages(NODE_ROLLOUT, limit="1"))
        except NotServed:
            raise Unavailable(f"{self.host} has no NodeRollouts; run `orchestrator up` or `install` first") from None

    def choose(self, spec: RolloutSpec) -> list[str]:
        try:
            nodes = choose(spec, self._api.items(NODE, labelSelector=label_selector(spec)), datetime.now(UTC))
        except KubeError as error:
            if error.status == 400:
                raise InvalidInput(f"--selector: {error.answer}") from None
            raise
        if problem := unfit(spec, nodes):
            raise Refused(problem)
        return [name_of(node) for node in nodes]

    def preview(self, name: str, spec: RolloutSpec, nodes: list[str]) -> None:
        """Each node's plan as if it were the next to go, merged into one."""
        with Client() as client, ThreadPoolExecutor(8) as pool:
            statuses = list(pool.map(lambda node: client.plan(spec.command_for(name, node)), nodes))
        plans = [status.plan for status in statuses if status.plan]
        plan = Plan(
            node_claims=[claim for each in plans for claim in each.node_claims],
            pods=[pod for each in plans for pod in each.pods],
            outages=list(dict.fromkeys(outage for each in plans for outage in each.outages)),
            blockers=list({blocker.message: blocker for each in plans for blocker in each.blockers}.values()),
        )
        if self._output is Format.JSON:
            print_json({"nodes": nodes, "plan": plan.document()})
        else:
            typer.echo(f"Nodes, in order: {', '.join(nodes)}\n")
            print_plan(plan, spec.command.terminate_first)

    def create(self, name: str, spec: RolloutSpec, wait: bool) -> None:
        try:
            self._api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": name}, spec=spec.document()))
        except Conflict:
            raise Refused(f"there is already a rollout named {name}") from None
        if not self._await(name, lambda _: True):
            queued = f"no worker has taken up rollout {name}; it begins when one does, unless you cancel it"
            if wait:
                raise Unavailable(queued)
            note(queued)
        if wait:
            self.follow(name)
        else:
            self._summarize(name)

    def change(self, name: str | None, spec: Object) -> None:
        name = name or self._only_unfinished()
        status = _status(self._read(name))
        if status and status.phase.is_final:
            raise Refused(f"rollout {name} has already ended: {status.phase}")
        self._api.request("PATCH", NODE_ROLLOUT.path(name), {"spec": spec}, content_type="application/merge-patch+json")
        going = RolloutPhase.PAUSED if spec.get("paused") is False else RolloutPhase.RUNNING
        if "cancelled" in spec:
            self._await(name, lambda each: each.phase.is_final)
            seen = _status(self._read(name))
            confirmed = bool(seen and seen.reason)
        else:
            confirmed = self._await(name, lambda each: each.phase is not going)
        if not confirmed:
            note("no worker has acted on this yet; it is recorded in the cluster, and holds when one does")
        self._summarize(name)

    def newest(self) -> str:
        records = self._api.items(NODE_ROLLOUT)
        if not records:
            raise Refused("there is no rollout")
        if len(unfinished := [name_of(each) for each in records if _is_unfinished(each)]) > 1:
            note(f"showing the newest of the unfinished rollouts {', '.join(unfinished)}")
        return name_of(max(records, key=lambda each: (_is_unfinished(each), created_at(each), name_of(each))))

    def report(self, name: str) -> None:
        self._summarize(name)
        status = _status(self._read(name))
        left = [node for node in status.nodes if node.stage is not Stage.DONE] if status else []
        if left and self._output is Format.TEXT:
            rows = [
                (each.name, each.group or "-", each.stage, each.command or "-", each.message or "") for each in left
            ]
            typer.echo()
            print_table([("NODE", "GROUP", "STAGE", "COMMAND", "DETAIL"), *rows])

    def follow(self, name: str) -> None:
        """Exits as the rollout ends. A terminal gets a bar; a log gets a line for each change."""
        self._read(name)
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
        try:
            if live:
                bar.start()
            while True:
                try:
                    status, seen = _status(self._read(name)), time.monotonic()
                except Refused:
                    raise OrchestratorError(f"rollout {name} was deleted, which cancels it") from None
                except KubeError:
                    if time.monotonic() - seen > _OUTAGE_SECONDS:
                        raise
                    status = None
                if status and status.phase.is_final:
                    break
                if status:
                    text = one_line(f"{status.phase}  {status.message}")
                    bar.update(task, total=len(status.nodes), completed=len(status.at(Stage.DONE)), description=text)
                    if not live and self._output is Format.TEXT and text != shown:
                        typer.echo(f"{datetime.now().astimezone():%H:%M:%S}  {status.progress}  {text}")
                    shown = text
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

    def _summarize(self, name: str) -> None:
        record = self._read(name)
        status = _status(record)
        if self._output is Format.JSON:
            print_json({"name": name, **record["spec"], **(status.document() if status else {"phase": "Pending"})})
        elif status:
            typer.echo(one_line(f"{name}  {status.phase}  {status.progress}  {status.message}"))
        else:
            typer.echo(f"{name}  Pending  waiting for a worker")

    def _await(self, name: str, reached: Callable[[RolloutStatus], bool]) -> bool:
        deadline = time.monotonic() + _RESPONSE_SECONDS
        while time.monotonic() < deadline:
            status = _status(self._read(name))
            if status and reached(status):
                return True
            time.sleep(_POLL_SECONDS / 5)
        return False

    def _only_unfinished(self) -> str:
        names = [name_of(record) for record in self._api.items(NODE_ROLLOUT) if _is_unfinished(record)]
        if not names:
            raise Refused("no rollout is unfinished")
        if len(names) > 1:
            raise InvalidInput(f"name one of the unfinished rollouts: {', '.join(names)}")
        return names[0]

    def _read(self, name: str) -> Object:
        record = self._api.get(NODE_ROLLOUT, name) if is_command_id(name) else None
        if record is None:
            raise Refused(f"there is no rollout named {name}")
        return record


def _status(record: Object) -> RolloutStatus | None:
    return RolloutStatus.parse(record["status"]) if "status" in record else None


def _is_unfinished(record: Object) -> bool:
    return "finishedAt" not in record.get("status", {})
