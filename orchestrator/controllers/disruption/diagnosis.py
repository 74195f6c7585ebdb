"""What `orchestrator doctor` needs to know about this controller."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.checks import machines, unmanaged
from orchestrator.controllers.disruption.checks.control_plane import is_control_plane
from orchestrator.controllers.disruption.checks.node_budgets import NODE_BUDGET
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.gates.record import APPROVAL, GATE
from orchestrator.controllers.disruption.nodes.markers import TAINT
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.controllers.disruption.storage.notifiers import NOTIFIER
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.queries import QUERY
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects import kinds
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.kube.objects.permissions import OUR_NAMESPACE, Permission
from orchestrator.kube.objects.shapes import Node
from orchestrator.kube.objects.spreads import SPREAD

PERMISSIONS = (
    Permission(DISRUPTION, "get list watch create patch delete delegate"),
    Permission(DISRUPTION, "patch", "status"),
    Permission(NODE_ROLLOUT, "get list watch create patch delete"),
    Permission(NODE_ROLLOUT, "patch", "status"),
    *(permission for provider in registry.PROVIDERS for permission in provider.permissions),
    Permission(NODE_BUDGET, "list"),
    *(Permission(kind, "get list watch") for kind in (NODE_POLICY, NOTIFIER, FREEZE, GATE, APPROVAL, kinds.JOB)),
    Permission(APPROVAL, "delete"),
    Permission(QUERY, "get list watch delete"),
    Permission(QUERY, "patch", "status"),
    Permission(NODE_POLICY, "patch", "status"),
    Permission(NOTIFIER, "patch", "status"),
    Permission(kinds.JOB, "create patch delete", namespace=OUR_NAMESPACE),
    Permission(kinds.SECRET, "get", namespace=OUR_NAMESPACE),
    Permission(POD, "get", "log", OUR_NAMESPACE),
    Permission(NODE, "get list watch patch delete"),
    # Releasing a pod changes its owners, which OpenShift allows only to those who may delete it.
    Permission(POD, "get list watch patch delete"),
    Permission(POD, "create", namespace=OUR_NAMESPACE),
    Permission(POD, "create", "eviction"),
    Permission(kinds.PDB, "list watch"),
    Permission(kinds.SERVICE, "list"),
    Permission(kinds.RESOURCE_QUOTA, "list"),
    Permission(kinds.DEPLOYMENT, "get list"),
    Permission(kinds.REPLICA_SET, "get list"),
    Permission(kinds.REPLICA_SET, "update", "finalizers"),
    Permission(kinds.STATEFUL_SET, "get list"),
    Permission(kinds.DAEMON_SET, "get list"),
    Permission(SPREAD, "get"),
    Permission(kinds.VOLUME_CLAIM, "get list"),
    Permission(kinds.VOLUME, "get list watch"),
    Permission(kinds.VOLUME_ATTACHMENT, "list"),
    Permission(kinds.NAMESPACE, "get list"),
    Permission(kinds.EVENT, "list", namespace=OUR_NAMESPACE),
    Permission(kinds.EVENT, "create", namespace="default"),
)


def warnings(api: KubeApi) -> list[str]:
    nodes = api.items(NODE)
    return [*_autoscaler_warnings(api), *(f"{nodes}: {lack}" for nodes, lack in _providers(api, nodes) if lack)]


def _autoscaler_warnings(api: KubeApi) -> list[str]:
    """Cluster Autoscaler models a group's next node on one that it has, taints included."""
    for pod in api.items(POD, "kube-system"):
        for container in pod["spec"]["containers"]:
            words = " ".join([*container.get("command", []), *container.get("args", [])])
            if "cluster-autoscaler" in container["image"] + words and TAINT not in words:
                return [f"Cluster Autoscaler may copy our taint and not scale up; give it --status-taint={TAINT}"]
    return []


def facts(api: KubeApi) -> list[str]:
    return [nodes for nodes, lack in _providers(api, api.items(NODE)) if not lack]


def _providers(api: KubeApi, nodes: Sequence[Node]) -> Iterator[tuple[str, str | None]]:
    """Which provider each kind of node has, and what it lacks to replace one. One node of a kind is asked about."""
    kinds: dict[str, list[Node]] = defaultdict(list)
    for node in filterfalse(is_control_plane, nodes):
        kinds[unmanaged.likely_source(node)].append(node)
    for name, alike in sorted(kinds.items()):
        sample, lack = alike[0], None
        if not registry.pool_in(labels_of(sample)):
            name, lack = _ask(api, name, sample)
        yield f"provider {name} for {name_of(sample)}{and_more(len(alike))}", lack


def _ask(api: KubeApi, likely: str, node: Node) -> tuple[str, str | None]:
    if likely == unmanaged.MACHINE_API:
        return likely, unmanaged.refusal(node)
    try:
        provider, description = machines.find(api, node, CommandFields(launch=True))
    except (TerminalError, KubeError) as error:
        return likely, str(error)
    if provider is registry.NONE:
        return provider.name, "no machine can be launched or ended, unless a command names a provider"
    return provider.name, next((each.message for each in description.blockers), None)
