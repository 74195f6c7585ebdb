"""Builds the NodeClaim that replaces a candidate. It starts from the live NodePool, never from the candidate."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.api.status import Reason, Shape
from orchestrator.controllers.disruption import markers
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.kube import karpenter, pods
from orchestrator.kube.karpenter import CAPACITY_TYPE, INSTANCE_TYPE, NODE_CLAIM, NODE_POOL, ZONE
from orchestrator.kube.objects import Object, annotations_of, is_deleting, is_true, name_of, pick
from orchestrator.kube.selectors import satisfies

_MAX_REQUIREMENTS = 100
# Left open, the provider would pick a cheap type rather than a big enough one, in a zone without our volumes.
_PINNED = (INSTANCE_TYPE, ZONE, CAPACITY_TYPE)
_ALIASES = {
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
}
_WELL_KNOWN = {*_PINNED, *_ALIASES.values(), "node.kubernetes.io/windows-build"}
_PROVIDER_DOMAINS = ("karpenter.sh", "k8s.aws", "ebs.csi.aws.com", "azure.com")


def replacement_name(command_id: str, record_uid: str, index: int, attempt: int = 0) -> str:
    """The same on every try, so that a repeated create conflicts instead of buying a second machine.

    The UID keeps an id that is used again from meeting the earlier command's replacements.
    """
    digest = hashlib.sha256(f"{record_uid}/{attempt}".encode()).hexdigest()[:8]
    return f"{command_id.replace('.', '-')[:48]}-{index}-{digest}"


def shape_of(labels: Mapping[str, str], present: Sequence[Object], size: Mapping[str, str] | None = None) -> Shape:
    """From the candidate's labels, the pods on it, and its capacity."""
    requests = pods.total(pods.requests_of(pod) for pod in present if not pods.is_finished(pod))
    return Shape(labels=dict(labels), requests=pods.format_resources(requests), size=dict(size or {}))


def with_type(shape: Shape, pool: Object, instance_type: str | None) -> Shape:
    """The provider's other labels describe the old type, and say nothing about another."""
    if instance_type in (None, shape.labels.get(INSTANCE_TYPE)):
        return shape
    node_class = pool["spec"]["template"]["spec"]["nodeClassRef"]
    kept = {key: value for key, value in shape.labels.items() if key in _PINNED or not _is_providers(key, node_class)}
    return shape.model_copy(update={"labels": {**kept, INSTANCE_TYPE: instance_type}})


def usable_types(pool: Object, shape: Shape, fallbacks: Sequence[str]) -> list[str]:
    """The candidate's type, if the pool still allows it, and then the fallbacks. Raises Halt if none will do."""
    for fallback in fallbacks:
        build_replacement("any", "any", "any", pool, with_type(shape, pool, fallback))
    try:
        build_replacement("any", "any", "any", pool, shape)
    except Halt:
        if not fallbacks:
            raise
        return list(fallbacks)
    return list(dict.fromkeys(filter(None, [shape.labels.get(INSTANCE_TYPE), *fallbacks])))


def build_replacement(name: str, command_id: str, replaces: str, pool: Object, shape: Shape) -> Object:
    """Raises Halt if the pool cannot make a node of this shape."""
    _check_pool(pool)
    candidate = shape.labels
    template = pool["spec"]["template"]
    node_class = template["spec"]["nodeClassRef"]
    labels = {
        **template.get("metadata", {}).get("labels", {}),
        karpenter.POOL_LABEL: name_of(pool),
        f"{node_class['group']}/{node_class['kind'].lower()}": node_class["name"],
    }
    rules: dict[str, list[Object]] = defaultdict(list)
    for requirement in template["spec"]["requirements"]:
        key = _ALIASES.get(requirement["key"], requirement["key"])
        # With the type pinned, no minValues could be met.
        rules[key].append({"key": key, **pick(requirement, "operator", "values")})

    for key, requirements in rules.items():
        if key not in labels and not _is_providers(key, node_class) and not satisfies(None, requirements):
            labels[key] = _custom_value(pool, requirements, candidate.get(key))
    for key, value in candidate.items():
        allowed = satisfies(value, rules.get(key, [])) and (key not in _PINNED or labels.get(key, value) == value)
        if _is_providers(key, node_class) and not allowed:
            raise _cannot(pool, f"does not allow {key}={value}")

    # A NodeClaim's labels override the provider's, so type, zone and capacity type are only required.
    for key, value in {**labels, **pick(candidate, *_PINNED)}.items():
        rules[key] = [{"key": key, "operator": "In", "values": [value]}]
    requirements = [requirement for key in sorted(rules) for requirement in rules[key]]
    if len(requirements) > _MAX_REQUIREMENTS:
        raise _cannot(pool, f"needs {len(requirements)} requirements, and a NodeClaim takes {_MAX_REQUIREMENTS}")

    annotations = {
        **template.get("metadata", {}).get("annotations", {}),
        **pick(annotations_of(pool), karpenter.POOL_HASH, karpenter.POOL_HASH_VERSION),
    }
    metadata = {
        "name": name,
        "labels": labels,
        "annotations": annotations
        | markers.guard_annotations({"metadata": {"annotations": annotations}}, command_id, replaces),
        "ownerReferences": [{**NODE_POOL.reference(pool), "blockOwnerDeletion": True}],
    }
    spec = {
        **pick(
            template["spec"],
            "nodeClassRef",
            "taints",
            "startupTaints",
            "expireAfter",
            "terminationGracePeriod",
        ),
        "requirements": requirements,
        "resources": {"requests": shape.requests},
    }
    return NODE_CLAIM.new(metadata, spec=spec)


def _check_pool(pool: Object) -> None:
    if is_deleting(pool):
        raise _cannot(pool, "is being deleted")
    if not is_true(pool, "Ready"):
        raise _cannot(pool, "is not Ready")


def _cannot(pool: Object, why: str) -> Halt:
    return Halt(Reason.CANNOT_LAUNCH, f"NodePool {name_of(pool)} {why}")


def _is_providers(key: str, node_class: Object) -> bool:
    domain = "." + key.rpartition("/")[0]
    return key in _WELL_KNOWN or domain.endswith(
        tuple(f".{each}" for each in (*_PROVIDER_DOMAINS, node_class["group"]))
    )


def _custom_value(pool: Object, requirements: list[Object], preferred: str | None) -> str:
    def choices() -> Iterator[str]:
        if preferred is not None:
            yield preferred
        listed = [value for each in requirements for value in each.get("values") or []]
        yield from listed
        # Some integer from here on is above any lower bound and in no NotIn list.
        floors = [int(each["values"][0]) for each in requirements if each["operator"] in ("Gt", "Gte")]
        yield from (str(max(floors, default=0) + offset) for offset in range(len(listed) + 2))

    value = next((choice for choice in choices() if satisfies(choice, requirements)), None)
    if value is None:
        raise _cannot(pool, f"has requirements on {requirements[0]['key']} that no value meets")
    return value
