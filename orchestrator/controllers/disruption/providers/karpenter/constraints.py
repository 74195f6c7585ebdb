"""What a new node of a NodePool may be, narrowed by what the caller and the pods ask. Pure decisions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.providers.karpenter.api import CAPACITY_TYPE, POOL_LABEL, NodePool
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.nodes import HOSTNAME, INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.selectors import satisfies
from orchestrator.kube.objects.shapes import Requirement
from orchestrator.kube.objects.trimming import subset

PLATFORM = ("kubernetes.io/arch", "kubernetes.io/os")
_ALIASES = {
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
}
# Azure's provider sets only these of its domain on a NodeClaim. The others are ours to set, like any custom label.
_AKS = ("sku-cpu", "sku-memory", "cluster", "mode", "scalesetpriority", "priority", "os-sku", "fips_enabled")
_WELL_KNOWN = {
    CAPACITY_TYPE,
    *_ALIASES.values(),
    "node.kubernetes.io/windows-build",
    *(f"kubernetes.azure.com/{name}" for name in _AKS),
}
_PROVIDER_DOMAINS = ("k8s.aws", "ebs.csi.aws.com", "karpenter.azure.com")
# A NodeClaim cannot ask for these, but a node that has one is followed by a node that has it too.
_AUTOMATIC_DOMAINS = ("karpenter.sh", "kubernetes.io", "k8s.io", "amazonaws.com", "azure.com")


def cannot(pool: NodePool, why: str) -> TerminalError:
    return TerminalError(Reason.CANNOT_LAUNCH, f"NodePool {name_of(pool)} {why}")


def describes(key: str) -> str:
    """Which of zone, capacity type and instance type a provider's label follows from."""
    if "zone" in key or "region" in key:
        return ZONE
    return CAPACITY_TYPE if "capacity-" in key or key.endswith("priority") else INSTANCE_TYPE


class Constraints:
    def __init__(self, pool: NodePool, candidate: Mapping[str, str]) -> None:
        """`candidate` has the labels of the node that is replaced."""
        template = pool["spec"]["template"]
        self.pool = pool
        self._candidate = candidate
        self._node_class = template["spec"]["nodeClassRef"]
        self._labels: dict[str, str] = {
            **template.get("metadata", {}).get("labels", {}),
            POOL_LABEL: name_of(pool),
            f"{self._node_class['group']}/{self._node_class['kind'].lower()}": self._node_class["name"],
        }
        self._rules: dict[str, list[Requirement]] = defaultdict(list)
        for each in template["spec"]["requirements"]:
            key = _ALIASES.get(each["key"], each["key"])
            # No minValues: they are for Karpenter's own choice among many types, which we narrow.
            self._rules[key].append(subset({**each, "key": key}, Requirement))
        for key, value in self._labels.items():
            self._rules[key] = [{"key": key, "operator": "In", "values": [value]}]

    def can_meet(self, requirements: Sequence[Requirement]) -> bool:
        by_key: dict[str, list[Requirement]] = defaultdict(list)
        for each in map(self._normalized, requirements):
            by_key[each["key"]].append(each)
        return all(self._can_meet(key, asked) for key, asked in by_key.items())

    def narrow(self, requirements: Sequence[Requirement]) -> bool:
        """Adds all of them, or none if no node could meet them."""
        if not self.can_meet(requirements):
            return False
        for each in map(self._normalized, requirements):
            if self._is_chosen(each["key"]) and each not in self._rules[each["key"]]:
                self._rules[each["key"]].append(each)
        return True

    def keeps(self, aspect: str) -> bool:
        """Whether the candidate's zone, capacity type or instance type is allowed, with all that follows from it."""
        return aspect in self._candidate and all(
            satisfies(value, self._rules.get(key, []))
            for key, value in self._candidate.items()
            if self._is_providers(key) and describes(key) == aspect and (key == aspect or key not in self._labels)
        )

    def knows(self, key: str) -> bool:
        return self._is_chosen(_ALIASES.get(key, key)) or key in self._candidate

    def mentions(self, key: str) -> bool:
        return bool(self._rules.get(key))

    def values(self, key: str) -> list[str] | None:
        """All that the label may be, or None if these are not listed."""
        rules = self._rules.get(key, [])
        listed = next((each["values"] for each in rules if each["operator"] == "In"), None)
        return listed and [value for value in listed if satisfies(value, rules)]

    def labels(self) -> dict[str, str]:
        """A NodeClaim's labels override the provider's, so what the provider decides is only ever required."""
        labels = dict(self._labels)
        for key, rules in self._rules.items():
            if key not in labels and not self._is_providers(key) and not satisfies(None, rules):
                if (value := _some_value(rules, self._candidate.get(key))) is None:
                    raise cannot(self.pool, f"has requirements on {key} that no value meets")
                labels[key] = value
        return labels

    def requirements(self) -> list[Requirement]:
        """One entry for a label whose values are listed, since some providers read only the first."""
        labels = self.labels()
        found: list[Requirement] = []
        for key in sorted(self._rules):
            values = [labels[key]] if key in labels else self.values(key)
            if values == []:
                raise cannot(self.pool, f"has requirements on {key} that no value meets")
            found += [Requirement(key=key, operator="In", values=values)] if values else self._rules[key]
        return found

    def _can_meet(self, key: str, asked: list[Requirement]) -> bool:
        if self._is_chosen(key):
            rules = [*self._rules.get(key, []), *asked]
            return satisfies(None, rules) or _some_value(rules, None) is not None
        if key == HOSTNAME:
            return all(each["operator"] in ("NotIn", "Exists") for each in asked)
        return satisfies(self._candidate.get(key) if _is_under(key, _AUTOMATIC_DOMAINS) else None, asked)

    def _normalized(self, requirement: Requirement) -> Requirement:
        key = _ALIASES.get(requirement["key"]) or str(requirement["key"])
        # A storage driver repeats the zone under a label of its own.
        if key.endswith("/zone") and key in self._candidate and self._candidate[key] == self._candidate.get(ZONE):
            key = ZONE
        return {**requirement, "key": key}

    def _is_chosen(self, key: str) -> bool:
        """Whether a NodeClaim has a say in the label."""
        return self.mentions(key) or self._is_providers(key)

    def _is_providers(self, key: str) -> bool:
        return key in _WELL_KNOWN or _is_under(key, (*_PROVIDER_DOMAINS, self._node_class["group"]))


def _is_under(key: str, domains: Sequence[str]) -> bool:
    return ("." + key.rpartition("/")[0]).endswith(tuple(f".{each}" for each in domains))


def _some_value(requirements: list[Requirement], preferred: str | None) -> str | None:
    def choices() -> Iterator[str]:
        if preferred is not None:
            yield preferred
        listed = [value for each in requirements for value in each.get("values") or []]
        yield from listed
        # Some integer from here on is above any lower bound and in no NotIn list.
        floors = [int(each["values"][0]) for each in requirements if each["operator"] in ("Gt", "Gte")]
        yield from (str(max(floors, default=0) + offset) for offset in range(len(listed) + 2))

    return next((choice for choice in choices() if satisfies(choice, requirements)), None)
