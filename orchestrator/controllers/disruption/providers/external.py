"""What the providers share that launch a machine like the candidate, somewhere that we have to poll."""

from orchestrator.api.disruption.status import Reason, Shape
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.providers.base import LaunchPlan, Provider
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, taints_of
from orchestrator.kube.objects.selectors import matches


class ExternalProvider(Provider):
    is_external = True

    def plan(self, lookups: Lookups, candidate: Candidate) -> LaunchPlan | None:
        if candidate.result.provider != self.name:
            return None
        if lookups.command.fallback_instance_types:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"{self.name} cannot choose an instance type to fall back on")
        shape = Shape(labels=candidate.machine.labels, requests={})
        choice = {key: [value] for key, value in shape.labels.items() if key == INSTANCE_TYPE}
        taints = taints_of(candidate.machine.node) if candidate.machine.node else []
        return LaunchPlan(
            provider=self.name,
            pool=candidate.result.group or "",
            shape=shape,
            choices=[choice],
            can_meet=lambda asked: matches({"matchExpressions": list(asked)}, shape.labels),
            labels=shape.labels,
            taints=[
                each for each in taints if not each["key"].startswith(("node.kubernetes.io/", "orchestrator.dev/"))
            ],
        )
