"""Answers a Query. An admission policy has checked that its creator may ask that."""

from datetime import timedelta

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.query import LIFETIME, Answer, QuerySpec
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.api.errors import OrchestratorError, Unavailable
from orchestrator.api.findings import Finding
from orchestrator.controllers.disruption import diagnosis
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.fleet.listing import Fleet
from orchestrator.controllers.disruption.storage.queries import QUERY
from orchestrator.controllers.disruption.storage.record import requester_of
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.kube import access
from orchestrator.kube.objects.meta import created_at, uid_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.kube.objects.trimming import Cached, whole
from orchestrator.sdk import Context, Done, Outcome, Wait, Watch

_NODES_IN_A_PAGE = 1000
_COMMANDS_WITH_ERRORS = 500
_PLAN_POLL = timedelta(milliseconds=50)
_LONGEST_PLAN = timedelta(seconds=30)


def _trim(query: Unstructured) -> Unstructured:
    """The cache need only know that there is an answer."""
    return {**whole(query), "status": {"answer": ""} if "status" in query else {}}


WATCH = Watch(Cached(QUERY, _trim))


def reconcile(query: Unstructured, context: Context) -> Outcome:
    expires = created_at(query) + LIFETIME
    if context.now() >= expires:
        context.cluster.delete(QUERY, query)
        return Done()
    if not query["status"]:
        answer = Answer(
            workers=context.store.workers(),
            installation=context.store.installation(),
            namespace=settings().namespace,
            dashboard_service=settings().dashboard_service,
        )
        try:
            if not _fill_in(answer, query, context):
                return Wait(context.now() + _PLAN_POLL)
        except OrchestratorError as error:
            answer.problem = type(error).__name__, str(error)
        context.cluster.set_status(QUERY, query, {"answer": answer.packed()})
    return Wait(expires)


def _fill_in(answer: Answer, query: Unstructured, context: Context) -> bool:
    """Returns False while a plan is being made."""
    spec, commands = QuerySpec.parse(query["spec"]), CommandStore(context.store)
    if spec.plan:
        answer.status = _dry_run(spec.plan, query, context)
        return answer.status.phase is not Phase.PENDING
    if spec.command and (stored := commands.read(spec.command)):
        answer.status = stored.status
    if spec.nodes:
        answer.nodes, answer.next = Fleet(context.store.redis).page(
            spec.nodes.filter, _NODES_IN_A_PAGE, spec.nodes.after
        )
    if spec.errors:
        open_commands, _ = commands.newest(_COMMANDS_WITH_ERRORS, only_open=True)
        answer.errors = {each.id: each.last_error for each in open_commands if each.last_error}
    if spec.checks is not None:
        answer.findings = [*context.store.findings(spec.checks), *_own_findings(context)]
    return True


def _dry_run(command: Command, query: Unstructured, context: Context) -> Status:
    commands, command_id = CommandStore(context.store), f"dry-run-{uid_of(query)}"
    if (stored := commands.read(command_id)) is None:
        status = Status.submitted(command_id, command, context.now(), requester_of(query))
        status.dry_run = True
        return commands.submit(status, context)
    if stored.status.phase is Phase.PENDING and context.now() > stored.status.submitted_at + _LONGEST_PLAN:
        raise Unavailable(f"no worker made the plan; {stored.status.last_error or '`orchestrator doctor` says why'}")
    return stored.status


def _own_findings(context: Context) -> list[Finding]:
    """These depend on the workers' credentials and settings, which the person who asks does not have."""
    api = context.cluster.api
    return [
        access.finding(api, diagnosis.PERMISSIONS, settings().namespace, "the workers"),
        *(Finding("ok", "disruption", each) for each in diagnosis.facts(api)),
        *(Finding("warn", "disruption", each) for each in diagnosis.warnings(api)),
    ]
