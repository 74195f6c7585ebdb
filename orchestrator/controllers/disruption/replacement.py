"""Builds the NodeClaim that replaces a candidate. It starts from the live NodePool, never from the candidate."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.api.status import Reason
from orchestrator.controllers.disruption import markers
from orchestrator.controllers.disruption.machines import Halt
from orchestrator.kube import karpenter, pods
from orchestrator.kube.karpenter import CAPACITY_TYPE, INSTANCE_TYPE, NODE_CLAIM, NODE_POOL, ZONE, satisfies
from orchestrator.kube.objects import Object, annotations_of, is_deleting, is_true, name_of, pick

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


def replacement_name(command_id: str, record_uid: str, index: int) -> str:
    """The same on every try, so that a repeated create conflicts instead of buying a second machine.

    The UID keeps an id that is used again from meeting the earlier command's replacements.
    """
    digest = hashlib.sha256(record_uid.encode()).hexdigest()[:8]
    return f"{command_id.replace('.', '-')[:48]}-{index}-{digest}"


def build_replacement(
    name: str, command_id: str, pool: Object, candidate: Mapping[str, str], present: Sequence[Object]
) -> Object:
    """`candidate` holds its labels and `present` its pods. Raises Halt if the pool cannot replace it."""
    _check_pool(pool)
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
        rules[key].append({**requirement, "key": key})

    for key, requirements in rules.items():
        if key not in labels and not _is_providers(key, node_class) and not satisfies(None, requirements):
            labels[key] = _custom_value(pool, requirements, candidate.get(key))
    for key, value in candidate.items():
        allowed = satisfies(value, rules.get(key, [])) and (key not in _PINNED or labels.get(key, value) == value)
        if _is_providers(key, node_class) and not allowed:
            raise _cannot(pool, f"no longer allows the candidate's {key}={value}")

    # A NodeClaim's labels override the provider's, so type, zone and capacity type are only required.
    for key, value in {**labels, **pick(dict(candidate), *_PINNED)}.items():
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
        "annotations": annotations | markers.guard_annotations({"metadata": {"annotations": annotations}}, command_id),
        "ownerReferences": [{**NODE_POOL.reference(pool), "blockOwnerDeletion": True}],
    }
    requests = pods.total(pods.requests_of(pod) for pod in present if not pods.is_finished(pod))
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
        "resources": {"requests": pods.format_resources(requests)},
    }
    return NODE_CLAIM.new(metadata, spec=spec)


def _check_pool(pool: Object) -> None:
    if is_deleting(pool):
        raise _cannot(pool, "is being deleted")
    if not is_true(pool, "Ready"):
        raise _cannot(pool, "is not Ready")
    if "replicas" in pool["spec"]:
        raise _cannot(pool, "is static and would delete an extra NodeClaim; submit without `launch` and it refills")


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
