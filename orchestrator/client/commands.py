"""Commands through Redis, so that a caller needs no cluster credentials."""

import copy
import getpass
import os
import socket
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic.alias_generators import to_camel

from orchestrator.api.disruption.command import Command, node_reference
from orchestrator.api.disruption.status import Claim, Phase, Requester, Status
from orchestrator.api.errors import (
    InvalidInput,
    Taken,
    TooLate,
    Unavailable,
    UnknownCommand,
)
from orchestrator.client.waiter import OUTAGE_SECONDS, Waiter
from orchestrator.controllers.disruption.storage.store import QUEUE, CommandStore, lookup_locks
from orchestrator.engine import epoch, presence, store, wakeups
from orchestrator.engine.work_queue import WorkQueue

_MAX_UNCONFIRMED = 1000


def local_user() -> str:
    """Who this process says it is. Nothing checks that."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user need have no name
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def _parse(command: Command | Mapping[str, Any] | None, fields: Mapping[str, Any]) -> Command:
    document = command.document() if isinstance(command, Command) else command or {}
    if fields and isinstance(document, Mapping):
        document = {**document, **{to_camel(name) if "_" in name else name: value for name, value in fields.items()}}
    return Command.parse(document)


def _is_past_cancelling(status: Status) -> bool:
    return not status.can_be_cancelled


class Client(Waiter):
    """Safe to share between threads. Every method raises Unavailable when Redis cannot be reached."""

    def __init__(self, redis_url: str | None = None) -> None:
        """Without a URL: `ORCHESTRATOR_REDIS_URL`, or else the embedded Redis of `orchestrator up`."""
        if redis_url is None:
            from orchestrator.settings import Settings

            redis_url = Settings.load().find_redis_url()
        self._redis = store.connect(redis_url)
        self._work_queue = WorkQueue(self._redis, QUEUE)
        self._commands = CommandStore(self._work_queue)
        self._unconfirmed: dict[str, dict[str, object]] = {}
        self._requester = Requester(local_user(), "python")

    def submit(self, command: Command | Mapping[str, Any] | None = None, /, **fields: Any) -> Status:
        """Stores a command, given as a model, a document or keywords, and returns without waiting.

        Raises InvalidInput if it is malformed, and Refused if its id belongs to a different command.
        """
        parsed = _parse(command, fields)
        with store.reachable(self._redis):
            status = Status.submitted(parsed.id or str(uuid.uuid4()), parsed, store.now(self._redis), self._requester)
            stored, messages = self._commands.submit(status)
        wakeups.publish(self._work_queue, messages)
        self._unconfirmed[status.id] = status.request()
        for oldest in [*self._unconfirmed][:-_MAX_UNCONFIRMED]:
            self._unconfirmed.pop(oldest, None)
        return self._as_submitted(stored)

    def plan(self, command: Command | Mapping[str, Any] | None = None, /, **fields: Any) -> Status:
        """A dry run, which changes nothing. The status has a `plan`, and is Refused if the command would be."""
        parsed = _parse(command, fields)
        with store.reachable(self._redis):
            status = Status.submitted(f"dry-run-{uuid.uuid4()}", parsed, store.now(self._redis), self._requester)
            status.dry_run = True
            wakeups.publish(self._work_queue, self._commands.submit(status)[1])
        status = self.verdict(status.id, 3)
        if status.phase is Phase.PENDING and self.workers():
            status = self.verdict(status.id, OUTAGE_SECONDS)
        if status.phase is Phase.PENDING:
            raise Unavailable("no worker made the plan; `orchestrator doctor` says why")
        return status

    def get(self, command_id: str) -> Status:
        """Raises UnknownCommand."""
        with store.reachable(self._redis):
            stored = self._commands.read(command_id)
        if stored is None:
            raise UnknownCommand(f"no command has the id {command_id!r}")
        return self._as_submitted(stored.status)

    def cancel(self, command_id: str, timeout: float = 10) -> Status:
        """Asks for a rollback, and waits up to `timeout` seconds for a worker to begin it.

        Raises Refused if the command has passed its commit point, unless it is a drain, which stops evicting. If
        the status returned is still Waiting or Terminating, the request is in Redis but not confirmed.
        """
        status, deadline = self.get(command_id), time.monotonic() + timeout
        while True:
            # Asked anew each time, since Redis may lose the request before a worker sees it.
            with store.reachable(self._redis), suppress(UnknownCommand):
                if self._commands.read(command_id):
                    wakeups.publish(
                        self._work_queue, self._commands.request_cancel(command_id, self._requester.name or "")
                    )
                status = self._until(command_id, _is_past_cancelling, min(1, deadline - time.monotonic()))
            if _is_past_cancelling(status) or time.monotonic() >= deadline:
                break
            time.sleep(self._poll_seconds)
        if status.committed_at and status.phase is not Phase.CANCELLED and not status.can_be_cancelled:
            raise TooLate(f"too late to cancel {command_id}: it is past its commit point ({status.phase})")
        return status

    def disrupting(self, node: str) -> Claim | None:
        """The open command that has the node lock on a Node name, NodeClaim name or provider ID, if any does."""
        try:
            name = node_reference(node)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        with store.reachable(self._redis):
            claims = lookup_locks(self._redis, [name, f"node/{name}", f"nodeclaim/{name}"])
            if not claims and not epoch.sync_state(self._work_queue).rebuilt:
                raise Unavailable("which nodes are being disrupted is not known until a watcher has synced")
        return claims[0] if claims else None

    def workers(self) -> int:
        """How many worker processes are alive to take commands."""
        with store.reachable(self._redis):
            return presence.live_workers(self._redis, QUEUE.name)

    def cluster(self) -> str | None:
        """The address of the cluster that commands sent to this Redis act on, once a worker has said so."""
        with store.reachable(self._redis):
            address = self._redis.hget(store.BINDING, "address")
        return str(address) if address else None

    def list(self, limit: int = 100, only_open: bool = False) -> list[Status]:
        """The newest commands first."""
        if limit < 1:
            raise InvalidInput("the limit must be at least 1")
        with store.reachable(self._redis):
            return self._commands.newest(limit, only_open)[0]

    def close(self) -> None:
        self._redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _as_submitted(self, status: Status) -> Status:
        """An emptied Redis takes any id, and the cluster's record of an earlier command may then take it back."""
        request = self._unconfirmed.get(status.id)
        differs = request is not None and request != status.request()
        if differs or status.phase is not Phase.PENDING:
            self._unconfirmed.pop(status.id, None)
        if differs:
            raise Taken(f"the id {status.id} already belongs to a different command; choose another")
        return status


def acting_for(client: Client, requester: Requester) -> Client:
    """The same connections, under another name. For our own ways in, and no part of the public interface."""
    agent = copy.copy(client)
    agent._requester, agent._unconfirmed = requester, {}
    return agent
