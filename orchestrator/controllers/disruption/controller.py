"""Registers the disruption controller."""

from collections.abc import Mapping
from functools import partial

import structlog

from orchestrator.api.disruption.budget import NodeBudgetSpec
from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.freeze import FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, GateSpec
from orchestrator.api.disruption.notifier import NotifierSpec
from orchestrator.api.disruption.policy import PolicySpec
from orchestrator.api.disruption.rollout import RolloutSpec
from orchestrator.api.disruption.status import Requester, Status
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Model
from orchestrator.controllers.disruption import diagnosis, gauges, metrics
from orchestrator.controllers.disruption.access import admission_policies
from orchestrator.controllers.disruption.checks import node_budgets
from orchestrator.controllers.disruption.command.runner import reconcile as reconcile_command
from orchestrator.controllers.disruption.fleet import pdbs
from orchestrator.controllers.disruption.gates import record as gates
from orchestrator.controllers.disruption.notify.reconcile import reconcile as reconcile_notifier
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.policy.reconcile import reconcile as reconcile_policy
from orchestrator.controllers.disruption.rollout.reconcile import reconcile as reconcile_rollout
from orchestrator.controllers.disruption.storage import freeze, notifiers, rollouts
from orchestrator.controllers.disruption.storage import policies as node_policies
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME, CommandStore
from orchestrator.controllers.disruption.watches import WATCHES
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Backoff, Cluster, Context, Next, Outcome, Store
from orchestrator.sdk.fields import from_fields

log = structlog.get_logger()


# They share the work queue with commands, whose ids have no slash. Each key begins with the name of its task.
_OTHERS = {
    "rollout": reconcile_rollout,
    "policy": reconcile_policy,
    "notify": reconcile_notifier,
    "pdb": pdbs.reconcile,
}
_SPECS: dict[Kind, type[Model]] = {
    records.DISRUPTION: Command,
    rollouts.NODE_ROLLOUT: RolloutSpec,
    node_budgets.NODE_BUDGET: NodeBudgetSpec,
    gates.GATE: GateSpec,
    gates.APPROVAL: ApprovalSpec,
    node_policies.NODE_POLICY: PolicySpec,
    notifiers.NOTIFIER: NotifierSpec,
    freeze.FREEZE: FreezeSpec,
}


def reconcile(context: Context, cluster: Cluster) -> Outcome:
    task, slash, name = context.key.partition("/")
    if not slash or task not in _OTHERS:
        return reconcile_command(context, cluster)
    return _OTHERS[task](context, cluster, name) if context.step == task else Next(task)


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


def _check_spec(model: type[Model], manifest: Unstructured) -> None:
    model.parse(manifest["spec"])


def _definitions() -> list[JsonObject]:
    modules = (records, rollouts, node_budgets, node_policies, notifiers, freeze)
    return [*(each.definition() for each in modules), *gates.definitions()]


CONTROLLER = from_fields(
    name=CONTROLLER_NAME,
    backoff=Backoff(first=1, cap=10),
    steps=("admit", "prepare", "wait", "terminate", "reboot", "verify", "rollback", "cleanup", *_OTHERS),
    watches=WATCHES,
    reconcile=reconcile,
    primary=records.DISRUPTION,
    crds=_definitions,
    permissions=diagnosis.PERMISSIONS,
    must_finish=(records.DISRUPTION, rollouts.NODE_ROLLOUT),
    priority_classes=(placeholders.CLASS,),
    policies=admission_policies.manifests,
    await_policies=admission_policies.await_served,
    validators={kind: partial(_check_spec, model) for kind, model in _SPECS.items()},
    warnings=diagnosis.warnings,
    facts=diagnosis.facts,
    rebuild=rebuild_locks,
    entry_tasks={"orchestrator.submit": submit},
    metrics=metrics.ALL,
    gauges=gauges.ALL,
)
