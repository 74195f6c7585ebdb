"""The Disruption object: a command's durable record in the cluster, and another way to submit one."""

from datetime import UTC, datetime
from typing import TypeVar

from pydantic import ValidationError
from typing_extensions import ReadOnly, TypedDict

from orchestrator.api.disruption import people
from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.conditions import Observed, conditions_of
from orchestrator.api.disruption.gate import GateResult
from orchestrator.api.disruption.status import NodeResult, Phase, Progress, Requester, Status
from orchestrator.api.errors import InvalidInput, Unreadable
from orchestrator.api.model import Model
from orchestrator.controllers.disruption.storage.store import EARLIER_VERSIONS, FORMAT_VERSION, FORMAT_VERSIONS
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, cached_annotations, created_at, name_of
from orchestrator.kube.objects.shapes import JsonObject, LabelledMeta, OwnedMeta, Patch, Resource, Unstructured
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata

DISRUPTION: Kind[Unstructured] = Kind("orchestrator.dev/v1alpha1", "Disruption", "disruptions")
# Holds a record that someone deletes until its work has been rolled back or finished.
FINALIZER = "orchestrator.dev/disruption"
# Tells the record of one submission from that of another with the same id.
SUBMITTED_AT = "orchestrator.dev/submitted-at"
REQUESTED_BY = "orchestrator.dev/requested-by"
# Asks for a cancellation. Deleting the record does too, but leaves nothing to read afterwards.
CANCELLED_BY = "orchestrator.dev/cancelled-by"
VIA = "orchestrator.dev/via"
# On a rollout, a label with the name of the NodePolicy that started it.
POLICY = "orchestrator.dev/policy"

Parsed = TypeVar("Parsed", bound=Model)


class FinalizedMeta(OwnedMeta, LabelledMeta, total=False):
    finalizers: list[str]
    generation: int


class Finalized(TypedDict):
    metadata: ReadOnly[FinalizedMeta]


class CachedSpec(TypedDict, total=False):
    rollout: str


class CachedStatus(TypedDict, total=False):
    phase: str
    hold: str
    since: str
    admittedAt: str
    startedAt: str
    finishedAt: str


class CachedRecord(Finalized):
    """Of a command or a rollout: enough to tell that it has changed, or that it has got further."""

    spec: CachedSpec
    status: CachedStatus
    # When each gate that is waiting for a person began to.
    approvals: list[str]


def trim(record: Unstructured) -> CachedRecord:
    status = record.get("status") or {}
    gates = map(GateResult.model_validate, status.get("gates") or [])
    return {
        "metadata": trimmed_metadata(record, FinalizedMeta, [POLICY], [SUBMITTED_AT, CANCELLED_BY]),
        "spec": subset(record["spec"], CachedSpec),
        "status": subset(status, CachedStatus),
        "approvals": [each.started_at.isoformat() for each in gates if each.awaits_approval and each.started_at],
    }


RECORDS = Cached(DISRUPTION, trim)


class _RecordStatus(Observed, Progress):
    """What has happened to the command."""


def guard_kind(name: str, plural: str) -> Kind[Unstructured]:
    """Never optional: a gateway's 404 looks like a missing CRD, and must not pass for there being no guard."""
    return Kind("orchestrator.dev/v1alpha1", name, plural, installed_by="orchestrator install")


def definition() -> JsonObject:
    # The schema keeps unknown fields so that admission can refuse them. Were the API server to prune a
    # misspelt `replacements`, the candidates would be deleted with nothing waited for.
    immutable = crds.rule("self == oldSelf", "a command cannot be changed; cancel it and submit another")
    spec = crds.schema_of(Command) | {"required": ["candidates"]} | immutable
    columns = {
        "Phase": ".status.phase",
        "Reason": ".status.reason",
        "Candidates": ".spec.candidates",
        "Message": ".status.message",
    }
    return crds.cluster_scoped(DISRUPTION, spec, crds.schema_of(_RecordStatus), columns)


def new_record(status: Status) -> JsonObject:
    annotations = {
        SUBMITTED_AT: status.submitted_at.isoformat(),
        **naming(Requester(status.requested_by, status.via or "")),
    }
    metadata = {"name": status.id, "annotations": annotations, "finalizers": [FINALIZER]}
    return DISRUPTION.new(metadata, spec=status.request())


def is_ours(record: Finalized) -> bool:
    """Whether we created it for a command that came another way, and no user applied it."""
    return SUBMITTED_AT in cached_annotations(record)


def naming(requester: Requester) -> dict[str, str]:
    return {name: value for name, value in zip((REQUESTED_BY, VIA), requester, strict=True) if value}


def requester_of(obj: Resource) -> Requester:
    """A cluster without mutating admission policies tells only which program made an object."""
    annotations, writers = annotations_of(obj), obj["metadata"].get("managedFields") or []
    program = next((each.get("manager") for each in writers if "f:spec" in each.get("fieldsV1", {})), None)
    name = annotations.get(REQUESTED_BY) or (people.UNNAMED + program if program else None)
    return Requester(name, annotations.get(VIA) or "kubernetes")


def progress_of(status: Status) -> JsonObject:
    progress = status.model_dump(mode="json", exclude_none=True, include=set(Progress.model_fields))
    return {"version": FORMAT_VERSION, **progress}


def conditions_for(status: Status, record: Finalized) -> JsonObject:
    """The rest of its status, which follows from the progress and is never read back."""
    generation = record["metadata"].get("generation", 1)
    ending = (status.reason, status.message, status.submitted_at, status.finished_at)
    return Observed(
        conditions=conditions_of(status.phase, *ending, generation), observed_generation=generation
    ).document()


def progress_in(record: Unstructured) -> JsonObject:
    status = record.get("status") or {}
    return {name: status[name] for name in status.keys() - {"conditions", "observedGeneration"}}


def submitted_at(record: Unstructured) -> datetime:
    try:
        return datetime.fromisoformat(annotations_of(record)[SUBMITTED_AT]).astimezone(UTC)
    except (KeyError, ValueError, OverflowError):
        return created_at(record)


def status_of(record: Unstructured) -> Status:
    """A record without a status is a new submission, and may be malformed."""
    name, progress = name_of(record), record.get("status")
    if progress and progress.get("version") not in FORMAT_VERSIONS:
        raise Unreadable(f"the status of Disruption {name} was written by a newer release, or by hand")
    try:
        command = Command.parse(record["spec"])
        if command.id not in (None, name):
            raise InvalidInput(f"id: {command.id} differs from the Disruption's name")
        status = Status.submitted(name, command, submitted_at(record), requester_of(record))
    except InvalidInput as error:
        status = Status.malformed(name, str(error), submitted_at(record), requester_of(record))
    if progress and progress["version"] in EARLIER_VERSIONS:
        progress = {**progress, "earlierDefaults": True}
    try:
        return status.with_progress(progress) if progress else status
    except ValidationError as error:
        raise Unreadable(f"the status of Disruption {name} is damaged: {error.errors()[0]['msg']}") from None


def parse_status(model: type[Parsed], kind: Kind, obj: Unstructured, **initial: object) -> Parsed:
    """Of any other of our kinds. Raises Unreadable."""
    try:
        return model.parse(obj.get("status") or initial)
    except InvalidInput as error:
        raise Unreadable(f"{kind.name} {name_of(obj)} has a newer or damaged status: {error}") from None


def nodes_held_by(record: Unstructured) -> list[Status]:
    """Of a record that cannot be read, enough to keep other commands off its candidates while it has our finalizer."""
    if FINALIZER not in record["metadata"].get("finalizers", []):
        return []
    nodes = [
        NodeResult(role="candidate", name=name, node=name, node_claim=name, provider_id=name)
        for name in record["spec"].get("candidates", [])
    ]
    began = created_at(record)
    return [Status(id=name_of(record), submitted_at=began, admitted_at=began, phase=Phase.WAITING, nodes=nodes)]


def add_finalizer(record: Finalized) -> Patch | None:
    finalizers = record["metadata"].get("finalizers", [])
    return None if FINALIZER in finalizers else {"metadata": {"finalizers": [*finalizers, FINALIZER]}}


def remove_finalizer(record: Finalized) -> Patch | None:
    finalizers = record["metadata"].get("finalizers", [])
    others = [each for each in finalizers if each != FINALIZER]
    return None if others == finalizers else {"metadata": {"finalizers": others}}
