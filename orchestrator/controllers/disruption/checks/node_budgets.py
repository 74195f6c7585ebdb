"""The NodeBudget object: a budget for nodes that are in no NodePool."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from orchestrator.api.disruption.budget import NodeBudgetSpec
from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.disruption.nodes import budgets
from orchestrator.controllers.disruption.nodes.budgets import Budget, Tally
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_POOL, NO_POOL
from orchestrator.controllers.disruption.nodes.lookups import Lookups, Shared
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.storage.record import guard_kind
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import cached_labels, name_of, uid_of
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.kube.objects.trimming import subset

NODE_BUDGET = guard_kind("NodeBudget", "nodebudgets")


def definition() -> JsonObject:
    columns = {"Nodes": ".spec.nodes", "Schedule": ".spec.schedule"}
    return crds.cluster_scoped(NODE_BUDGET, crds.schema_of(NodeBudgetSpec, strict=True), crds.ANYTHING, columns)


def quotas(lookups: Lookups, candidates: Sequence[Machine], stage: str, live: bool, tallies: Shared) -> list[Quota]:
    """For each NodeBudget that selects any of these machines. `stage` keeps waiting and committed commands apart."""
    found = []
    for obj in lookups.items(NODE_BUDGET):
        selects, terms = _read(obj)
        if chosen := [each for each in candidates if selects(each.labels)]:
            binding = budgets.binding([terms], lookups.command, lookups.cluster.now())
            members = tallies.once((uid_of(obj), live), partial(_tally, lookups, selects, live)) if binding else Tally()
            scope = f"{stage}/nodebudget/{name_of(obj)}"
            found.append(budgets.budget_quota(scope, obj, binding, members, chosen, kind=NODE_BUDGET.name))
    return found


def _tally(lookups: Lookups, selects: Callable[[Mapping[str, str]], bool], live: bool) -> Tally:
    nodes: Sequence[CachedNode] = lookups.items(NODE) if live else lookups.cluster.find_cached(NODES, BY_POOL, NO_POOL)
    unpooled = (each for each in nodes if not registry.pool_in(cached_labels(each)))
    return Tally.of(Machine(each) for each in unpooled if selects(cached_labels(each)))


def selector(lookups: Lookups) -> Callable[[CachedNode], bool]:
    """Whether any NodeBudget selects a node, even one that does not apply at the moment."""
    selectors = [_read(obj)[0] for obj in lookups.items(NODE_BUDGET)]
    return lambda node: any(selects(cached_labels(node)) for selects in selectors)


def _read(obj: Unstructured) -> tuple[Callable[[Mapping[str, str]], bool], Budget]:
    """One that cannot be read allows nothing, for the nodes that its labels select."""
    try:
        spec = NodeBudgetSpec.parse(obj["spec"])
    except InvalidInput:
        selector = (obj["spec"].get("selector") or {}).get("matchLabels") or {}
        return partial(matches, {"matchLabels": selector}), {"nodes": "unreadable"}
    document = spec.document()
    return partial(matches, document.get("selector", {})), subset({**document, "nodes": str(spec.nodes)}, Budget)
