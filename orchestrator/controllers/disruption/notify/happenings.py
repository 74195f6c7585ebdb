"""What there is to tell, worked out from the records. No step sends anything, so none can wait for it or lose it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from orchestrator.api.disruption.gate import approval_hint
from orchestrator.api.disruption.notifier import EventType, Notification, NotifierSpec
from orchestrator.api.disruption.policy import PolicyPhase
from orchestrator.api.disruption.rollout import Hold, RolloutStatus
from orchestrator.api.disruption.status import Status
from orchestrator.api.errors import Unreadable
from orchestrator.api.foreign_text import clean
from orchestrator.api.wording import counted
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage import rollouts
from orchestrator.controllers.disruption.storage.notifiers import notification_id
from orchestrator.controllers.disruption.storage.policies import POLICIES
from orchestrator.controllers.disruption.storage.record import DISRUPTION, POLICY, RECORDS, CachedRecord
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT, ROLLOUTS
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.kube.objects.indexes import ALL
from orchestrator.kube.objects.meta import cached_labels, name_of, uid_of
from orchestrator.kube.objects.shapes import Named
from orchestrator.sdk import Cluster

# An index of the commands' records, of which a week's may be too many to read.
BY_END = "ended"
_UNFINISHED = "not"
_MESSAGE_LENGTH = 500
_TEXTS = ("message", "remedy")

_Kind = Literal["command", "rollout", "policy"]


class Happening(NamedTuple):
    """It lies in the future if something would then be stuck."""

    at: datetime
    type: EventType
    kind: _Kind
    name: str
    uid: str

    @property
    def id(self) -> str:
        return notification_id(self.uid, self.type, self.at)


def hour_of_end(record: CachedRecord) -> list[str]:
    finished = record["status"].get("finishedAt")
    return [_hour(datetime.fromisoformat(finished)) if finished else _UNFINISHED]


def _hour(moment: datetime) -> str:
    return str(int(moment.timestamp()) // 3600)


@dataclass(frozen=True)
class Happenings:
    cluster: Cluster
    commands: CommandStore
    spec: NotifierSpec
    now: datetime

    def after(self, moment: datetime) -> list[Happening]:
        """Oldest first."""
        cluster, policy = self.cluster, self.spec.policy
        hours = [_UNFINISHED, *map(str, range(int(_hour(moment)), int(_hour(self.now)) + 1))]
        ours = [each for each in cluster.find(ROLLOUTS, ALL, ALL) if policy in (None, cached_labels(each).get(POLICY))]
        names = set(map(name_of, ours))
        found = [*self._of_policies(), *(each for rollout in ours for each in self._of_rollout(rollout))]
        for record in (each for hour in hours for each in cluster.find(RECORDS, BY_END, hour)):
            if not policy or record["spec"].get("rollout") in names:
                found += self._of_command(record, is_alone=record["spec"].get("rollout") not in names)
        return sorted(each for each in found if each.at > moment and each.type in self.spec.events)

    def _of_command(self, record: CachedRecord, is_alone: bool) -> Iterator[Happening]:
        """A rollout speaks for its commands, but for their approvals."""
        status = record["status"]
        yield from _at(record, "command", "needsApproval", *record["approvals"])
        if is_alone:
            yield from _at(record, "command", "started", status.get("admittedAt"))
            yield from _at(record, "command", "ended", status.get("finishedAt"))
        if is_alone and "finishedAt" not in status and "stuck" in self.spec.events:
            with suppress(Unreadable):
                if (copy := self.commands.read(name_of(record))) and not copy.status.frozen_at:
                    since = copy.status.waiting_since.isoformat()
                    yield from _at(record, "command", "stuck", since, delay=self.spec.stuck_after)

    def _of_rollout(self, rollout: CachedRecord) -> Iterator[Happening]:
        status = rollout["status"]
        yield from _at(rollout, "rollout", "needsApproval", *rollout["approvals"])
        yield from _at(rollout, "rollout", "ended", status.get("finishedAt"))
        if status.get("phase") not in ("Pending", "Refused"):
            yield from _at(rollout, "rollout", "started", status.get("startedAt"))
        if "finishedAt" not in status and status.get("hold") in (None, Hold.GATES):
            yield from _at(rollout, "rollout", "stuck", status.get("since"), delay=self.spec.stuck_after)

    def _of_policies(self) -> Iterator[Happening]:
        for policy in self.cluster.find(POLICIES, ALL, ALL):
            status = policy.get("status") or {}
            if self.spec.policy in (None, name_of(policy)) and status.get("phase") == PolicyPhase.HALTED:
                yield from _at(policy, "policy", "stuck", status.get("since"))

    def describe(self, happening: Happening) -> Notification | None:
        """None if its object has gone since, or cannot be read."""
        name, fields = happening.name, None
        with suppress(Unreadable):
            if happening.kind == "policy" and (policy := self.cluster.get(POLICIES, name)):
                fields = {field: policy["status"].get(field) for field in ("phase", "reason", "message")}
            elif happening.kind == "rollout" and (rollout := self.cluster.live(NODE_ROLLOUT, name)):
                progress = rollouts.status_of(rollout, self.now)
                work = f"{rollout['spec'].get('action')} {counted(len(progress.nodes), 'node')}"
                fields = _fields(happening, progress, work, records.requester_of(rollout).name)
            elif happening.kind == "command" and (record := self.cluster.live(DISRUPTION, name)):
                status = records.status_of(record)
                work = f"{'replace' if status.launch else status.action} {', '.join(status.candidates)}"
                fields = _fields(happening, status, work, status.requested_by)
        if fields is None:
            return None
        known = {"id": happening.id, "time": happening.at, **happening._asdict()}
        # A status also quotes callers, approvers and pods.
        texts = {each: clean(str(fields[each]), limit=_MESSAGE_LENGTH) for each in _TEXTS if fields.get(each)}
        return Notification.model_validate({**known, **fields, "message": "", **texts})


def _at(
    obj: Named, kind: _Kind, event: EventType, *times: str | None, delay: timedelta = timedelta()
) -> Iterator[Happening]:
    for time in filter(None, times):
        yield Happening(datetime.fromisoformat(time) + delay, event, kind, name_of(obj), uid_of(obj))


def _fields(
    happening: Happening, status: Status | RolloutStatus, work: str, requester: str | None
) -> dict[str, object]:
    asked = f"{requester or 'someone unnamed'} asked to {work}"
    if happening.type == "started":
        return {"phase": "Waiting" if isinstance(status, Status) else "Running", "message": asked}
    if happening.type == "needsApproval":
        return {"phase": status.phase, "message": asked, "remedy": approval_hint(happening.name, status.gates)}
    return {"phase": status.phase, "reason": status.reason, "message": status.message, "remedy": status.remedy}
