"""Admission policies that keep a Node closed from its birth, while work that has gates for it may be waiting for it.

Validating policies, since mutating ones, which could taint a Node as it registers, are off before Kubernetes 1.36.
"""

from orchestrator.api.disruption.rollout import Stage
from orchestrator.controllers.disruption.command.arrivals import LABEL, NOT_READY_TAINT, POLICY, PROBE
from orchestrator.controllers.disruption.nodes.markers import JOINING_TAINT
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.install import policies
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.shapes import JsonObject

_IS_OPEN = "has(params.status) && !has(params.status.finishedAt)"
_NAME = "object.metadata.name"


def _is_tainted(node: str) -> str:
    is_closing = f"each.effect == 'NoSchedule' && each.key in ['{NOT_READY_TAINT}', '{JOINING_TAINT}']"
    return f"{node}.spec.?taints.orValue([]).exists(each, {is_closing})"


_OPENS = f"{_is_tainted('oldObject')} && !{_is_tainted('object')} && !object.spec.?unschedulable.orValue(false)"


def _for_commands() -> list[JsonObject]:
    arrivals = "params.status.arrivals"
    is_young = "timestamp(object.metadata.creationTimestamp) >= timestamp(params.metadata.creationTimestamp)"
    provider_id = "object.spec.?providerID.orValue('')"
    could_match = (
        f"size({arrivals}.providerIds) > 0 && ({provider_id} == '' || {provider_id} in {arrivals}.providerIds)"
    )
    is_possible = f"{is_young} && !({_NAME} in {arrivals}.strangers) && ({arrivals}.isAny || {could_match})"
    is_awaited = f"{_IS_OPEN} && has({arrivals}) && ({_NAME} in {arrivals}.names || {is_possible})"
    is_probe = f"object.metadata.?annotations[?'{PROBE}'].orValue('') == params.metadata.name"
    message = "'command ' + params.metadata.name + ' may have to test this node first'"
    selector = {"matchLabels": {LABEL: "true"}}
    return policies.denying(POLICY, NODE, DISRUPTION, selector, f"{is_probe} || {_OPENS} && {is_awaited}", message)


def _for_rollouts() -> list[JsonObject]:
    """A drained machine that is imaged anew registers without its cordon."""
    is_due = f"has(each.releaseGates) && each.?stage.orValue('') in ['{Stage.ACTIVE}', '{Stage.DRAINED}']"
    has_rejoined = f"each.name == {_NAME} && each.uid != object.metadata.uid && {is_due}"
    when = f"{_OPENS} && {_IS_OPEN} && params.status.?nodes.orValue([]).exists(each, {has_rejoined})"
    message = "'rollout ' + params.metadata.name + ' has to test this node first'"
    return policies.denying("orchestrator-rejoined-nodes", NODE, NODE_ROLLOUT, {}, when, message)


def manifests() -> list[JsonObject]:
    return [*_for_commands(), *_for_rollouts()]
