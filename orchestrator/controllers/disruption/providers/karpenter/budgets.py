"""A NodePool's budgets, as Karpenter defines them. Pure decisions."""

from datetime import datetime

from orchestrator.api.disruption.options import Options
from orchestrator.controllers.disruption.nodes.budgets import Budget, binding, covers
from orchestrator.controllers.disruption.providers.karpenter.api import NodePool

_DEFAULT = Budget(nodes="10%")


def binding_budgets(pool: NodePool, options: Options, now: datetime) -> list[Budget]:
    """Karpenter knows no reason such as `manual`, so an owner who lists only its reasons has not thought of ours."""
    budgets = pool["spec"].get("disruption", {}).get("budgets") or []
    if not any(covers(each, options) for each in budgets):
        budgets = [*budgets, _DEFAULT]
    return binding(budgets, options, now)
