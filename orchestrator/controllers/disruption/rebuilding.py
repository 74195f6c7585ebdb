"""Restoring the locks on nodes from the records, when Redis may have lost them."""

import structlog

from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME, CommandStore
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk import Store

log = structlog.get_logger()


def rebuild_locks(api: KubeApi, store: Store, token: str) -> None:
    """Should two records name one node, the committed or else the older keeps it, and the other rolls back."""
    statuses = []
    for record in api.items(records.DISRUPTION):
        try:
            statuses.append(records.status_of(record))
        except Exception as error:  # every command waits for this rebuild, so no one record may fail it
            log.warning("cannot read a record", name=name_of(record), error=str(error))
            statuses += records.nodes_held_by(record)
    unfinished = [status for status in statuses if status.admitted_at and not status.phase.is_final]
    unfinished.sort(key=lambda status: (status.committed_at is None, status.admitted_at))
    commands = CommandStore(store)
    commands.count_replacements(statuses)
    commands.note_extras(node for status in statuses for node in status.nodes)
    commands.replace_locks(token, unfinished)
    # Release 6eb06fa kept here the nodes of each budget that allowed no disruption.
    store.redis.delete(Store.key(CONTROLLER_NAME, "held-by-pdb"))
