"""The providers, and which of them a machine is from. No other module imports a provider."""

from collections.abc import Mapping

from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.lookups import Candidate
from orchestrator.controllers.disruption.providers.base import Launcher, Provider
from orchestrator.controllers.disruption.providers.karpenter.provider import Karpenter
from orchestrator.controllers.disruption.providers.none import NoProvider

_KARPENTER = Karpenter()
# They are asked in this order, and the last takes any node.
PROVIDERS: tuple[Provider, ...] = (_KARPENTER, NoProvider())
LAUNCHERS = tuple(each.launcher for each in PROVIDERS if each.launcher)
# What a rollout's `nodePool` selects by.
NODE_POOL_LABEL = _KARPENTER.pool_label

_POOL_LABELS = tuple(each.pool_label for each in PROVIDERS if each.pool_label)
_CAPACITY_TYPE_LABELS = tuple(each.capacity_type_label for each in PROVIDERS if each.capacity_type_label)
LABELS_READ = (*_POOL_LABELS, *_CAPACITY_TYPE_LABELS)


def provider_of(result: NodeResult) -> Provider:
    return next(each for each in PROVIDERS if each.owns(result))


def launcher_of(replacement: NodeResult) -> Launcher:
    launcher = provider_of(replacement).launcher
    assert launcher, "only a provider that launches machines plans a replacement"
    return launcher


def drains(candidate: Candidate) -> bool:
    """Whether its provider would drain it, once told to end the machine."""
    return candidate.machine.instance is not None and provider_of(candidate.result).drains


def pool_in(labels: Mapping[str, str]) -> str | None:
    return next((labels[key] for key in _POOL_LABELS if key in labels), None)


def capacity_type_in(labels: Mapping[str, str]) -> str | None:
    return next((labels[key] for key in _CAPACITY_TYPE_LABELS if key in labels), None)
