"""A Workflow's templates, and the snapshot of one that a WorkflowNode is."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AwareDatetime, BeforeValidator, ConfigDict, Field, model_validator

from orchestrator.api.durations import parse_go_duration
from orchestrator.api.model import SUBDOMAIN, Manifest, Opaque


class ChaosKind(NamedTuple):
    field: str
    required: tuple[str, ...]


_TARGETED = ("mode", "selector")
CHAOS_KINDS = {
    "AWSChaos": ChaosKind("awsChaos", ("action", "awsRegion", "ec2Instance")),
    "AzureChaos": ChaosKind("azureChaos", ("action", "resourceGroupName", "subscriptionID", "vmName")),
    "BlockChaos": ChaosKind("blockChaos", ("action", *_TARGETED, "volumeName")),
    "DNSChaos": ChaosKind("dnsChaos", ("action", *_TARGETED)),
    "GCPChaos": ChaosKind("gcpChaos", ("action", "instance", "project", "zone")),
    "HTTPChaos": ChaosKind("httpChaos", (*_TARGETED, "target")),
    "IOChaos": ChaosKind("ioChaos", ("action", *_TARGETED, "volumePath")),
    "JVMChaos": ChaosKind("jvmChaos", ("action", *_TARGETED)),
    "KernelChaos": ChaosKind("kernelChaos", ("failKernRequest", *_TARGETED)),
    "NetworkChaos": ChaosKind("networkChaos", ("action", *_TARGETED)),
    "PhysicalMachineChaos": ChaosKind("physicalmachineChaos", ("action", "mode")),
    "PodChaos": ChaosKind("podChaos", ("action", *_TARGETED)),
    "StressChaos": ChaosKind("stressChaos", _TARGETED),
    "TimeChaos": ChaosKind("timeChaos", (*_TARGETED, "timeOffset")),
}
# The fields that each type of template may have, besides its name and deadline. It must have the first, if any.
FIELDS: dict[str, tuple[str | None, ...]] = {
    "Serial": (None, "children"),
    "Parallel": (None, "children"),
    "Suspend": ("deadline",),
    "Task": ("task", "conditionalBranches"),
    "StatusCheck": ("statusCheck",),
    "Schedule": ("schedule",),
    **{name: (kind.field,) for name, kind in CHAOS_KINDS.items()},
}
_ANY_TYPES_FIELDS = {field for fields in FIELDS.values() for field in fields}


def _is_duration(text: object) -> object:
    if text != "":
        parse_go_duration(str(text))
    return text


class Branch(Manifest):
    model_config = ConfigDict(extra="forbid")

    target: str
    expression: str = ""


class Task(Manifest):
    model_config = ConfigDict(extra="forbid")

    container: Opaque
    volumes: list[Opaque] = []
    labels: dict[str, str] = {}

    @model_validator(mode="after")
    def _container_has_a_name(self) -> Self:
        if not isinstance(self.container.get("name"), str):
            raise ValueError("container.name is missing")
        return self


class _Body(Manifest):
    """The chaos kinds' fields are among its extras."""

    model_config = ConfigDict(extra="allow")

    children: list[str] = []
    task: Task | None = None
    conditional_branches: list[Branch] = Field([], max_length=100)
    schedule: Opaque | None = None
    status_check: Opaque | None = None
    abort_with_status_check: bool = False


class Template(_Body):
    name: str = Field(pattern=f"^{SUBDOMAIN}$", max_length=253)
    template_type: str
    deadline: Annotated[str, BeforeValidator(_is_duration)] | None = None

    @model_validator(mode="after")
    def _has_the_fields_of_its_type(self) -> Self:
        kind = self.template_type
        if kind not in FIELDS:
            raise ValueError(f"templateType: {kind!r:.40} is none of {', '.join(FIELDS)}")
        given = self.snapshot() | ({"deadline": self.deadline} if self.deadline else {})
        for field in sorted(given.keys() - {"deadline", "abortWithStatusCheck", *FIELDS[kind]}):
            raise ValueError(
                f"{field}: " + (f"a {kind} cannot have it" if field in _ANY_TYPES_FIELDS else "unknown field")
            )
        if (needed := FIELDS[kind][0]) and needed not in given:
            raise ValueError(f"{needed}: a {kind} needs it")
        if kind in CHAOS_KINDS:
            _check_chaos(kind, given, "")
            if "duration" in given[CHAOS_KINDS[kind].field]:
                raise ValueError(f"{needed}.duration: in a workflow, give the template a deadline instead")
        if self.status_check is not None and not self.status_check.get("http"):
            raise ValueError("statusCheck.http: a StatusCheck needs it")
        if self.schedule is not None:
            _check_schedule(self.schedule)
        return self

    def snapshot(self) -> dict[str, Any]:
        """The fields that its node copies."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"name", "template_type", "deadline"})


def _check_chaos(kind: str, holder: dict[str, Any], path: str) -> None:
    field, required = CHAOS_KINDS[kind]
    if not isinstance(spec := holder.get(field), dict):
        raise ValueError(f"{path}{field}: a {kind} needs it, as a mapping of fields")
    for name in required:
        if spec.get(name) is None:
            raise ValueError(f"{path}{field}.{name}: a {kind} needs it")


def _check_schedule(schedule: dict[str, Any]) -> None:
    if not schedule.get("schedule"):
        raise ValueError("schedule.schedule: give a cron expression, or one like @every 2s")
    if not isinstance(kind := schedule.get("type"), str) or kind not in CHAOS_KINDS:
        raise ValueError(f"schedule.type: {kind!r:.40} is no chaos kind")
    _check_chaos(kind, schedule, "schedule.")


class WorkflowSpec(Manifest):
    model_config = ConfigDict(extra="forbid")

    entry: str
    templates: list[Template] = Field(min_length=1)


class NodeSpec(_Body):
    template_name: str
    workflow_name: str
    type: str
    start_time: AwareDatetime | None = None
    deadline: AwareDatetime | None = None


class Slot(Manifest):
    """One position among a node's children, and the child that fills it."""

    template: str
    name: str


class Slots(Manifest):
    """Stored in an annotation, because Chaos Mesh's CRD prunes any status field of ours."""

    version: Literal[1] = 1
    slots: list[Slot]
