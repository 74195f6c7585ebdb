"""Where a command's state comes from, and the order in which it is saved."""

from typing import Self

import structlog

from orchestrator.api.disruption.command import is_command_id
from orchestrator.api.disruption.status import Ending, Phase, Status
from orchestrator.controllers.disruption import metrics
from orchestrator.controllers.disruption.errors import Cancelled
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.record import DISRUPTION, RECORDS, Finalized
from orchestrator.controllers.disruption.storage.store import CommandStore, Damaged, Stored, as_text
from orchestrator.kube.objects.meta import cached_annotations, is_deleting, uid_of, version_of
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sdk import Cluster, Context

log = structlog.get_logger()


class StoredCommand:
    """The record is written first, guarded by its resourceVersion, and Redis follows."""

    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        copy: Stored | None,
        status: Status,
        record: Finalized | None = None,
        recorded: JsonObject | None = None,
    ) -> None:
        """`recorded` is the progress that the record has."""
        self.context = context
        self.cluster = cluster
        self.id = context.key
        self.status = status
        self.record = record
        self.commands = CommandStore(context.store)
        self.last_error = copy.status.last_error if copy else None
        self._cancel = copy.cancel if copy else ""
        # As text, since comparing that costs a fortieth of keeping a copy of the model.
        self._saved = (as_text(copy.status), copy.record_uid, copy.record_version) if copy else None
        self._recorded = recorded
        status.last_error = None
        self._record_uid = uid_of(record) if record else copy.record_uid if copy else ""

    @classmethod
    def load(cls, context: Context, cluster: Cluster) -> Self | None:
        """Returns None if neither Redis nor the cluster knows the id."""
        try:
            copy = CommandStore(context.store).read(context.key)
        except Damaged:
            if not is_command_id(context.key) or cluster.live(DISRUPTION, context.key) is None:
                raise
            copy = None
        if copy and (copy.record_uid or copy.status.phase.is_final) and is_command_id(context.key):
            seen = cluster.get(RECORDS, context.key)
            if seen is None and copy.status.phase.is_final:
                return cls(context, cluster, copy, copy.status)
            if seen and version_of(seen) == copy.record_version and copy.status.admitted_at:
                return cls(context, cluster, copy, copy.status, seen, records.progress_of(copy.status))

        record = cluster.live(DISRUPTION, context.key) if is_command_id(context.key) else None
        if copy and record and copy.record_uid not in ("", uid_of(record)) and not copy.status.phase.is_final:
            record = None  # a namesake, which must wait until this command has been wound up
        if record is None:
            return cls(context, cluster, copy, copy.status) if copy else None
        if copy and "status" not in record and records.submitted_at(record) == copy.status.submitted_at:
            # Were this record taken for a new submission, one created late would revive a cancelled command.
            return cls(context, cluster, copy, copy.status, record)
        return cls(context, cluster, copy, records.status_of(record), record, records.progress_in(record))

    def check_not_cancelled(self, fresh: bool = False) -> None:
        if self.status.can_be_cancelled and (why := self.cancellation(fresh)):
            raise Cancelled(why)

    def cancellation(self, fresh: bool = False) -> str | None:
        copy = self.commands.read(self.id) if fresh else None
        recorded = cached_annotations(self.record).get(records.CANCELLED_BY) if self.record else None
        if requester := recorded or (copy.cancel if copy else self._cancel):
            return f"cancelled on request of {requester}"
        if is_deleting(self.record) if self.record else self._record_uid:
            return "cancelled because its Disruption object was deleted"
        return None

    def save(self) -> None:
        self._save(self.status)

    def enter(
        self, phase: Phase, reason: str, message: str, activity: str | None = None, ending: Ending | None = None
    ) -> None:
        """Takes effect only if the record accepts it, so a commit and a rollback cannot both happen."""
        status = self.status.copy_to_enter()
        status.enter(phase, reason, message, self.context.now(), activity, ending)
        self._save(status)
        log.info(phase, reason=str(reason), message=message)
        if phase.is_final and self.record:
            warning = phase in (Phase.FAILED, Phase.REFUSED)
            self.cluster.announce(DISRUPTION, self.record, f"Disruption{phase}", message, warning)

    def clear_error(self) -> None:
        if self.last_error:
            self.commands.note_error(self.context, "")

    def _save(self, status: Status) -> None:
        progress = records.progress_of(status)
        if self.record and status.phase is not Phase.PENDING and progress != self._recorded:
            conditions = records.conditions_for(status, self.record)
            self.record = self.cluster.set_status(DISRUPTION, self.record, progress | conditions)
            self._recorded = progress
        self.status = status
        if self.record:
            self._record_uid = uid_of(self.record)
        version = version_of(self.record) if self.record else ""
        after = (as_text(status), self._record_uid, version)
        if after != self._saved:
            before = Status.model_validate_json(self._saved[0]) if self._saved else None
            counts = metrics.increments(before, status) if before and before.submitted_at == status.submitted_at else []
            self.commands.save(self.context, Stored(status, self._record_uid, version), counts)
            self._saved = after
