"""Commands and node locks in Redis. The client imports this module, so it stays light."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Final, cast

from pydantic import ValidationError
from redis import Redis
from redis.client import Pipeline

from orchestrator.api.disruption.command import MAX_OPEN_COMMANDS
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Claim, NodeResult, NodeState, Role, Status
from orchestrator.api.errors import Overloaded, Unreadable
from orchestrator.controllers.disruption.storage import feed
from orchestrator.sdk import Fenced, Increment, Store

if TYPE_CHECKING:
    from orchestrator.sdk import Context

CONTROLLER_NAME, FIRST_TASK = "disruption", "admit"
FORMAT_VERSION: Final = 3
EARLIER_VERSIONS = (1, 2)
FORMAT_VERSIONS = (*EARLIER_VERSIONS, FORMAT_VERSION)
# How the scopes begin of the shares that a command holds only while it moves a workload's pods.
MOVES = "moves/"
RETENTION = timedelta(days=7)

TOO_MANY = f"{MAX_OPEN_COMMANDS} commands are open already, which is the limit; wait for some, or cancel them"
_FENCED = "another process took over, or Redis is being rebuilt"
_LOCKS, _HELD, _ALL, OPEN_KEY = (
    Store.key(CONTROLLER_NAME, name) for name in ("claims", "held", "commands", "unfinished")
)
# In the order of `store.lua`.
_KEYS = (_LOCKS, _HELD, _ALL, OPEN_KEY, Store.METRICS_KEY, Store.key(CONTROLLER_NAME, "reserved"), feed.KEY)

# Where a command stands in a listing: when it was submitted, and its id.
Place = tuple[float, str]


class Damaged(Unreadable):
    """Unlike a newer copy, this one may be replaced from the command's record."""


@dataclass(frozen=True)
class Stored:
    """Redis's copy of a command. Once there is a record, that is the truth and this may lag behind it."""

    status: Status
    record_uid: str = ""
    record_version: str = ""
    # Who asked to cancel it.
    cancel: str = ""

    @classmethod
    def parse(cls, command_id: str, fields: dict[str, str]) -> Stored:
        if fields.get("version", "") not in map(str, FORMAT_VERSIONS):
            raise Unreadable(f"command {command_id} was stored by a newer release; upgrade to read it")
        try:
            status = Status.model_validate_json(fields.get("status", ""))
        except ValidationError:
            raise Damaged(f"the stored copy of command {command_id} is damaged") from None
        status.last_error = fields.get("error") or None
        if int(fields["version"]) in EARLIER_VERSIONS:
            status.earlier_defaults = True
        return cls(status, fields.get("record_uid", ""), fields.get("record_version", ""), fields.get("cancel", ""))


@dataclass(frozen=True)
class Quota:
    """A share that a command wants of something that commands compete for, such as a NodePool's budget."""

    scope: str
    wanted: dict[str, float]
    blocker: Blocker
    # Without a limit the share is only noted, for commands that do have one.
    limit: float | None = None
    # What the cluster shows as used already.
    observed: dict[str, float] = field(default_factory=dict)


def identities(node: NodeResult) -> list[str]:
    """Every key under which a machine is locked. A NodeClaim has a name before it has a provider ID."""
    keys = [
        node.provider_id or (node.node_uid and f"uid/{node.node_uid}"),
        node.node and f"node/{node.node}",
        node.node_claim and f"nodeclaim/{node.node_claim}",
        _machine_key(node),
    ]
    return [key for key in keys if key]


def identities_called(name: str) -> list[str]:
    """For a provider ID, or the name of a Node or a NodeClaim."""
    return [name, f"node/{name}", f"nodeclaim/{name}"]


def held_identities(nodes: Iterable[NodeResult]) -> list[tuple[str, Role]]:
    return [(identity, node.role) for node in nodes if node.state != NodeState.GONE for identity in identities(node)]


def _machine_key(node: NodeResult) -> str | None:
    return node.machine_id and f"machine/{node.provider}/{node.machine_id}"


def group_lock_of(node: NodeResult) -> str:
    return f"group/{node.provider}/{node.group}"


def holds_scope_of(node: NodeResult) -> str:
    return f"holds/{node.provider}/{node.group}"


def lookup_locks(redis: Redis, keys: Sequence[str]) -> list[Claim]:
    found: Any = redis.hmget(_LOCKS, keys) if keys else []
    return [_parse_lock(lock) for lock in found if lock]


def open_count(redis: Redis) -> int:
    return redis.zcard(OPEN_KEY)


def open_ids(redis: Redis) -> list[str]:
    return cast(list[str], redis.zrange(OPEN_KEY, 0, -1))


def listed_ids(redis: Redis) -> list[str]:
    return cast(list[str], redis.zrange(_ALL, 0, -1))


def node_locks(redis: Redis) -> dict[str, str]:
    """The command that holds each Node, by its name."""
    found: Any = redis.hgetall(_LOCKS)
    return {key.removeprefix("node/"): lock.partition(":")[2] for key, lock in found.items() if key.startswith("node/")}


def oldest_open_seconds(store: Store) -> float:
    oldest: Any = store.redis.zrange(OPEN_KEY, 0, 0, withscores=True)
    return max(0, store.now().timestamp() - float(oldest[0][1])) if oldest else 0


def store_in(redis: Redis) -> Store:
    """For a client or a server, neither of which runs the controller."""
    return Store.of(redis, CONTROLLER_NAME, FIRST_TASK)


class CommandStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis
        self._script = store.script(__package__, "store.lua")

    def read(self, command_id: str) -> Stored | None:
        fields: Any = self._redis.hgetall(_command_key(command_id))
        return Stored.parse(command_id, fields) if fields else None

    def newest(
        self, limit: int, only_open: bool = False, after: Place | None = None
    ) -> tuple[list[Status], Place | None]:
        """One page, and where the next begins, if there is one."""
        index, (since, last_id) = OPEN_KEY if only_open else _ALL, after or (math.inf, "")
        # Among commands of one millisecond, Redis sorts by id.
        ties = self._redis.zcount(index, since, since)
        found: Any = self._redis.zrevrangebyscore(index, since, "-inf", 0, limit + ties + 1, withscores=True)
        places = [(at, name) for name, at in found if (at, name) < (since, last_id)]
        return self.read_many([name for _, name in places[:limit]]), places[limit - 1] if len(places) > limit else None

    def read_many(self, command_ids: Sequence[str]) -> list[Status]:
        """Without those that are gone or cannot be read."""
        pipeline = self._redis.pipeline(transaction=False)
        for command_id in command_ids:
            pipeline.hgetall(_command_key(command_id))
        statuses = []
        for command_id, fields in zip(command_ids, pipeline.execute(), strict=True):
            with suppress(Unreadable):
                statuses.append(Stored.parse(command_id, fields).status)
        return statuses

    def submit(self, status: Status, sender: Context | None = None) -> Status:
        """Stores the command unless its id is taken. Returns the one that has the id."""
        transaction = self._redis.pipeline()
        fence = (sender.key, sender.token) if sender else ("", "")
        self._run("submit", status.id, *fence, MAX_OPEN_COMMANDS, *_columns(status), transaction=transaction)
        (reply,) = self._store.wake([status.id], transaction)
        if reply is None:
            raise Fenced(_FENCED)
        if not reply:
            raise Overloaded(TOO_MANY)
        return Stored.parse(status.id, dict(zip(reply[::2], reply[1::2], strict=True))).status

    def is_inherited(self, command_id: str) -> bool:
        """Whether it was submitted to a master that this Redis has since taken over from."""
        return bool(self._run("inherited", command_id))

    def request_cancel(self, command_id: str, requester: str) -> None:
        transaction = self._redis.pipeline()
        self._run("cancel", command_id, requester, transaction=transaction)
        self._store.wake([command_id], transaction)

    def lock(self, context: Context, nodes: Sequence[NodeResult]) -> tuple[NodeResult, Claim] | None:
        """Locks all the nodes or none. Returns one that is taken, and by whom."""
        conflict = self._fenced(context, "lock", json.dumps(_locks(context.key, nodes)))
        if not conflict:
            return None
        identity, holder = conflict
        return next(node for node in nodes if identity in identities(node)), _parse_lock(holder)

    def exceeded(self, command_id: str, quotas: Sequence[Quota]) -> list[Blocker]:
        return _blockers(quotas, self._run("exceeded", command_id, _encode(quotas))) if quotas else []

    def reserve(self, context: Context, quotas: Sequence[Quota]) -> list[Blocker]:
        """Reserves every share, or else none and says why."""
        return _blockers(quotas, self._fenced(context, "reserve", _encode(quotas))) if quotas else []

    def keep_shares(self, context: Context, prefix: str, scopes: Collection[str]) -> None:
        """Gives back its shares in the scopes that begin so, but for these."""
        self._fenced(context, "keep_shares", prefix, json.dumps(dict.fromkeys(scopes, True)))

    def unlock(self, context: Context, nodes: Sequence[NodeResult]) -> None:
        self._fenced(context, "unlock", *(identity for node in nodes for identity in identities(node)))

    def lock_group(self, context: Context, node: NodeResult) -> str | None:
        """Returns the command that holds the lock on the machine's group, if that is another."""
        conflict = self._fenced(context, "lock", json.dumps([_group_lock(context.key, node)]))
        return _parse_lock(conflict[1]).command if conflict else None

    def unlock_group(self, context: Context, node: NodeResult) -> None:
        self._fenced(context, "unlock", group_lock_of(node))

    def group_holder(self, node: NodeResult) -> str | None:
        return next((each.command for each in lookup_locks(self._redis, [group_lock_of(node)])), None)

    def holds(self, node: NodeResult, but: str | None = None) -> frozenset[str]:
        """What open commands have protected or suspended in the machine's group."""
        holders = [each for each in self._run("sharers", "", holds_scope_of(node)) if each != but]
        alike = (each for status in self.read_many(holders) for each in status.nodes if each.group == node.group)
        return frozenset(item for each in alike if each.scaling for item in each.scaling.holds)

    def unread_holder(self, node: NodeResult) -> str | None:
        """One whose holds are not known. After a loss of Redis, each command's copy returns with its first pass."""
        holders = self._run("sharers", "", holds_scope_of(node))
        return min({*holders} - {each.id for each in self.read_many(holders)}, default=None)

    def note_extras(self, nodes: Iterable[NodeResult]) -> None:
        pipeline = self._redis.pipeline()
        for node in nodes:
            if node.needed_by and node.machine_id:
                pipeline.sadd(_extras_key(node), node.machine_id)
                pipeline.expire(_extras_key(node), RETENTION)
        pipeline.execute()

    def extras(self, node: NodeResult) -> frozenset[str]:
        """The extra machines that commands have lately left in the machine's group."""
        return frozenset(cast(set[str], self._redis.smembers(_extras_key(node))))

    def count_replacements(self, commands: Iterable[Status]) -> None:
        """Those of a committed command, and any that a command has had made, are no other command's new nodes."""
        pipeline = self._redis.pipeline(transaction=False)
        for status in commands:
            brought = (each for each in status.nodes if each.role != "candidate" and each.state != NodeState.SUPERSEDED)
            for node in (each for each in brought if status.committed_at or each.replaces):
                for key in _counted_keys(node):
                    pipeline.set(key, status.id, ex=RETENTION)
        pipeline.execute()

    def is_counted(self, node: NodeResult) -> bool:
        return bool(self._redis.exists(*_counted_keys(node)))

    def save(self, context: Context, copy: Stored, increments: Sequence[Increment]) -> None:
        """Saving a finished command releases its node locks."""
        record = (copy.record_uid, copy.record_version)
        self._fenced(context, "save", *record, json.dumps(increments), *_columns(copy.status))

    def note_error(self, context: Context, error: str) -> None:
        """Kept out of the record, since the usual error is that the cluster cannot be reached."""
        self._fenced(context, "error", error)

    def forget(self, context: Context) -> None:
        self._fenced(context, "forget")

    def replace_locks(self, epoch_token: str, commands: Sequence[Status]) -> None:
        """Where two commands name one node, the first gets it."""
        locks = [pair for status in commands for pair in _locks(status.id, status.nodes)]
        for status in commands:
            locks += [_group_lock(status.id, node) for node in status.nodes if node.scaling and node.scaling.has_lock]
        shares = [(status.id, *share) for status in commands for share in (status.reservations or {}).items()]
        if self._run("rebuild", "", epoch_token, json.dumps(locks), json.dumps(shares)) is None:
            raise Fenced(_FENCED)

    def _fenced(self, context: Context, operation: str, *arguments: str | float) -> Any:
        if (reply := self._run(operation, context.key, context.token, *arguments)) is None:
            raise Fenced(_FENCED)
        return reply

    def _run(
        self, operation: str, command_id: str, *arguments: str | float, transaction: Pipeline | None = None
    ) -> Any:
        keys = [self._store.entries_key, self._store.state_key, *_KEYS, _command_key(command_id)]
        return self._script(keys, [operation, command_id, *arguments], transaction)


def _command_key(command_id: str) -> str:
    return Store.key(CONTROLLER_NAME, "command", command_id)


def as_text(status: Status) -> str:
    return status.model_dump_json(exclude_none=True, exclude={"last_error"})


def _columns(status: Status) -> tuple[int, str, float, str, str, int]:
    listing = "hidden" if status.dry_run else "finished" if status.phase.is_final else "open"
    return FORMAT_VERSION, as_text(status), status.submitted_at.timestamp(), listing, status.news(), feed.LENGTH


def _encode(quotas: Sequence[Quota]) -> str:
    return json.dumps([{**vars(quota), "blocker": None} for quota in quotas])


def _blockers(quotas: Sequence[Quota], exceeded: list[tuple[int, str]]) -> list[Blocker]:
    blockers = []
    for position, other in exceeded:
        blocker = quotas[position].blocker
        shared = f"; command {other} holds a share" if other else ""
        blockers.append(blocker.model_copy(update={"message": blocker.message + shared}))
    return blockers


def _locks(command_id: str, nodes: Iterable[NodeResult]) -> list[tuple[str, str]]:
    return [(identity, f"{role}:{command_id}") for identity, role in held_identities(nodes)]


def _group_lock(command_id: str, node: NodeResult) -> tuple[str, str]:
    """Always in the candidate's role, which is the one that a command can unlock before it ends."""
    return group_lock_of(node), f"candidate:{command_id}"


def _extras_key(node: NodeResult) -> str:
    return Store.key(CONTROLLER_NAME, "extras", f"{node.provider}/{node.group}")


def _counted_keys(node: NodeResult) -> list[str]:
    return [Store.key(CONTROLLER_NAME, "counted", each) for each in (node.node_uid, _machine_key(node)) if each]


def _parse_lock(text: str) -> Claim:
    role, _, command = text.partition(":")
    return Claim.model_validate({"command": command, "role": role})
