"""The client of Python programs, the command line and the HTTP server."""

import builtins
import math
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self

from orchestrator.api.disruption.command import Command, node_reference
from orchestrator.api.disruption.events import Event
from orchestrator.api.disruption.filters import CommandFilter, NodeFilter
from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.disruption.freeze import FreezeReport, FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, Decision
from orchestrator.api.disruption.rollout import Rollout, RolloutEdit, RolloutPlan, RolloutRequest
from orchestrator.api.disruption.status import Claim, Phase, Status
from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.client import choice, waiting
from orchestrator.client.arguments import parse
from orchestrator.client.transport import Transport

__all__ = ["Claim", "Client", "Command", "Phase", "Rollout", "Status"]

_STREAM_SECONDS = 30
_ROLLOUT_POLL_SECONDS = 0.5


class Client:
    """Safe to share between threads. Every method raises Unavailable when what it needs cannot be reached."""

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        transport: Transport | None = None,
    ) -> None:
        """The URL is that of Redis or of the HTTP API.

        Without one: `ORCHESTRATOR_REDIS_URL`, or else the embedded Redis of `orchestrator up`.
        """
        self.transport = transport or choice.for_url(redis_url, token, ca_file)
        self.rollouts = Rollouts(self.transport)

    def submit(self, command: Command | Mapping[str, Any] | None = None, /, **fields: Any) -> Status:
        """Stores a command, given as a model, a document or keywords, and returns once it cannot be lost.

        Raises InvalidInput if it is malformed, and Refused if its id belongs to a different command.
        """
        command = parse(Command, command, fields)
        # Chosen here, so that the request can be repeated if its answer is lost.
        return self.transport.submit(command.id or str(uuid.uuid4()), command)

    def plan(self, command: Command | Mapping[str, Any] | None = None, /, **fields: Any) -> Status:
        """A dry run, which changes nothing. The status has a `plan`, and is Refused if the command would be."""
        return self.transport.plan(parse(Command, command, fields))

    def get(self, command_id: str) -> Status:
        """Raises UnknownCommand."""
        return self.transport.get(command_id)

    def verdict(self, command_id: str, timeout: float = 10) -> Status:
        """Waits up to `timeout` seconds for the command to be admitted or refused. It may still be Pending."""
        return waiting.verdict(self.transport, command_id, timeout)

    def wait(self, command_id: str, timeout: float | None = None) -> Status:
        """Returns the finished command, however it ended. Raises TimeoutError after `timeout` seconds."""
        *_, last = self.follow(command_id, timeout)
        return last

    def follow(self, command_id: str, timeout: float | None = None) -> Iterator[Status]:
        """Like `wait`, but yields the status whenever it has changed."""
        states = waiting.changes(lambda: self.get(command_id), timeout, self.transport.poll_seconds)
        return waiting.to_the_end(f"command {command_id}", states)

    def cancel(self, command_id: str, timeout: float = 10) -> Status:
        """Asks for a rollback, and waits up to `timeout` seconds for a worker to begin it.

        Raises Refused if its machines have been told to end or reboot. If the status returned is still Waiting or
        Terminating, and its reason is not Returning, the request is in Redis but not confirmed.
        """
        return self.transport.cancel(command_id, timeout)

    def disrupting(self, node: str) -> Claim | None:
        """The open command that has the node lock on a Node name, NodeClaim name or provider ID, if any does."""
        try:
            name = node_reference(node)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        return self.transport.disrupting(name)

    def workers(self) -> int:
        """How many worker processes are alive to take commands."""
        return self.transport.workers()

    def cluster(self) -> str | None:
        """The address of the cluster that commands act on, once a worker has said so."""
        return self.transport.cluster()

    def list(self, limit: int = 100, only_open: bool = False, **filters: Any) -> builtins.list[Status]:
        """The newest commands first. The filters are `phase`, `rollout`, `node` and `q`."""
        if limit < 1:
            raise InvalidInput("the limit must be at least 1")
        return self.transport.find(parse(CommandFilter, {"open": only_open}, filters), limit)

    def nodes(self, **filters: Any) -> builtins.list[FleetNode]:
        """The oldest first. The filters are `pool`, `zone`, `provider`, `selector`, `older_than`, `only` and `q`."""
        return self.transport.nodes(parse(NodeFilter, None, filters))

    def approve(self, subject: str, gate: str, comment: str | None = None) -> Decision:
        """Lets a command or a rollout pass the approval gate that it is waiting at."""
        return self._decide(subject=subject, gate=gate, comment=comment, approved=True)

    def reject(self, subject: str, gate: str, comment: str | None = None) -> Decision:
        return self._decide(subject=subject, gate=gate, comment=comment, approved=False)

    def freeze(self, reason: str | None = None) -> FreezeReport:
        return self.transport.freeze(FreezeSpec.parse({"reason": reason}))

    def unfreeze(self) -> FreezeReport:
        return self.transport.unfreeze()

    def events(self, after: str | None = None, timeout: float | None = None) -> Iterator[Event]:
        """Yields `ready`, and then each change of a command or rollout, for `timeout` seconds or for ever."""
        seen, is_open = time.monotonic(), False
        deadline = seen + (math.inf if timeout is None else timeout)
        while True:
            try:
                for event in self.transport.stream(after, max(0, min(_STREAM_SECONDS, deadline - time.monotonic()))):
                    if event.kind != "ready" or not is_open:
                        yield event
                    after, is_open, seen = event.id, True, time.monotonic()
            except Unavailable:
                if not is_open or time.monotonic() - seen > waiting.OUTAGE_SECONDS + _STREAM_SECONDS:
                    raise
            if time.monotonic() >= deadline:
                return
            time.sleep(self.transport.poll_seconds)

    def close(self) -> None:
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decide(self, **fields: object) -> Decision:
        return self.transport.decide(ApprovalSpec.parse(fields))


def connect(server: str | None = None, redis_url: str | None = None, context: str | None = None) -> Client:
    """The command line's client."""
    return Client(transport=choice.for_flags(server, redis_url, context))


class Rollouts:
    """`Client.rollouts`. A method that takes a name raises UnknownRollout."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def start(self, spec: RolloutRequest | Mapping[str, Any] | None = None, /, **fields: Any) -> Rollout:
        """The same `name` and spec again return the same rollout."""
        return self._transport.start_rollout(parse(RolloutRequest, spec, fields))

    def plan(self, spec: RolloutRequest | Mapping[str, Any] | None = None, /, **fields: Any) -> RolloutPlan:
        return self._transport.plan_rollout(parse(RolloutRequest, spec, fields))

    def get(self, name: str) -> Rollout:
        return self._transport.rollout(name)

    def list(self) -> builtins.list[Rollout]:
        """The newest first."""
        return self._transport.rollouts()

    def wait(self, name: str, timeout: float | None = None) -> Rollout:
        """Returns the finished rollout, however it ended. Raises TimeoutError after `timeout` seconds."""
        *_, last = self.follow(name, timeout)
        return last

    def follow(self, name: str, timeout: float | None = None) -> Iterator[Rollout]:
        """Like `wait`, but yields the rollout whenever it has changed."""
        states = waiting.changes(lambda: self.get(name), timeout, _ROLLOUT_POLL_SECONDS)
        return waiting.to_the_end(f"rollout {name}", states)

    def edit(self, name: str, **fields: Any) -> Rollout:
        """Changes the pace of a rollout that has not ended. None removes a field."""
        return self._transport.edit_rollout(name, parse(RolloutEdit, None, fields))

    def pause(self, name: str) -> Rollout:
        return self._transport.change_rollout(name, "pause")

    def resume(self, name: str) -> Rollout:
        return self._transport.change_rollout(name, "resume")

    def cancel(self, name: str) -> Rollout:
        return self._transport.change_rollout(name, "cancel")

    def retry(self, name: str) -> Rollout:
        """Starts another like it, of its failed nodes alone."""
        return self._transport.start_rollout(self._transport.retrial(name))
