"""The fields that say how nodes are retired, which a rollout passes on to each of its commands."""

import re
from datetime import timedelta
from difflib import get_close_matches
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from orchestrator.api.disruption.gate import MAX_GATES
from orchestrator.api.disruption.requirements import Requirement
from orchestrator.api.durations import Duration
from orchestrator.api.model import Model

Check = Literal[
    "budget",
    "limits",
    "static-pool",
    "do-not-disrupt",
    "pdb",
    "uninitialized",
    "unhealthy",
    "unreachable",
    "surge",
    "rebalance",
    "local-data",
    "job",
    "control-plane",
]
# The provider that adds nodes by leaving placeholders pending.
AUTOSCALER = "autoscaler"
NodeInfoField = Literal["kernelVersion", "kubeletVersion", "osImage", "containerRuntimeVersion", "architecture"]
_NODE_INFO = set(get_args(NodeInfoField))


def _one_word(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,62}", value):
        raise ValueError(f"{value!r:.70} must be one word of at most 63 letters, digits, '-', '_' and '.'")
    return value


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("an empty selector would match everything; name a label")
    return value.strip()


Word = Annotated[str, AfterValidator(_one_word)]
GateNames = Annotated[list[Word], Field(max_length=MAX_GATES)]
# As for `kubectl get -l`. The API server judges its syntax.
Selector = Annotated[str, Field(max_length=1024), AfterValidator(_not_blank)]


class NewNodes(Model):
    model_config = ConfigDict(extra="forbid")

    selector: Selector
    count: int = Field(default=1, ge=1, le=100)


class Options(Model):
    surge: bool | None = Field(
        default=None, description="Move Deployments new pod first. Unset, wherever that can be done."
    )
    method: Word = Field(default="manual", description="Why the nodes go; for budgets, events and metrics.")
    consolidation_type: Word | None = Field(default=None, description="A second label on metrics.")
    timeout: Duration = Field(default=timedelta(minutes=10), description="For a node or a moved pod to be ready.")
    drain_timeout: Duration = Field(default=timedelta(hours=1), description="For candidates to go, once committed.")
    override: list[Check] | None = Field(default=None, max_length=20, description="Checks to go past.")
    expect: dict[str, str] | None = Field(
        default=None, max_length=20, description="Labels or nodeInfo fields that new nodes must have."
    )
    fallback_instance_types: list[Word] | None = Field(
        default=None, max_length=20, description="Tried in order when the candidate's type has no capacity."
    )
    provider: Word | None = Field(default=None, description="Where the machines are from. Unset, found from each node.")
    to_node_pool: Word | None = Field(default=None, description="Build replacements from this NodePool instead.")
    require: list[Requirement] | None = Field(
        default=None, max_length=20, description="What replacements must be, each as LABEL=a,b or LABEL!=a."
    )
    placement: bool | None = Field(default=None, description="Prove first that each pod has a place. Unset, it is on.")
    gate_names: GateNames | None = Field(default=None, alias="gates", description="Gates that it must pass.")
    reboot_with: Literal["job", "provider"] | None = Field(
        default=None, description="How a node is rebooted. Unset, by a Job on it."
    )
    terminate_first: bool = Field(default=False, description="Delete first, then wait for capacity to return.")
    wait_for_new_nodes: NewNodes | None = Field(default=None, description="Nodes that an autoscaler will add.")
    wait_for_pods: Selector | None = Field(default=None, description="Pods that may finish before anything else.")
    wait_for_pods_timeout: Duration | None = Field(default=None, description="For those pods; 24h if unset.")
    force: bool = Field(default=False, description="Evict pods that no controller will recreate.")
    delete_emptydir_data: bool = Field(default=False, description="Evict pods with emptyDir volumes on disk.")
    grace_period: int | None = Field(default=None, ge=0, le=86400, description="Seconds, in place of each pod's own.")
    pod_selector: Selector | None = Field(default=None, description="Drain only these pods.")
    skip_wait_for_delete_timeout: Duration | None = Field(
        default=None, description="Stop waiting for a pod this long past its deletion time; on a dead node, 60s."
    )

    @field_validator("expect")
    @classmethod
    def _no_misspelt_field(cls, value: dict[str, str] | None) -> dict[str, str] | None:
        """It would pass for a label that is yet to be added, and be waited for with a machine running."""
        for key in (value or {}).keys() - _NODE_INFO:
            for near in get_close_matches(key, _NODE_INFO, n=1, cutoff=0.85):
                raise ValueError(f"a Node has no {key!r} (did you mean {near!r}?)")
        return value

    def overrides(self, check: str | None) -> bool:
        return check in (self.override or ())
