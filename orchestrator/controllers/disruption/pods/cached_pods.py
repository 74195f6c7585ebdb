"""The few pods that are cached: placeholders, released pods, those with anti-affinity, and those that could block."""

from collections.abc import Iterable
from typing import NotRequired

from typing_extensions import ReadOnly, TypedDict

from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND
from orchestrator.controllers.disruption.nodes.markers import PLACEHOLDER, command_of_placeholder
from orchestrator.controllers.disruption.pods import evidence
from orchestrator.controllers.disruption.pods.workloads import RELEASED, STARTING, release_of
from orchestrator.kube.objects.indexes import each_to
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import namespace_of
from orchestrator.kube.objects.pods import is_active, is_finished, refusal_of
from orchestrator.kube.objects.shapes import (
    Labelled,
    LabelledMeta,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    PodClass,
    PodPhase,
)
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata
from orchestrator.sdk import Watch

BY_AVOIDED_NAMESPACE = "avoidedNamespace"
ANY_NAMESPACE = "*"


class AntiAffinity(TypedDict, total=False):
    podAntiAffinity: PodAffinity


class CachedPodSpec(PodClass, total=False):
    nodeName: str
    affinity: ReadOnly[AntiAffinity]


class CachedPodStatus(PodPhase, total=False):
    """That a placeholder was refused, has started or has ended wakes its command."""

    isRefused: bool
    isStarting: bool


class CachedPod(Labelled):
    spec: ReadOnly[CachedPodSpec]
    status: ReadOnly[PodPhase]


class _WithEvidence(CachedPod):
    # For the fleet's listing, and only if the pod could block.
    evidence: NotRequired[Pod]


def is_starting(placeholder: Pod) -> bool:
    """Until its first container runs, or has failed to."""
    status = placeholder["status"]
    reported = status.get("initContainerStatuses") or status.get("containerStatuses", [])
    reasons = (each.get("state", {}).get("waiting", {}).get("reason") for each in reported)
    return status.get("phase") == "Pending" and all(each in STARTING for each in reasons)


def _trim(pod: Pod) -> _WithEvidence:
    spec = subset({**pod["spec"], "affinity": subset(pod["spec"].get("affinity", {}), AntiAffinity)}, CachedPodSpec)
    status = CachedPodStatus(phase="Failed" if is_finished(pod) else "", isRefused=refusal_of(pod) is not None)
    if command_of_placeholder(pod):
        status["isStarting"] = is_starting(pod)
    metadata = trimmed_metadata(pod, LabelledMeta, [PLACEHOLDER], [RELEASED])
    cached = _WithEvidence(metadata=metadata, spec=spec, status=status)
    if evidence.is_evidence(pod):
        cached["evidence"] = evidence.of_pod(pod)
    return cached


def anti_affinity_of(pod: CachedPod) -> list[PodAffinityTerm]:
    anti_affinity = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
    return anti_affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or []


def namespaces_in(terms: Iterable[PodAffinityTerm], own: str) -> set[str]:
    """Those whose pods these terms, of a pod in the namespace `own`, may select."""
    return {
        name
        for term in terms
        for name in ([ANY_NAMESPACE] if "namespaceSelector" in term else term.get("namespaces") or [own])
    }


def _avoided_namespaces(pod: CachedPod) -> set[str]:
    is_placed = pod["spec"].get("nodeName") and is_active(pod)
    return namespaces_in(anti_affinity_of(pod), namespace_of(pod)) if is_placed else set()


def _commands(pod: CachedPod) -> Iterable[str]:
    release = release_of(pod) if is_active(pod) else None
    return filter(None, [command_of_placeholder(pod), release.command if release else None])


PODS = Cached(POD, _trim)
WATCH = Watch(
    PODS,
    each_to(_commands),
    {BY_COMMAND: _commands, BY_AVOIDED_NAMESPACE: _avoided_namespaces},
    keep=lambda pod: bool(any(_commands(pod)) or _avoided_namespaces(pod) or evidence.is_evidence(pod)),
)
