"""A JobFlow's spec: steps, each named after a JobTemplate, and what each waits for."""

import re
from collections import Counter
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Literal, Self

from pydantic import Field, model_validator

from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import LONGEST_NAME, SUBDOMAIN, Manifest, Opaque

RETRIES = "orchestrator.dev/retries"
RERUN = "orchestrator.dev/rerun"
# The status of many more would not fit in etcd.
MAX_STEPS = 1000


class DependsOn(Manifest):
    targets: list[str] = Field([], description="The steps that must have completed first.")
    probe: Opaque = Field({}, description="Accepted and ignored, as by Volcano.")


class Patch(Manifest):
    job_spec: Opaque = Field({}, description="Merged into the template's spec.")


class Step(Manifest):
    name: str = Field(pattern=f"^{SUBDOMAIN}$", description="Also the name of a JobTemplate in the same namespace.")
    depends_on: DependsOn = DependsOn()
    patch: Patch = Patch()

    @property
    def targets(self) -> list[str]:
        return self.depends_on.targets


class FlowSpec(Manifest):
    flows: list[Step] = []
    job_retain_policy: Literal["", "retain", "delete"] = Field("retain", description="What success does to the Jobs.")

    @model_validator(mode="after")
    def _is_a_dag(self) -> Self:
        names = Counter(step.name for step in self.flows)
        if len(self.flows) > MAX_STEPS:
            raise ValueError(f"flows: {len(self.flows)} steps, and the limit is {MAX_STEPS}")
        for index, step in enumerate(self.flows):
            if names[step.name] > 1:
                raise ValueError(f"flows[{index}].name: the step {step.name!r} appears {names[step.name]} times")
            for target in step.targets:
                if target not in names:
                    raise ValueError(f"flows[{index}].dependsOn.targets: {step.name!r} waits for {target!r}, no step")
        try:
            self.in_order()
        except CycleError as error:
            raise ValueError(f"flows: steps wait for each other: {' -> '.join(error.args[1])}") from None
        return self

    def in_order(self) -> list[Step]:
        """Each after its targets."""
        steps = {step.name: step for step in self.flows}
        return [steps[name] for name in TopologicalSorter({s.name: s.targets for s in self.flows}).static_order()]

    def check_labels(self, namespace: str, flow: str) -> None:
        """Raises InvalidInput if a Job could not be labelled with its flow or its step."""
        for field, name in (("metadata.name", flow), *((f"flows[{n}].name", s.name) for n, s in enumerate(self.flows))):
            if len(label := f"{namespace}.{name}") > LONGEST_NAME:
                raise InvalidInput(f"{field}: the label value {label!r} is over {LONGEST_NAME} characters")

    def retries(self, annotations: Mapping[str, str]) -> dict[str, int]:
        """How often each step may be run again by itself. Raises InvalidInput."""
        given, steps = {}, {step.name for step in self.flows}
        for part in filter(str.strip, annotations.get(RETRIES, "").split(",")):
            found = re.fullmatch(r"\s*(?:(\S+?)\s*=\s*)?([0-9]{1,2})\s*", part)
            if found is None:
                raise InvalidInput(f"{RETRIES}: write {part!r:.40} as 2, or as train=3,*=1, with counts up to 99")
            if found[1] not in (None, "*") and found[1] not in steps:
                raise InvalidInput(f"{RETRIES}: there is no step {found[1]!r:.70}")
            given[found[1] or "*"] = int(found[2])
        return {step: given.get(step, given.get("*", 0)) for step in steps}
