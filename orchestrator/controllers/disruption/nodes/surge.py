"""Moving a single-replica Deployment off a tainted node, new pod first, as `kubectl rollout restart` would."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.checks.budgets import share
from orchestrator.controllers.disruption.lookups import Lookups
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.objects.kinds import DEPLOYMENT, VOLUME_CLAIM
from orchestrator.kube.objects.meta import condition, full_name_of, is_deleting, is_true, name_of, timestamp
from orchestrator.kube.objects.pods import claim_names_of, is_finished, tolerates
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Deployment, VolumeClaim

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


@dataclass(frozen=True)
class Move:
    pod: Pod
    deployment: Deployment


def find_moves(lookups: Lookups, pods: Sequence[Pod]) -> tuple[list[Move], list[Blocker]]:
    moves, found = [], []
    for pod in pods:
        deployment = None if is_finished(pod) or is_deleting(pod) else lookups.deployment(pod)
        if deployment is None or deployment["spec"]["replicas"] != 1:
            continue
        if not is_true(pod, "Ready") and not deployment["status"].get("readyReplicas"):
            continue  # it is down already, and a new pod that fails in the same way would only hold the command up
        claims = [lookups.get(VOLUME_CLAIM, name, pod["metadata"]["namespace"]) for name in claim_names_of(pod)]
        if why := obstacle(deployment, [claim for claim in claims if claim]):
            where = f"Deployment {full_name_of(deployment)} on {pod['spec']['nodeName']}"
            message = f"{where} cannot move without downtime: {why}"
            found.append(Blocker(check="surge", reason=Reason.CANNOT_SURGE, message=message))
        else:
            moves.append(Move(pod, deployment))
    return moves, found


def obstacle(deployment: Deployment, volume_claims: Sequence[VolumeClaim]) -> str | None:
    spec = deployment["spec"]
    if spec.get("paused"):
        return "it is paused; resume it"
    if condition(deployment, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        return "its last rollout is stuck; fix or undo that"
    if spec["strategy"]["type"] == "Recreate":
        return "its strategy is Recreate; use RollingUpdate"
    rolling = spec["strategy"]["rollingUpdate"]
    if share(rolling["maxSurge"], 1) < 1:
        return "its maxSurge is 0; raise it"
    if share(rolling["maxUnavailable"], 1, round_up=False) > 0:
        return "its maxUnavailable lets the old pod go before the new one is Ready; set it to 0"
    if spec["template"]["spec"].get("nodeName") or tolerates(spec["template"], markers.TAINT):
        return "its new pod could land on the same node, through its nodeName or a toleration"
    for claim in volume_claims:
        if not {"ReadWriteMany", "ReadOnlyMany"} & set(claim["spec"]["accessModes"]):
            return f"only one node at a time can mount its volume {name_of(claim)}"
    return None


def restart(scope: Scope, move: Move) -> None:
    """Once per command. The stamp is the same on every try, so a repeat after a crash changes nothing."""
    status, name = scope.status, full_name_of(move.deployment)
    if name not in (status.surged or []):
        stamp = timestamp(status.clock_started_at or status.submitted_at, microseconds=True)
        patch = {"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: stamp}}}}}
        scope.cluster.edit(DEPLOYMENT, move.deployment, lambda _: patch)
        status.surged = [*(status.surged or []), name]
