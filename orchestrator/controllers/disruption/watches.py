"""What the disruption controller caches, and which of its keys a change wakes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.controllers.disruption.gates.record import APPROVAL
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.budgets import is_busy
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import (
    BY_COMMAND,
    BY_DRIFT,
    BY_POOL,
    BY_PROVIDER_ID,
    BY_ROLLOUT,
    BY_SERVING,
    NO_POOL,
    commands_concerned,
)
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.notify import happenings
from orchestrator.controllers.disruption.placement.placer import BY_CLOSED, is_closed
from orchestrator.controllers.disruption.pods import cached_pods, jobs, local_volumes
from orchestrator.controllers.disruption.policy import waking
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.storage import freeze, notifiers, policies, rollouts
from orchestrator.controllers.disruption.storage.record import POLICY, RECORDS, CachedRecord
from orchestrator.controllers.disruption.storage.rollouts import ROLLOUTS
from orchestrator.controllers.disruption.storage.store import open_ids
from orchestrator.kube.objects.indexes import ALL, each_to, everything
from orchestrator.kube.objects.meta import cached_labels, name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Named, Unstructured
from orchestrator.kube.objects.trimming import Cached, whole
from orchestrator.sdk import Store, Watch

_ALL = {ALL: everything}


def _node_keys(nodes: Sequence[CachedNode], store: Store) -> set[str]:
    # While a command has a node, the rollout follows the command.
    queued = {
        rollouts.key_of(name) for each in nodes if not markers.marker_of(each) for name in markers.queued_by(each)
    }
    return queued | commands_concerned(map(Machine, nodes), store) | waking.keys_for_nodes(nodes, store)


def _rollout_of(record: CachedRecord) -> list[str]:
    return [rollouts.key_of(name)] if (name := record["spec"].get("rollout")) else []


def _policy_of(rollout: CachedRecord) -> list[str]:
    return [policies.key_of(name)] if (name := cached_labels(rollout).get(POLICY)) else []


def _approval_keys(approval: Unstructured) -> list[str]:
    owners = approval["metadata"].get("ownerReferences", [])
    return [rollouts.key_of(each["name"]) if each["kind"] == "NodeRollout" else each["name"] for each in owners]


def _freeze_keys(_: Sequence[Unstructured], store: Store) -> set[str]:
    return {
        *open_ids(store.redis),
        *map(rollouts.key_of, map(name_of, rollouts.unfinished(store))),
        *waking.every_key(store),
    }


def _waking_notifiers(watch: Watch[Any, Any]) -> Watch[Any, Any]:
    return replace(watch, keys=lambda changed, store: [*watch.keys(changed, store), *notifiers.every_key(store)])


def _waking_policies_on_drift(watch: Watch[Any, Any]) -> Watch[Any, Any]:
    def keys(changed: Sequence[Named], store: Store) -> set[str]:
        is_drift = any(watch.index_values(BY_DRIFT, each) for each in changed)
        return {*watch.keys(changed, store), *(waking.keys_for_drift(store) if is_drift else ())}

    return replace(watch, keys=keys) if BY_DRIFT in watch.indexes else watch


def _serving(node: CachedNode) -> list[str]:
    pool = registry.pool_in(cached_labels(node))
    return [f"{pool}/{provider_id_of(node)}"] if pool and not is_busy(Machine(node)) else []


_NODE_INDEXES: dict[str, Callable[[CachedNode], Iterable[str]]] = {
    ALL: everything,
    BY_COMMAND: markers.commands_marking,
    BY_POOL: lambda node: [registry.pool_in(cached_labels(node)) or NO_POOL],
    BY_PROVIDER_ID: lambda node: filter(None, [provider_id_of(node)]),
    BY_CLOSED: lambda node: ["true"] if is_closed(node) else [],
    BY_ROLLOUT: markers.queued_by,
    BY_SERVING: _serving,
}

RECORD_WATCH = _waking_notifiers(Watch(RECORDS, each_to(_rollout_of), {happenings.BY_END: happenings.hour_of_end}))
ROLLOUT_WATCH = _waking_notifiers(Watch(ROLLOUTS, each_to(_policy_of), _ALL, keeps_whole=True))
POLICY_WATCH = _waking_notifiers(Watch(policies.POLICIES, indexes=_ALL))
NOTIFIER_WATCH = Watch(notifiers.NOTIFIERS, indexes=_ALL)
OTHER_WATCHES: list[Watch[Any, Any]] = [
    Watch(NODES, _node_keys, _NODE_INDEXES),
    cached_pods.WATCH,
    local_volumes.WATCH,
    jobs.WATCH,
    *(_waking_policies_on_drift(watch) for watch in registry.POOLED.watches),
    _waking_notifiers(Watch(freeze.FREEZES, _freeze_keys, _ALL)),
    Watch(Cached(APPROVAL, whole), each_to(_approval_keys)),
]
