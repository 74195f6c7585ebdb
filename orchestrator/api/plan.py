"""What a command would do, as a dry run reports it."""

from orchestrator.api.model import Model


class Blocker(Model):
    reason: str
    message: str
    # The override that goes past it, if there is one.
    check: str | None = None
    overridden: bool = False

    def __str__(self) -> str:
        return f"{self.message} (to go ahead anyway, override `{self.check}`)" if self.check else self.message


class PlannedClaim(Model):
    replaces: str
    node_pool: str
    instance_types: list[str]
    zone: str | None = None
    capacity_type: str | None = None
    requests: dict[str, str]


class PlannedPod(Model):
    node: str
    pod: str
    owner: str | None = None
    fate: str


class Plan(Model):
    node_claims: list[PlannedClaim]
    pods: list[PlannedPod]
    # Services and workloads whose every Ready pod is evicted.
    outages: list[str]
    blockers: list[Blocker]
