"""What a command would do, as a dry run reports it."""

from pydantic import Field

from orchestrator.api.disruption.gate import GateResult
from orchestrator.api.model import Model


class Blocker(Model):
    reason: str
    message: str
    # The override that goes past it, if there is one.
    check: str | None = None
    overridden: bool = False
    remedy: str | None = Field(default=None, description="A command by which a person could clear it.")

    def __str__(self) -> str:
        return f"{self.message} (to go ahead anyway, override `{self.check}`)" if self.check else self.message


class PlannedClaim(Model):
    replaces: str
    node_pool: str
    instance_types: list[str]
    zone: str | None = None
    capacity_type: str | None = None
    requests: dict[str, str]
    # What is tried next, in order, if the cloud has none of these.
    otherwise: list[str] = Field(default_factory=list)


class PlannedMachine(Model):
    node: str
    provider: str
    machine: str | None = None
    group: str | None = None


class PlannedPod(Model):
    node: str
    pod: str
    owner: str | None = None
    fate: str
    # An estimate of where its successor will run.
    destination: str | None = None


class ExpectedOutage(Model):
    workload: str
    seconds: float | None = Field(default=None, description="Unset if nothing tells how long its pods take to start.")
    is_lower_bound: bool | None = Field(default=None, description="It leaves out the time its pods take to stop.")


class Forecast(Model):
    """If nothing blocks or fails, and without pauses, closed windows and the rollout's own gates."""

    seconds: float
    extra_machine_hours: float
    outages: list[ExpectedOutage] = Field(default_factory=list)
    measured: list[str] = Field(default_factory=list, description="The times that it rests on, and their sources.")
    unmeasured: list[str] = Field(default_factory=list, description="What it leaves out, for lack of a measurement.")


class Plan(Model):
    machines: list[PlannedMachine] = Field(default_factory=list)
    node_claims: list[PlannedClaim]
    pods: list[PlannedPod]
    # Services and workloads that will be without a Ready pod for a while.
    outages: list[str]
    blockers: list[Blocker]
    gates: list[GateResult] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    forecast: Forecast | None = None
