"""Everything through the API server, under the rights of the kubeconfig's user."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.events import Event
from orchestrator.api.disruption.filters import CommandFilter, NodeFilter
from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.disruption.query import NodePage, QuerySpec
from orchestrator.api.disruption.rollout import RolloutPlan, RolloutRequest
from orchestrator.api.disruption.status import Claim, Phase, Requester, Status
from orchestrator.api.disruption.work import InFlight
from orchestrator.api.errors import Taken, Unavailable, UnknownCommand, Unreadable
from orchestrator.client import in_flight, queries, waiting
from orchestrator.client.arguments import as_given
from orchestrator.client.kube import KubeObjects
from orchestrator.controllers.disruption.storage import search
from orchestrator.controllers.disruption.storage.record import (
    CANCELLED_BY,
    DISRUPTION,
    SUBMITTED_AT,
    status_of,
    submitted_at,
)
from orchestrator.controllers.disruption.storage.store import held_identities, identities_called
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Unstructured


class KubeconfigTransport(KubeObjects):
    """A command is a Disruption object from the start, so it needs neither Redis nor a worker to be accepted."""

    poll_seconds = 0.25
    records_cancellations = True

    def __init__(self, requester: Requester, api: Callable[[], KubeApi]) -> None:
        self._requester, self._api = requester, api

    def submit(self, command_id: str, command: Command) -> Status:
        # Without a time, since the API server's clock is better than ours. It has the record deleted when that is old.
        metadata = {"name": command_id, "annotations": {SUBMITTED_AT: ""}}
        try:
            return status_of(self._create(DISRUPTION, metadata, as_given(command)))
        except Conflict:
            earlier = self.get(command_id)
        if not earlier.is_request(command.request()):
            raise Taken(f"the id {command_id} already belongs to a different command; choose another")
        return earlier

    def plan(self, command: Command) -> Status:
        status = queries.ask(self._api(), QuerySpec(plan=command)).status
        assert status
        return status

    def plan_rollout(self, request: RolloutRequest) -> RolloutPlan:
        planned = queries.ask(self._api(), QuerySpec(rollout=request)).rollout
        assert planned
        return planned

    def get(self, command_id: str) -> Status:
        if record := self._find(DISRUPTION, command_id):
            return status_of(record)
        # One that came through Redis has a record only once it is admitted.
        status = queries.ask(self._api(), QuerySpec(command=command_id)).status
        if status is None:
            raise UnknownCommand(f"no command has the id {command_id!r}")
        if status.phase is Phase.PENDING:
            raise Unavailable(f"command {command_id} is only in Redis so far, and may yet run; try again")
        return status

    def cancel(self, command_id: str, timeout: float) -> Status:
        def ask() -> None:
            record = self._find(DISRUPTION, command_id)
            if record and not status_of(record).phase.is_final and CANCELLED_BY not in annotations_of(record):
                patch = {"metadata": {"annotations": {CANCELLED_BY: self._caller}}}
                self._write(DISRUPTION, "PATCH", DISRUPTION.path(command_id), patch)

        return waiting.cancelled(ask, lambda: self.get(command_id), timeout, self.poll_seconds)

    def find(self, wanted: CommandFilter, limit: int) -> list[Status]:
        return list(islice(self._matching(wanted), limit))

    def nodes(self, wanted: NodeFilter) -> list[FleetNode]:
        found, after = [], None
        while True:
            answer = queries.ask(self._api(), QuerySpec(nodes=NodePage(filter=wanted, after=after)))
            found += answer.nodes
            if (after := answer.next) is None:
                return found

    def disrupting(self, node: str) -> Claim | None:
        names = identities_called(node)
        for status in self._matching(CommandFilter(open=True)):
            for identity, role in held_identities(status.nodes):
                if identity in names:
                    return Claim(command=status.id, role=role)
        return None

    def workers(self) -> int:
        with suppress(queries.NoAnswer):
            return queries.ask(self._api(), QuerySpec()).workers
        return 0

    def cluster(self) -> str | None:
        return self.host()

    def stream(self, after: str | None, seconds: float) -> Iterator[Event]:
        raise Unavailable("events need the HTTP API or Redis")

    def in_flight(self) -> InFlight:
        with suppress(queries.NoAnswer):
            return self._in_flight([], queries.ask(self._api(), QuerySpec(errors=True)).errors, has_workers=True)
        return self._in_flight([], {}, has_workers=False)

    def close(self) -> None:
        pass

    def _matching(self, wanted: CommandFilter) -> Iterator[Status]:
        """Newest first. A record is read only when its turn has come, since a week's can be thousands."""
        records = self._list(DISRUPTION)
        if wanted.open:
            records = list(filter(in_flight.is_open, records))
        for _, simultaneous in groupby(sorted(records, key=submitted_at, reverse=True), submitted_at):
            yield from search.newest_matching(_readable(simultaneous), wanted)


def _readable(records: Iterable[Unstructured]) -> Iterator[Status]:
    for record in records:
        with suppress(Unreadable):
            yield status_of(record)
