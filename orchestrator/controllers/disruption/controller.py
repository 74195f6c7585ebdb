"""Registers the disruption controller."""

from functools import partial

from orchestrator.api.disruption.budget import NodeBudgetSpec
from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.freeze import FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, GateSpec
from orchestrator.api.disruption.notifier import NotifierSpec
from orchestrator.api.disruption.policy import PolicySpec
from orchestrator.api.disruption.query import QuerySpec
from orchestrator.api.disruption.rollout import RolloutSpec
from orchestrator.api.model import Model
from orchestrator.controllers.disruption import answering, diagnosis, gauges, intake, metrics, rebuilding, watches
from orchestrator.controllers.disruption.access import admission_policies
from orchestrator.controllers.disruption.checks import node_budgets
from orchestrator.controllers.disruption.command.runner import reconcile as reconcile_command
from orchestrator.controllers.disruption.fleet import pdbs
from orchestrator.controllers.disruption.gates import record as gates
from orchestrator.controllers.disruption.notify.reconcile import reconcile as reconcile_notifier
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.policy.reconcile import reconcile as reconcile_policy
from orchestrator.controllers.disruption.rollout.reconcile import reconcile as reconcile_rollout
from orchestrator.controllers.disruption.storage import freeze, notifiers, plans, queries, rollouts
from orchestrator.controllers.disruption.storage import policies as node_policies
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME, FIRST_TASK
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Backoff, Controller

_SPECS: dict[Kind, type[Model]] = {
    records.DISRUPTION: Command,
    rollouts.NODE_ROLLOUT: RolloutSpec,
    node_budgets.NODE_BUDGET: NodeBudgetSpec,
    gates.GATE: GateSpec,
    gates.APPROVAL: ApprovalSpec,
    node_policies.NODE_POLICY: PolicySpec,
    notifiers.NOTIFIER: NotifierSpec,
    freeze.FREEZE: FreezeSpec,
    queries.QUERY: QuerySpec,
}


def _check_spec(model: type[Model], manifest: Unstructured) -> None:
    model.parse(manifest["spec"])


def _definitions() -> list[JsonObject]:
    modules = (records, rollouts, node_budgets, node_policies, notifiers, freeze, queries)
    return [*(each.definition() for each in modules), *gates.definitions()]


_COMMAND_TASKS = (FIRST_TASK, "prepare", "wait", "terminate", "reboot", "verify", "rollback", "cleanup")

CONTROLLER = Controller(CONTROLLER_NAME, Backoff(first=1, cap=10))
# A command's key is its id, which has no slash. It has a pass before it has a record, and another after.
CONTROLLER.key_reconciler(watches.RECORD_WATCH, tasks=_COMMAND_TASKS)(reconcile_command)
CONTROLLER.key_reconciler(watches.ROLLOUT_WATCH, prefix=rollouts.PREFIX, tasks=["rollout"])(reconcile_rollout)
CONTROLLER.reconciler(watches.POLICY_WATCH, prefix=node_policies.PREFIX, task="policy")(reconcile_policy)
CONTROLLER.reconciler(watches.NOTIFIER_WATCH, prefix=notifiers.PREFIX, task="notify")(reconcile_notifier)
CONTROLLER.key_reconciler(pdbs.WATCH, prefix="pdb/", tasks=["pdb"])(pdbs.reconcile)
CONTROLLER.key_reconciler(answering.WATCH, prefix=queries.PREFIX, tasks=["answer", plans.TASK])(answering.reconcile)
CONTROLLER.watch(*watches.OTHER_WATCHES)
CONTROLLER.entry_tasks["orchestrator.submit"] = intake.submit
CONTROLLER.rebuild = rebuilding.rebuild_locks

CONTROLLER.install(_definitions)
CONTROLLER.install(lambda: [placeholders.CLASS])
CONTROLLER.install(admission_policies.manifests)
CONTROLLER.await_installed = admission_policies.await_served
CONTROLLER.must_finish += [records.DISRUPTION, rollouts.NODE_ROLLOUT]
CONTROLLER.allow(*diagnosis.PERMISSIONS)

CONTROLLER.validators |= {kind: partial(_check_spec, model) for kind, model in _SPECS.items()}
CONTROLLER.check(diagnosis.warnings)
CONTROLLER.check(diagnosis.facts, is_warning=False)
CONTROLLER.export(*metrics.ALL)
CONTROLLER.metrics |= gauges.ALL
