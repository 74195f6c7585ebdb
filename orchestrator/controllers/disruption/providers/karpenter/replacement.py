"""Builds the NodeClaim that replaces a candidate. It starts from the live NodePool, never from the candidate."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import PlannedClaim
from orchestrator.api.disruption.status import Shape
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.pods.needs import Needs
from orchestrator.controllers.disruption.providers.base import LaunchPlan
from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    NAME,
    NODE_CLAIM,
    NODE_POOL,
    POOL_HASH,
    POOL_HASH_VERSION,
    NodeClaim,
    NodePool,
)
from orchestrator.controllers.disruption.providers.karpenter.claims import claim_of
from orchestrator.controllers.disruption.providers.karpenter.constraints import PLATFORM, Constraints, cannot
from orchestrator.controllers.disruption.providers.launch_tries import (
    ASPECTS,
    Choice,
    as_requirements,
    describe,
    instance_types_in,
    required,
)
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import annotations_of, is_deleting, is_true, name_of, pick
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import JsonObject, Pod, Quantities, Requirement

_MAX_REQUIREMENTS = 100
_SIZING = ("cpu", "memory", "ephemeral-storage", "pods")
_NAMING_TYPES = ("/instance-type", "/instance-family", "/sku-name", "/sku-series")
_EKS_AUTO_MODE = "eks.amazonaws.com"
_TYPES_SHOWN = 3


def shape_of(machine: Machine, present: Sequence[Pod], needs: Iterable[Needs], pool: NodePool | None) -> Shape:
    """From the candidate, the pods on it, what those that will be recreated need, and the pool that it is from."""
    labels, claim = machine.labels, claim_of(machine)
    wishes = []
    for each in needs:
        terms = [term.get("matchExpressions", []) for term in each.terms if "matchFields" not in term]
        terms.sort(key=lambda term: not matches({"matchExpressions": term}, labels))
        if each.is_selective and terms and terms not in wishes:
            wishes.append(terms)
    asked = claim["spec"].get("resources", {}).get("requests", {}) if claim else {}
    period = claim["spec"].get("terminationGracePeriod") if claim and pool and _was_defaulted(claim, pool) else None
    return Shape(
        labels=labels,
        requests=pods.format_resources(
            pods.total(pods.requests_of(pod) for pod in present if not pods.is_finished(pod))
        ),
        size=machine.size,
        extended=_extended(asked),
        needs=wishes,
        termination_grace_period=period,
    )


def _was_defaulted(claim: NodeClaim, pool: NodePool) -> bool:
    """Whether what the claim has and its pool lacks came from the provider, and not from the pool as it once was."""
    hashes = {annotations_of(each).get(POOL_HASH) for each in (claim, pool)}
    return len(hashes) == 1 or claim["spec"]["nodeClassRef"]["group"] == _EKS_AUTO_MODE


def constraints_for(pool: NodePool, shape: Shape, command: CommandFields) -> Constraints:
    """What the caller requires must hold. What a pod needs holds where it can: the pod may have a place elsewhere."""
    if is_deleting(pool) or not is_true(pool, "Ready"):
        raise cannot(pool, "is being deleted" if is_deleting(pool) else "is not Ready")
    constraints = Constraints(pool, shape.labels)
    for text, requirement in required(command).items():
        if not constraints.narrow([requirement]):
            raise cannot(pool, f"makes no node with {text}")
        # Any node would meet it, so a misspelt label would have a whole fleet replaced for nothing.
        if not constraints.knows(requirement["key"]):
            raise cannot(pool, f"and the node know no label {requirement['key']}; write its name in full")
    for alternatives in cast(list[list[list[Requirement]]], shape.needs or []):
        constraints.narrow(next(filter(constraints.can_meet, alternatives), []))
    return constraints


def plan_launch(pool: NodePool, shape: Shape, command: CommandFields) -> LaunchPlan:
    """Each try is less like the candidate than the one before. Raises TerminalError if the pool can make none."""
    constraints, fallbacks = constraints_for(pool, shape, command), command.fallback_instance_types or []
    for fallback in fallbacks:
        if not constraints.can_meet(as_requirements({INSTANCE_TYPE: [fallback]})):
            raise cannot(pool, f"does not allow {INSTANCE_TYPE}={fallback}")
    kept = {key: [shape.labels[key]] for key in ASPECTS if constraints.keeps(key)}
    named = list(dict.fromkeys([*kept.get(INSTANCE_TYPE, []), *fallbacks]))
    others = {INSTANCE_TYPE: named} if fallbacks else _same_platform(constraints, shape, command)
    tries = [{**pick(kept, ZONE, CAPACITY_TYPE), INSTANCE_TYPE: [each]} for each in named]
    if not fallbacks:
        tries.append(others | pick(kept, ZONE, CAPACITY_TYPE))
    tries += [others | pick(kept, ZONE), others]

    specs = [build_replacement("any", "any", "any", pool, shape, command, choice)["spec"] for choice in tries]
    distinct: dict[str, Choice] = {}
    for choice, spec in zip(tries, specs, strict=True):
        distinct.setdefault(str([each for each in spec["requirements"] if each["key"] not in PLATFORM]), choice)
    choices = list(distinct.values())
    return LaunchPlan(
        provider=NAME,
        pool=name_of(pool),
        shape=shape,
        choices=choices,
        can_meet=constraints.can_meet,
        labels=_likely_labels(constraints, shape, choices[0]),
        taints=pool["spec"]["template"]["spec"].get("taints", []),
        allowed_types=constraints.values(INSTANCE_TYPE) or (),
        preview=_preview(constraints, choices, specs[0]["resources"]["requests"]),
    )


def _likely_labels(constraints: Constraints, shape: Shape, choice: Choice) -> dict[str, str]:
    listed = {key: values[0] for key in ASPECTS if (values := constraints.values(key))}
    return {**shape.labels, **listed, **constraints.labels(), **{key: values[0] for key, values in choice.items()}}


def _preview(constraints: Constraints, choices: list[Choice], requests: dict[str, str]) -> PlannedClaim:
    types, zones, capacity_types = (choices[0].get(key) or constraints.values(key) or [] for key in ASPECTS)
    named = instance_types_in(choices)
    listed = " or ".join(types[:_TYPES_SHOWN]) + and_more(len(types) - _TYPES_SHOWN + 1)
    narrowed = {key: values for key in (ZONE, CAPACITY_TYPE) if (values := constraints.values(key))}
    return PlannedClaim(
        replaces="",
        node_pool=name_of(constraints.pool),
        instance_types=named or ([listed] if types else []),
        zone=" or ".join(zones) or None,
        capacity_type=" or ".join(capacity_types) or None,
        requests=requests,
        otherwise=[describe(narrowed | each) for each in choices[max(1, len(named)) :]],
    )


def _same_platform(constraints: Constraints, shape: Shape, command: CommandFields) -> Choice:
    """The scheduler would put an amd64 image on an arm64 node. So that is kept, unless someone has named the types."""
    if any(each["operator"] == "In" and each["key"].endswith(_NAMING_TYPES) for each in required(command).values()):
        return {}
    is_listed = constraints.values(INSTANCE_TYPE) is not None
    same = {key: [shape.labels[key]] for key in PLATFORM if key in shape.labels}
    return {
        key: values
        for key, values in same.items()
        if (constraints.mentions(key) or not is_listed) and constraints.can_meet(as_requirements({key: values}))
    }


def build_replacement(
    name: str,
    command_id: str,
    replaces: str,
    pool: NodePool,
    shape: Shape,
    command: CommandFields,
    choice: Choice,
    too_small: Sequence[str] = (),
) -> JsonObject:
    """Raises TerminalError if the pool cannot make such a node."""
    constraints = constraints_for(pool, shape, command)
    if not constraints.narrow(as_requirements(choice, too_small)):
        raise cannot(pool, f"does not allow {describe(choice)}")
    requirements = constraints.requirements()
    if len(requirements) > _MAX_REQUIREMENTS:
        raise cannot(pool, f"needs {len(requirements)} requirements, and a NodeClaim takes {_MAX_REQUIREMENTS}")

    template = pool["spec"]["template"]
    annotations = {
        **template.get("metadata", {}).get("annotations", {}),
        **pick(annotations_of(pool), POOL_HASH, POOL_HASH_VERSION),
    }
    metadata = {
        "name": name,
        "labels": constraints.labels(),
        "annotations": annotations | markers.guard_annotations(annotations, command_id, replaces),
        "ownerReferences": [{**NODE_POOL.reference(pool), "blockOwnerDeletion": True}],
    }
    is_judged = command.checks_placement and not command.refills
    spec = {
        **({"terminationGracePeriod": shape.termination_grace_period} if shape.termination_grace_period else {}),
        **pick(template["spec"], "nodeClassRef", "taints", "startupTaints", "expireAfter", "terminationGracePeriod"),
        "requirements": requirements,
        "resources": {"requests": _requests(shape, constraints.values(INSTANCE_TYPE), is_judged)},
    }
    return NODE_CLAIM.new(metadata, spec=spec)


def _requests(shape: Shape, types: list[str] | None, is_judged: bool) -> Mapping[str, str]:
    """A provider compares them with its own, low, idea of a type, so they are given only where it has to choose.

    It knows only some extended resources: those that it was asked for, or reported, for the candidate.
    """
    known = _extended(shape.requests) if shape.extended is None else shape.extended
    if types == [shape.labels.get(INSTANCE_TYPE)]:
        return known
    extended = pick(_extended(shape.requests), *known, *shape.size)
    return extended if is_judged and types and len(types) == 1 else pick(shape.requests, *_SIZING) | extended


def _extended(requests: Quantities) -> dict[str, str]:
    return {name: str(amount) for name, amount in requests.items() if "/" in name}
