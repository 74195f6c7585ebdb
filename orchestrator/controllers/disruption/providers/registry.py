"""The providers, and which of them a machine is from. No other module imports a provider."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from orchestrator.api.disruption.status import NodeResult
from orchestrator.api.errors import Unreadable
from orchestrator.controllers.disruption.nodes.lookups import Candidate
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.pods.marks import DrainRule
from orchestrator.controllers.disruption.providers.autoscaler import Autoscaler
from orchestrator.controllers.disruption.providers.aws.provider import AwsAutoScaling
from orchestrator.controllers.disruption.providers.base import Provider
from orchestrator.controllers.disruption.providers.cluster_api.provider import ClusterApi
from orchestrator.controllers.disruption.providers.custom.provider import CustomProvider
from orchestrator.controllers.disruption.providers.custom.webhook import WebhookSource
from orchestrator.controllers.disruption.providers.karpenter.provider import Karpenter
from orchestrator.controllers.disruption.providers.none import NoProvider
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.meta import cached_labels
from orchestrator.kube.objects.shapes import Node
from orchestrator.providers import MachineSource

ENTRY_POINTS = "orchestrator.providers"

# The one that has pools, and an object in the cluster for each machine.
POOLED = Karpenter()
NONE = NoProvider()
# A node is from the first that knows it. Cluster API comes before AWS, since it may itself run on that.
PROVIDERS: tuple[Provider, ...] = (
    POOLED,
    ClusterApi(),
    AwsAutoScaling(),
    Autoscaler(),
    CustomProvider("webhook", WebhookSource, must_be_named=True),
)


@cache
def by_name() -> dict[str, Provider]:
    """Ours, then those that installed packages offer, and last the one that takes any node."""
    ours = {each.name: each for each in PROVIDERS}
    offered = sorted(entry_points(group=ENTRY_POINTS), key=lambda each: each.name)
    theirs = {each.name: CustomProvider(each.name, _loader(each)) for each in offered if each.name not in ours}
    return {**ours, **theirs, NONE.name: NONE}


def _loader(entry_point: EntryPoint) -> Callable[[], MachineSource]:
    """A package that cannot be loaded fails only the commands that ask it."""
    return cache(lambda: entry_point.load()())


def provider_of(result: NodeResult) -> Provider:
    """Raises Unreadable if this worker lacks the package that admitted the machine."""
    if result.provider is None:
        return POOLED if result.node_claim else NONE
    if result.provider not in by_name():
        raise Unreadable(f"{result.name} is from the provider {result.provider}, which this worker does not have")
    return by_name()[result.provider]


def suggested_by(node: CachedNode) -> list[Provider]:
    """Those to ask about a Node that has no object of a provider's beside it, in order."""
    return [each for each in by_name().values() if not each.must_be_named and each.recognizes(node)]


def likely_name(node: CachedNode) -> str:
    """Of the provider that the Node alone points to."""
    return POOLED.name if pool_in(cached_labels(node)) else suggested_by(node)[0].name


def drain_rules(api: KubeApi, node: Node) -> list[DrainRule]:
    return [rule for each in suggested_by(node) for rule in each.drain_rules(api, node)]


def deletes_only_the_node(candidate: Candidate) -> bool:
    """Its machine may then go on running."""
    return candidate.machine.instance is None and not provider_of(candidate.result).is_external


def pool_in(labels: Mapping[str, str]) -> str | None:
    return labels.get(POOLED.pool_label)
