"""What the providers share that launch a machine like the candidate, somewhere that we have to poll."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason, Scaling, Shape, Status
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.providers.base import Launcher, LaunchPlan, Provider
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.objects.meta import cached_labels, name_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, taints_of
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Labelled, Node, Requirement

_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


@dataclass(frozen=True)
class _SameLabels:
    labels: Mapping[str, str]

    def can_meet(self, requirements: Sequence[Requirement]) -> bool:
        return matches({"matchExpressions": list(requirements)}, self.labels)

    def values(self, key: str) -> list[str] | None:
        return [self.labels[key]] if key in self.labels else None


class ExternalProvider(Provider, Launcher):
    is_external = True

    def __init__(self) -> None:
        self.launcher = self

    def plan(self, lookups: Lookups, command: Status, candidate: Candidate) -> LaunchPlan | None:
        if candidate.result.provider != self.name:
            return None
        if command.fallback_instance_types:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"{self.name} cannot choose an instance type to fall back on")
        shape = self.shape_of(lookups, candidate)
        choice = {key: [value] for key, value in shape.labels.items() if key == INSTANCE_TYPE}
        taints = taints_of(candidate.machine.node) if candidate.machine.node else []
        return LaunchPlan(
            provider=self.name,
            pool=candidate.result.group or "",
            shape=shape,
            choices=[choice],
            constraints=_SameLabels(shape.labels),
            labels=shape.labels,
            taints=[
                each for each in taints if not each["key"].startswith(("node.kubernetes.io/", "orchestrator.dev/"))
            ],
        )

    def shape_of(self, lookups: Lookups, candidate: Candidate) -> Shape:
        return Shape(labels=candidate.machine.labels, requests={})

    def new_replacement(self, name: str, candidate: NodeResult, plan: LaunchPlan) -> NodeResult:
        return NodeResult(
            role="replacement", name=name, replaces=candidate.name, provider=self.name, group=candidate.group
        )


def is_control_plane(node: Labelled) -> bool:
    return any(key in cached_labels(node) for key in _CONTROL_PLANE_LABELS)


def control_plane_blocker(node: Node) -> Blocker:
    message = (
        f"{name_of(node)} is a control-plane machine, and replacing one takes care of etcd that we do not give; "
        "use the tool that manages your control plane"
    )
    return Blocker(reason=Reason.CANNOT_TERMINATE, message=message)


def scaling_of(result: NodeResult) -> Scaling:
    result.scaling = result.scaling or Scaling()
    return result.scaling


def note_ending(scope: Scope, result: NodeResult) -> None:
    """Just before the call that cannot be taken back."""
    scaling_of(result).is_ending = True
    scope.save()
    scope.context.ensure_held()
