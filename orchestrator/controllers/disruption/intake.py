"""The Celery task by which other services submit a command."""

from collections.abc import Mapping

import structlog

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.status import Requester, Status
from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.sdk import Store

log = structlog.get_logger()


def submit(store: Store, task_id: str, document: object, sender: str | None) -> None:
    """The `orchestrator.submit` task. Its sender hears nothing back, so a refusal is stored to be read by id."""
    now, requester = store.now(), Requester(sender if isinstance(sender, str) else None, "celery")
    given = document.get("id") if isinstance(document, Mapping) else None
    command_id = given if isinstance(given, str) and 0 < len(given) <= 253 and "/" not in given else task_id
    try:
        if isinstance(document, Mapping) and given is None:
            document = {**document, "id": task_id}
        status = Status.submitted(command_id, Command.parse(document), now, requester)
    except InvalidInput as error:
        status = Status.malformed(command_id, str(error), now, requester)
    stored = CommandStore(store).submit(status)
    if not stored.is_request(status.request()):
        taken = f"the id {command_id} already belongs to a different command"
        log.warning("refused a submission", task=task_id, message=taken)
        CommandStore(store).submit(Status.malformed(task_id, taken, now, requester))
