"""Commands through Redis, so that a caller needs no cluster credentials."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.events import Event
from orchestrator.api.disruption.filters import CommandFilter, NodeFilter
from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.disruption.freeze import FreezeReport, FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, Decision
from orchestrator.api.disruption.rollout import Change, Rollout, RolloutEdit, RolloutPlan, RolloutRequest
from orchestrator.api.disruption.status import Claim, Phase, Requester, Status
from orchestrator.api.disruption.work import InFlight
from orchestrator.api.errors import Taken, Unavailable, UnknownCommand
from orchestrator.client import waiting
from orchestrator.client.identity import user_of
from orchestrator.client.transport import Transport
from orchestrator.controllers.disruption.storage import feed
from orchestrator.controllers.disruption.storage.search import CommandIndex
from orchestrator.controllers.disruption.storage.store import (
    CONTROLLER_NAME,
    CommandStore,
    Place,
    Stored,
    identities_called,
    lookup_locks,
    store_in,
)
from orchestrator.engine import presence, store

if TYPE_CHECKING:
    from orchestrator.controllers.disruption.fleet.listing import Fleet
    from orchestrator.kube.client.api import KubeApi

_MAX_UNCONFIRMED = 1000
_RECORD_SECONDS = 10
_RECORD_POLL_SECONDS = 0.02


class RedisConnection:
    """A server's callers all share one."""

    def __init__(self, url: str | None) -> None:
        if url is None:
            from orchestrator.settings import Settings

            url = Settings.load().find_redis_url()
        self.redis = store.connect(url)
        self.store = store_in(self.redis)
        self.commands = CommandStore(self.store)
        self.index = CommandIndex(self.redis)

    @cached_property
    def fleet(self) -> "Fleet":
        from orchestrator.controllers.disruption.fleet.listing import Fleet

        return Fleet(self.redis)

    def check_serves(self, api: "KubeApi") -> "KubeApi":
        """Raises Unavailable unless the credentials are for the cluster that this Redis serves."""
        from orchestrator.runtime.installation import check_is_served

        check_is_served(self.redis, api, "this client's")
        return api


class RedisTransport(Transport):
    poll_seconds = 0.1

    def __init__(
        self, requester: Requester, connection: Callable[[], RedisConnection], api: Callable[[], "KubeApi"]
    ) -> None:
        self._requester, self._connection, self._api = requester, connection, api
        self._unconfirmed: dict[str, dict[str, object]] = {}

    def submit(self, command_id: str, command: Command) -> Status:
        with self._connected() as connection:
            requester, is_cluster_user = self._signature()
            status = Status.submitted(command_id, command, store.now(connection.redis), requester)
            status.is_cluster_user = is_cluster_user or None
            stored = connection.commands.submit(status)
        self._unconfirmed[command_id] = status.request()
        for oldest in [*self._unconfirmed][:-_MAX_UNCONFIRMED]:
            self._unconfirmed.pop(oldest, None)
        if self._can_be_lost(Stored(stored)):
            stored = self._recorded(command_id)
        return self._as_submitted(stored)

    def plan(self, command: Command) -> Status:
        with self._connected() as connection:
            status = Status.submitted(f"dry-run-{uuid.uuid4()}", command, store.now(connection.redis), self._requester)
            status.dry_run = True
            connection.commands.submit(status)
        status = waiting.workers_verdict(self, status.id, waiting.PLAN_SECONDS)
        if status.phase is Phase.PENDING:
            raise Unavailable(f"no worker made the plan; {status.last_error or '`orchestrator doctor` says why'}")
        return status

    def get(self, command_id: str) -> Status:
        stored = self._read(command_id)
        if self._can_be_lost(stored):
            raise UnknownCommand(f"no worker has recorded the command {command_id!r} yet")
        return self._as_submitted(stored.status)

    def cancel(self, command_id: str, timeout: float) -> Status:
        def ask() -> None:
            with self._connected() as connection:
                connection.commands.request_cancel(command_id, self._requester.name or "")

        return waiting.cancelled(ask, lambda: self._read(command_id).status, timeout, self.poll_seconds)

    def find(self, wanted: CommandFilter, limit: int) -> list[Status]:
        return self.page(wanted, limit)[0]

    def page(self, wanted: CommandFilter, limit: int, after: Place | None = None) -> tuple[list[Status], Place | None]:
        """And where the next begins, if there is one."""
        with self._connected() as connection:
            if wanted.query().keys() <= {"open"}:
                return connection.commands.newest(limit, wanted.open, after)
            if wanted.node and wanted.query().keys() == {"open", "node"}:
                # Scripts ask this before they touch a node, so it must not say "none" while Redis is being rebuilt.
                claim = None if after else self.disrupting(wanted.node)
                return [self.get(claim.command)] if claim else [], None
            found = connection.index.find(wanted, limit, after)
        return found.items, found.older

    def nodes(self, wanted: NodeFilter) -> list[FleetNode]:
        with self._connected() as connection:
            return connection.fleet.narrowed(connection.fleet.nodes(), wanted)

    def disrupting(self, node: str) -> Claim | None:
        with self._connected() as connection:
            claims = lookup_locks(connection.redis, identities_called(node))
            if not claims and not connection.store.sync_state().rebuilt:
                raise Unavailable("which nodes are being disrupted is not known until a watcher has synced")
        return claims[0] if claims else None

    def workers(self) -> int:
        with self._connected() as connection:
            return presence.live_workers(connection.redis, CONTROLLER_NAME)

    def cluster(self) -> str | None:
        with self._connected() as connection:
            address = connection.redis.hget(store.BINDING, "address")
        return str(address) if address else None

    def stream(self, after: str | None, seconds: float) -> Iterator[Event]:
        with self._connected() as connection:
            position = feed.checked(after or feed.end(connection.redis))
            entries = feed.follow(connection.redis, position)
        yield Event(position, "ready", {})
        yield from (Event(each.position, each.kind, json.loads(each.data)) for each in entries)

    def host(self) -> str:
        return self._api().host

    def close(self) -> None:
        self._connection().redis.close()

    @contextmanager
    def _connected(self) -> Iterator[RedisConnection]:
        connection = self._connection()
        with store.reachable(connection.redis):
            yield connection

    def _read(self, command_id: str) -> Stored:
        with self._connected() as connection:
            stored = connection.commands.read(command_id)
        if stored is None:
            raise UnknownCommand(f"no command has the id {command_id!r}")
        return stored

    def _can_be_lost(self, stored: Stored) -> bool:
        """Nobody is told of a command that only a Redis without a disk has."""
        if stored.status.phase is not Phase.PENDING or stored.record_uid or stored.status.dry_run:
            return False
        with self._connected() as connection:
            return not store.is_durable(connection.redis)

    def _recorded(self, command_id: str) -> Status:
        """Returns once a worker has refused the command, or written it to the cluster."""
        deadline = time.monotonic() + _RECORD_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_RECORD_POLL_SECONDS)
            with suppress(UnknownCommand, Unavailable):
                if not self._can_be_lost(stored := self._read(command_id)):
                    return stored.status
        # A server's `get` asks the cluster too, which is too dear for every look.
        with suppress(UnknownCommand, Unavailable):
            return self.get(command_id)
        raise Unavailable(
            f"no worker has recorded the command within {_RECORD_SECONDS} s, so it may still run or be lost; "
            f"send it again with the id {command_id}"
        )

    def _signature(self) -> tuple[Requester, bool]:
        """Who submits, and whether that is their name in the cluster that this Redis serves.

        The command line goes by its kubeconfig's user, since approvals do. A service need not load a Kubernetes client.
        """
        requester = self._requester
        if requester.via == "cli":
            # Submitting needs no cluster. An approval then says that no second person was proved.
            with suppress(Unavailable):
                requester = requester._replace(name=user_of(self._api()))
                if self.host() != self.cluster():
                    self._connection().check_serves(self._api())
                return requester, True
        return requester, False

    def _as_submitted(self, status: Status) -> Status:
        """An emptied Redis takes any id, and the cluster's record of an earlier command may then take it back."""
        request = self._unconfirmed.get(status.id)
        differs = request is not None and not status.is_request(request)
        if differs or status.phase is not Phase.PENDING:
            self._unconfirmed.pop(status.id, None)
        if differs:
            raise Taken(f"the id {status.id} already belongs to a different command; choose another")
        return status

    @cached_property
    def _kube(self) -> Transport:
        """Redis cannot tell who is asking, and an approval must be somebody's. So the rest is asked of the cluster."""
        from orchestrator.client.kube import KubeTransport

        return KubeTransport(self._requester, self._connection, self._api)

    def rollouts(self) -> list[Rollout]:
        return self._kube.rollouts()

    def rollout(self, name: str) -> Rollout:
        return self._kube.rollout(name)

    def plan_rollout(self, request: RolloutRequest) -> RolloutPlan:
        return self._kube.plan_rollout(request)

    def rollout_nodes(self, request: RolloutRequest) -> list[str]:
        return self._kube.rollout_nodes(request)

    def start_rollout(self, request: RolloutRequest) -> Rollout:
        return self._kube.start_rollout(request)

    def edit_rollout(self, name: str, edit: RolloutEdit) -> Rollout:
        return self._kube.edit_rollout(name, edit)

    def change_rollout(self, name: str, change: Change) -> Rollout:
        return self._kube.change_rollout(name, change)

    def retrial(self, name: str) -> RolloutRequest:
        return self._kube.retrial(name)

    def decide(self, decision: ApprovalSpec) -> Decision:
        return self._kube.decide(decision)

    def freeze(self, spec: FreezeSpec) -> FreezeReport:
        return self._kube.freeze(spec)

    def unfreeze(self) -> FreezeReport:
        return self._kube.unfreeze()

    def freeze_report(self) -> FreezeReport:
        return self._kube.freeze_report()

    def in_flight(self) -> InFlight:
        return self._kube.in_flight()
