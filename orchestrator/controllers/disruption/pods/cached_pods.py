"""The few pods that are cached: ours, released ones, those that anti-affinity concerns, and those that could block."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NotRequired, cast

from typing_extensions import ReadOnly, TypedDict

from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND
from orchestrator.controllers.disruption.nodes.markers import GUIDE, PLACEHOLDER, command_of_placeholder
from orchestrator.controllers.disruption.pods import evidence
from orchestrator.controllers.disruption.pods.workloads import RELEASED, error_of, release_of, title_of
from orchestrator.controllers.disruption.storage import topics
from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import labels_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import has_stopped, is_active, is_finished, is_ready, refusal_of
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
from orchestrator.sdk import Store, Watch

BY_AVOIDED_NAMESPACE = "avoidedNamespace"
BY_KEPT_OUT = "keptOut"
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
    isKeptOut: bool


class CachedPod(Labelled):
    spec: ReadOnly[CachedPodSpec]
    status: ReadOnly[PodPhase]


class _WithEvidence(CachedPod):
    # For the fleet's listing, and only if the pod could block.
    evidence: NotRequired[Pod]


def is_starting(placeholder: Pod) -> bool:
    """Until its first container runs, or has failed to."""
    return _has_yet_to_run(placeholder, 0)


def is_pulling(placeholder: Pod) -> bool:
    """Until it has pulled its pod's images and sleeps, or has failed at that."""
    return len(placeholder["spec"].get("initContainers", [])) > 1 and _has_yet_to_run(placeholder, -1)


def _has_yet_to_run(placeholder: Pod, position: int) -> bool:
    status = placeholder["status"]
    reported = status.get("initContainerStatuses") or status.get("containerStatuses", [])
    is_waiting = not reported or "waiting" in reported[position].get("state", {})
    return status.get("phase") == "Pending" and is_waiting and not error_of(placeholder)


def _is_kept_out(pod: Pod) -> bool:
    """Whether it has no node, and another pod's anti-affinity is one cause. That pod may be a guide."""
    return "existing pods anti-affinity" in (refusal_of(pod) or "") and is_active(pod)


def _kept_out(pod: CachedPod) -> list[str]:
    """A live read gives it whole."""
    is_kept_out = cast(CachedPodStatus, pod["status"]).get("isKeptOut") or _is_kept_out(cast(Pod, pod))
    return ["true"] if is_kept_out else []


def _trim(pod: Pod) -> _WithEvidence:
    spec = subset({**pod["spec"], "affinity": subset(pod["spec"].get("affinity", {}), AntiAffinity)}, CachedPodSpec)
    status = CachedPodStatus(phase="Failed" if is_finished(pod) else "", isRefused=refusal_of(pod) is not None)
    if command_of_placeholder(pod) and GUIDE not in labels_of(pod):
        status["isStarting"] = is_starting(pod)
    if _is_kept_out(pod):
        status["isKeptOut"] = True
    metadata = trimmed_metadata(pod, LabelledMeta, None if _is_kept_out(pod) else [PLACEHOLDER], [RELEASED])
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
    is_placed = pod["spec"].get("nodeName") and is_active(pod) and not command_of_placeholder(pod)
    return namespaces_in(anti_affinity_of(pod), namespace_of(pod)) if is_placed else set()


def _commands(pod: CachedPod) -> Iterable[str]:
    release = release_of(pod) if is_active(pod) else None
    return filter(None, [command_of_placeholder(pod), release.command if release else None])


def _keys(changed: Sequence[CachedPod], store: Store) -> list[str]:
    """A command that says what it waits for is woken by that alone."""
    return topics.not_following(store, (command for pod in changed for command in _commands(pod)))


def _topics(pod: Pod, is_deleted: bool) -> Iterator[str]:
    """A pod that has only been created, released or told to stop is no news to anybody."""
    node, has_ended = pod["spec"].get("nodeName"), is_deleted or has_stopped(pod)
    is_refused = refusal_of(pod) is not None
    if command := command_of_placeholder(pod):
        if has_ended:
            yield topics.of_room(command)
        if has_ended or not is_pulling(pod):
            yield topics.of_pod(uid_of(pod))
        return
    if not (has_ended or is_refused or (node and is_active(pod))):
        return
    if node:
        yield topics.of_node(node)
    elif _is_kept_out(pod):
        yield topics.of_kept_out(namespace_of(pod))
    if (has_ended or not release_of(pod)) and (title := title_of(pod)):
        yield topics.of_workload(title)
    if has_ended or is_refused or is_ready(pod) or error_of(pod):
        yield topics.of_pod(uid_of(pod))


def _followers(changes: Sequence[Change] | None, store: Store) -> list[str]:
    found = [topics.ANYTHING] if changes is None else (topic for each in changes for topic in _topics(*each))
    return topics.announce(store, found)


PODS = Cached(POD, _trim)
WATCH = Watch(
    PODS,
    _keys,
    {BY_COMMAND: _commands, BY_AVOIDED_NAMESPACE: _avoided_namespaces, BY_KEPT_OUT: _kept_out},
    keep=lambda pod: bool(
        any(_commands(pod)) or _avoided_namespaces(pod) or _is_kept_out(pod) or evidence.is_evidence(pod)
    ),
    overhear=_followers,
)
