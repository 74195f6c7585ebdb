"""Answers a Query, whose creator's rights an admission policy has checked, and a request in Redis for a plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import orjson

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.query import LIFETIME, Answer, QuerySpec
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.api.errors import OrchestratorError, TooLarge, Unavailable
from orchestrator.api.findings import Finding
from orchestrator.controllers.disruption import diagnosis
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.fleet.listing import Fleet, place_of
from orchestrator.controllers.disruption.rollout.preview import plan_rollout
from orchestrator.controllers.disruption.storage import plans
from orchestrator.controllers.disruption.storage.queries import QUERY
from orchestrator.controllers.disruption.storage.record import requester_of
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.kube import access
from orchestrator.kube.objects.meta import created_at, uid_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.kube.objects.trimming import Cached, whole
from orchestrator.sdk import Context, Done, Outcome, Wait, Watch

# Each page takes a look at the whole fleet, so there should be few.
_NODES_IN_A_PAGE = 10_000
_COMMANDS_WITH_ERRORS = 500
_PLAN_POLL = timedelta(milliseconds=50)
_LONGEST_PLAN = timedelta(seconds=30)
# By default etcd takes 1.5 MiB.
_OBJECT_BYTES = 1_400_000
_TOO_LONG = "the whole plan does not fit in an object of the cluster; ask with --server, or for fewer nodes"


def _trim(query: Unstructured) -> Unstructured:
    """The cache need only know that there is an answer."""
    return {**whole(query), "status": {"answer": ""} if "status" in query else {}}


WATCH = Watch(Cached(QUERY, _trim))


def reconcile(name: str, context: Context) -> Outcome:
    if name.startswith(plans.MARK):
        return _answer_in_redis(name, context)
    query = context.cluster.get(WATCH.cached, name)
    return _answer_query(query, context) if query else Done()


def _answer_in_redis(name: str, context: Context) -> Outcome:
    answer = _new_answer(context)
    with _noting_problem(answer):
        if (request := plans.request_of(context.store, name)) is None:
            return Done()
        answer.rollout = plan_rollout(context, request)
    plans.put_answer(context.store, name, answer)
    return Done()


def _answer_query(query: Unstructured, context: Context) -> Outcome:
    expires = created_at(query) + LIFETIME
    if context.now() >= expires:
        context.cluster.delete(QUERY, query)
        return Done()
    if not query["status"]:
        answer = _new_answer(context)
        with _noting_problem(answer):
            if not _fill_in(answer, query, context):
                return Wait(context.now() + _PLAN_POLL)
        room = _OBJECT_BYTES - len(orjson.dumps(query["spec"]))
        context.cluster.set_status(QUERY, query, {"answer": _packed_within(answer, room)})
    return Wait(expires)


def _new_answer(context: Context) -> Answer:
    return Answer(
        workers=context.store.workers(),
        installation=context.store.installation(),
        namespace=settings().namespace,
        dashboard_service=settings().dashboard_service,
    )


@contextmanager
def _noting_problem(answer: Answer) -> Iterator[None]:
    try:
        yield
    except OrchestratorError as error:
        answer.problem = type(error).__name__, str(error)


def _packed_within(answer: Answer, room: int) -> str:
    """Nodes are left for the next page. Of a rollout's plan, only the list of pods may be cut."""
    while len(text := answer.packed()) > room and len(answer.nodes) > 1:
        answer.nodes = answer.nodes[: len(answer.nodes) // 2]
        answer.next = place_of(answer.nodes[-1])
    if len(text) <= room or not (answer.rollout and (plan := answer.rollout.plan)):
        return text
    total, warnings = len(plan.pods), plan.warnings
    while len(text) > room and plan.pods:
        plan.pods = plan.pods[: len(plan.pods) // 2]
        plan.warnings = [f"only {len(plan.pods)} of the {total} pods are listed, since {_TOO_LONG}", *warnings]
        text = answer.packed()
    if len(text) > room:
        answer.rollout, answer.problem = None, (TooLarge.__name__, _TOO_LONG)
        return answer.packed()
    return text


def _fill_in(answer: Answer, query: Unstructured, context: Context) -> bool:
    """Returns False while a plan is being made."""
    spec, commands = QuerySpec.parse(query["spec"]), CommandStore(context.store)
    if spec.plan:
        answer.status = _dry_run(spec.plan, query, context)
        return answer.status.phase is not Phase.PENDING
    if spec.rollout:
        answer.rollout = plan_rollout(context, spec.rollout)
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
