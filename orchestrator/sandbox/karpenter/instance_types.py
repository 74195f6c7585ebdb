"""The machines on offer: their sizes, labels and prices."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

from orchestrator.kube.objects.nodes import ARCHITECTURE, INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.selectors import satisfies
from orchestrator.kube.objects.shapes import Requirement
from orchestrator.sandbox.karpenter.api import CAPACITY_TYPE

OS = "kubernetes.io/os"
# Of a type whose name says nothing of its size, such as `medium` and `large`.
CAPACITY = {"cpu": "4", "memory": "16Gi", "pods": "110"}
_PLAIN_CHOICES = {
    ZONE: ("zone-a", "zone-b", "zone-c", "zone-d"),
    CAPACITY_TYPE: ("on-demand", "spot"),
    ARCHITECTURE: ("amd64", "arm64"),
    OS: ("linux", "windows"),
}
# The names, sizes and order of prices are those that the KWOK provider has built in.
_SIZED_NAME = re.compile(r"([csm])-([1-9]\d*)x-(amd64|arm64)-(linux|windows)")
_SIZED_CHOICES = {ZONE: tuple(f"test-zone-{letter}" for letter in "abcd"), CAPACITY_TYPE: ("on-demand", "spot")}
_GIB_PER_CPU = {"c": 2, "s": 4, "m": 8}
_SPOT_SHARE = 0.7


@dataclass(frozen=True)
class InstanceType:
    capacity: dict[str, str]
    allocatable: dict[str, str]
    labels: dict[str, str]
    price: float
    is_sized: bool


@dataclass(frozen=True)
class Offering:
    """A type in one zone, with one capacity type."""

    type: InstanceType
    labels: dict[str, str]

    @property
    def price(self) -> float:
        return self.type.price * (_SPOT_SHARE if self.type.is_sized and self.labels[CAPACITY_TYPE] == "spot" else 1)

    def is_among(self, names: Sequence[str]) -> bool:
        return any(self.labels[key] in names for key in (INSTANCE_TYPE, ZONE, CAPACITY_TYPE))


@cache
def instance_type(name: str) -> InstanceType:
    match = _SIZED_NAME.fullmatch(name)
    if not match:
        return InstanceType(CAPACITY, CAPACITY, {INSTANCE_TYPE: name}, _price(4, 16), is_sized=False)
    family, size, arch, system = match.groups()
    cpu, gib = int(size), int(size) * _GIB_PER_CPU[family]
    memory = f"{gib}Gi" if gib % 1024 else f"{gib // 1024}Ti"
    capacity = {"cpu": size, "memory": memory, "pods": str(min(16 * cpu, 1024)), "ephemeral-storage": "20Gi"}
    allocatable = capacity | {"cpu": f"{cpu * 1000 - 100}m", "memory": f"{gib * 1024 - 10}Mi"}
    details = {"family": family, "size": size, "cpu": size, "memory": memory}
    labels = {INSTANCE_TYPE: name, ARCHITECTURE: arch, OS: system}
    labels |= {f"karpenter.kwok.sh/instance-{detail}": value for detail, value in details.items()}
    return InstanceType(capacity, allocatable, labels, _price(cpu, gib), is_sized=True)


def offerings(requirements: Sequence[Requirement]) -> list[Offering]:
    """Those of the listed types that the requirements allow: the cheapest first, and equal ones as listed."""
    found = []
    for name in allowed_values(requirements, INSTANCE_TYPE):
        each = instance_type(name)
        usual = _SIZED_CHOICES if each.is_sized else _PLAIN_CHOICES
        for values in product(*(allowed_values(requirements, key, usual[key]) for key in usual)):
            found.append(Offering(each, each.labels | dict(zip(usual, values, strict=True))))
    return sorted(found, key=lambda offering: offering.price)


def allowed_values(requirements: Sequence[Requirement], key: str, usual: Sequence[str] = ()) -> list[str]:
    """Of the values that an `In` lists for a label, or else of the usual ones."""
    relevant = [each for each in requirements if each["key"] == key]
    listed = [each["values"] for each in relevant if each["operator"] == "In"]
    return [value for value in (listed[-1] if listed else usual) if satisfies(value, relevant)]


def _price(cpu: int, gib: int) -> float:
    return 0.025 * cpu + 0.001 * gib * 2**30 / 1e9
