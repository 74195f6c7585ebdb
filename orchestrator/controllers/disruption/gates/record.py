"""The Gate and Approval objects, and which gates apply to a command or a rollout."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.gate import MAX_GATES, ApprovalSpec, GateResult, GateSpec, Point
from orchestrator.api.disruption.status import Reason
from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.disruption.errors import GateFailed, TerminalError
from orchestrator.controllers.disruption.storage.record import guard_kind
from orchestrator.kube.install import crds
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.kube.objects.names import digest, json_digest
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import JsonObject, LabelSelector, Named, Unstructured

GATE = guard_kind("Gate", "gates")
APPROVAL = guard_kind("Approval", "approvals")


def definitions() -> list[JsonObject]:
    count = "[has(self.job), has(self.http), has(self.prometheus), has(self.approval)].filter(given, given).size()"
    gate = crds.schema_of(GateSpec, bounded=True) | crds.rule(
        f"{count} == 1", "give exactly one of job, http, prometheus and `approval: {}`"
    )
    approval = crds.schema_of(ApprovalSpec) | crds.rule("self == oldSelf", "a decision cannot be changed")
    decision = {"Subject": ".spec.subject", "Gate": ".spec.gate", "Approved": ".spec.approved"}
    return [
        crds.cluster_scoped(GATE, gate, crds.ANYTHING, {"At": ".spec.at", "Timeout": ".spec.timeout"}),
        crds.cluster_scoped(APPROVAL, approval, crds.ANYTHING, decision),
    ]


def object_name(record: Named, entry: GateResult) -> str:
    """Of the one Job or Approval that belongs to this gate in this command or rollout."""
    identity = f"{uid_of(record)}/{entry.name}/{entry.at}/{entry.node or ''}"
    return f"{entry.name.replace('.', '-')[:36].rstrip('-')}-{digest(identity, 16)}"


def points_of(command: CommandFields) -> set[Point]:
    """Those that it comes to by itself."""
    points = {Point.BEFORE_LAUNCH, Point.BEFORE_COMMIT, Point.AFTER_NODE}
    return points | {Point.ON_NEW_NODE} if command.awaits_capacity or command.does.comes_back else points


def applying(
    objects: Iterable[Unstructured],
    command: CommandFields,
    labels: Sequence[Mapping[str, str]],
    new_labels: Sequence[Mapping[str, str]] = (),
) -> dict[str, GateSpec]:
    """Those that the command names, and then those that select any of the nodes, which have these labels.

    A gate for new nodes goes by `new_labels`, if those are known. Raises TerminalError for a gate that could not be
    honoured.
    """
    present, named = {name_of(obj): obj for obj in objects}, command.gate_names or []
    by_point: dict[str, Sequence[Mapping[str, str]]] = {Point.ON_NEW_NODE: new_labels or labels}
    selecting = sorted(name for name, obj in present.items() if _selects(obj, by_point.get(obj["spec"]["at"], labels)))
    found = {}
    for name in dict.fromkeys([*named, *selecting]):
        if name not in present:
            known = ", ".join(sorted(present)[:MAX_GATES]) or "none"
            raise TerminalError(Reason.MALFORMED, f"gates: there is no Gate {name}; the cluster has {known}")
        spec = spec_of(present[name])
        is_for_release = spec.at is Point.ON_NEW_NODE and command.does.leaves_drained
        if spec.at in points_of(command) or is_for_release or (spec.at.is_of_rollout and command.rollout):
            found[name] = spec
        elif name in named:
            lacks = "is no rollout" if spec.at.is_of_rollout else "brings no new node"
            raise TerminalError(Reason.MALFORMED, f"gates: {name} is for {spec.at}, and this {lacks}")
    if len(found) > MAX_GATES:
        raise GateFailed(f"{len(found)} gates apply, and at most {MAX_GATES} may")
    return found


def entries(gates: Mapping[str, GateSpec], points: Collection[Point]) -> list[GateResult]:
    """In the order in which they are run."""
    return [
        GateResult(name=name, at=point, kind=spec.kind, digest=digest_of(spec))
        for point in Point
        for name, spec in gates.items()
        if spec.at is point and point in points
    ]


def digest_of(spec: GateSpec) -> str:
    """Of what it takes to pass. Defaults are left out, so that a field which a later release adds is no edit."""
    return json_digest(spec.model_dump(mode="json", exclude={"timeout", "selector"}, exclude_defaults=True), 12)


def spec_of(obj: Unstructured) -> GateSpec:
    """Raises GateFailed."""
    try:
        return GateSpec.parse(obj["spec"])
    except InvalidInput as error:
        raise GateFailed(f"Gate {name_of(obj)} is malformed: {error}") from None


def _selects(obj: Unstructured, labels: Iterable[Mapping[str, str]]) -> bool:
    """It need not be sound otherwise. The CRD has checked the selector's shape."""
    selector: LabelSelector | None = obj["spec"].get("selector")
    return any(matches(selector, each) for each in labels)
