"""What stands in the way of deleting a Machine. Each text follows the name of its node."""

from collections.abc import Iterator

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.providers.cluster_api import api as capi
from orchestrator.controllers.disruption.providers.cluster_api import marks, preflight
from orchestrator.controllers.disruption.providers.cluster_api.api import CapiMachine, Management, field_of
from orchestrator.controllers.disruption.providers.cluster_api.owners import Group, what_is_paused
from orchestrator.kube.objects.meta import annotations_of, controller_of, full_name_of, is_deleting, labels_of, name_of

_TOPOLOGY_NAME = f"topology.{capi.GROUP}/deployment-name"
# Labels and annotations by which a program that may write a group's replicas claims it.
_SCALERS = {
    f"{capi.GROUP}/cluster-api-autoscaler-node-group-max-size": "Cluster Autoscaler",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
}


def obstacles(
    management: Management, machine: CapiMachine, group: Group | None, command: CommandFields
) -> Iterator[tuple[Reason, str]]:
    # One that our hook holds has lost no pod yet, and is better drained by us than by Cluster API.
    if is_deleting(machine) and (command.refills or not marks.is_ours(machine, marks.HOOKS[0])):
        yield Reason.CANDIDATE_BUSY, "is already being deleted by Cluster API"
    if paused := what_is_paused(management, machine, group):
        yield Reason.BLOCKED, f"cannot be removed while {paused} is paused"
    elif group:
        yield from _of_group(group, machine, command)
    elif owner := controller_of(machine):
        yield (
            Reason.CANNOT_TERMINATE,
            f"belongs to a {owner['kind']}, and we can only scale a MachineDeployment or MachineSet",
        )
    elif command.launches_in_group:
        yield Reason.CANNOT_LAUNCH, "has no MachineDeployment or MachineSet to make a replacement"


def warnings(machine: CapiMachine) -> Iterator[str]:
    for hook in marks.foreign_hooks(machine):
        yield f"has the hook {hook}, which the command will wait for"
    if marks.foreign_hooks(machine, capi.PRE_DRAIN_HOOK):
        yield "has its Machine deleted before any pod moves, since only that fires a pre-drain hook"


def _of_group(group: Group, machine: CapiMachine, command: CommandFields) -> Iterator[tuple[Reason, str]]:
    is_replaced = command.launches_in_group
    if group.outdated_sets and not group.is_on_delete:
        yield Reason.BLOCKED, f"belongs to {full_name_of(group.owner)}, which is rolling out; let that finish"
    if is_replaced and (why := preflight.why_no_machine(group, must_know=command.refills)):
        yield Reason.BLOCKED, f"would get no replacement from {group.title}: {why}"
    if command.refills:
        return
    if cluster := _cluster_that_sets_replicas(group):
        way_out = ", or use --terminate-first, which changes no size" if is_replaced else ""
        yield (
            Reason.CANNOT_LAUNCH if is_replaced else Reason.CANNOT_TERMINATE,
            f"belongs to {group.title}, whose replicas the topology of Cluster {cluster} sets and would put back; "
            f"remove them from the topology{way_out}",
        )
    # No mark could then keep a scaler that takes our extra replica back from ending another Machine.
    if is_replaced and group.keeps_outdated and not group.gives_up_first(machine) and (scaler := _scaler_of(group)):
        yield (
            Reason.BLOCKED,
            f"belongs to {group.title}, where {scaler} could take our extra replica from the older MachineSet "
            f"{name_of(group.outdated_sets[0])}; replace that one's nodes first, or use --terminate-first",
        )


def _cluster_that_sets_replicas(group: Group) -> str | None:
    name = labels_of(group.owner).get(_TOPOLOGY_NAME)
    if name is None or (cluster := group.management.cluster_of(group.owner)) is None:
        return None
    entries = field_of(cluster, "spec.topology.workers.machineDeployments") or []
    is_set = any(each["name"] == name and each.get("replicas") is not None for each in entries)
    return full_name_of(cluster) if is_set else None


def _scaler_of(group: Group) -> str | None:
    keys = {*labels_of(group.owner), *annotations_of(group.owner)}
    return next((scaler for key, scaler in _SCALERS.items() if key in keys), None)
