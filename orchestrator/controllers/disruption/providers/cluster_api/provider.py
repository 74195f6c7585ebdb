"""Machines of Cluster API. One is added by raising the replicas of its MachineDeployment or MachineSet."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.scaling import Scaling
from orchestrator.api.disruption.status import Phase, Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.pods.marks import DrainRule
from orchestrator.controllers.disruption.providers import groups
from orchestrator.controllers.disruption.providers.base import Description, NotConfigured
from orchestrator.controllers.disruption.providers.cluster_api import api as capi
from orchestrator.controllers.disruption.providers.cluster_api import (
    checks,
    drain_rules,
    ending,
    guards,
    preflight,
    replicas,
    shrinking,
)
from orchestrator.controllers.disruption.providers.cluster_api.api import Management, field_of, kind_named
from orchestrator.controllers.disruption.providers.cluster_api.owners import read_group, what_is_paused
from orchestrator.controllers.disruption.providers.external import ExternalProvider
from orchestrator.controllers.disruption.providers.orders import Answer, Guard, Order
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, cached_annotations, labels_of, name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster

_GUARDS = {
    Guard.WAITING: guards.while_waiting,
    Guard.MOVING: guards.while_moving,
    Guard.REBOOTING: guards.while_rebooting,
    Guard.OVER: guards.release,
}
# Cluster API writes a status often while Machines come and go, and each time that makes a write of ours conflict.
_ATTEMPTS = 5


class ClusterApi(ExternalProvider):
    name = "cluster-api"
    permissions = (
        Permission(kind_named("Machine", "v1beta2", optional=True), "get list patch delete"),
        Permission(kind_named("MachineSet", "v1beta2", optional=True), "get list patch"),
        Permission(kind_named("MachineDeployment", "v1beta2", optional=True), "get patch"),
        Permission(kind_named("Cluster", "v1beta2", optional=True), "get"),
        Permission(kind_named("MachineDrainRule", "v1beta2", optional=True), "list"),
        # Each control plane provider has a kind of its own.
        Permission(Kind(f"controlplane.{capi.GROUP}/v1beta2", "ControlPlane", "*", optional=True), "get"),
    )

    def recognizes(self, node: CachedNode) -> bool:
        return bool({capi.MACHINE_ANNOTATION, capi.CLUSTER_ANNOTATION} & cached_annotations(node).keys())

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        if not self.recognizes(node):
            return None
        name, annotations = name_of(node), annotations_of(node)
        if capi.MACHINE_ANNOTATION not in annotations:
            raise NotConfigured("it has no Machine of its own, as the nodes of a MachinePool may not")
        management = capi.connect(api)
        machine_id = _machine_id(node)
        machine = management.get_machine(machine_id)
        # A kubelet can write its Node's annotations, so only the Machine's own word counts.
        joined_as = field_of(machine, "status.nodeRef.name"), field_of(machine, "spec.providerID")
        if machine is None or joined_as != (name, provider_id_of(node)):
            message = f"{name} names the Machine {machine_id}, but the cluster at {management.api.host} has none for it"
            return Description.refusing(message)
        title = management.group_of(machine)
        group = read_group(management, title)
        known = Description(machine_id, title, group_size=group.owner["spec"]["replicas"] if group else None)
        if not command.does.ends_machine:
            return known
        if capi.CONTROL_PLANE_LABEL in labels_of(machine):
            message = f"{name} is a control-plane machine; use the tool that manages your control plane"
            return Description(machine_id, blockers=[Blocker(reason=Reason.CANNOT_TERMINATE, message=message)])
        blockers = [
            Blocker(reason=reason, message=f"{name} {why}")
            for reason, why in checks.obstacles(management, machine, group, command)
        ]
        return replace(known, blockers=blockers, warnings=list(checks.warnings(machine)))

    def drain_rules(self, api: KubeApi, node: Node) -> list[DrainRule]:
        if capi.MACHINE_ANNOTATION not in annotations_of(node):
            return []
        try:
            management = capi.connect(api)
        except NotConfigured:
            return []
        machine = management.get_machine(_machine_id(node))
        return drain_rules.for_machine(management, machine) if machine else []

    def launch(self, cluster: Cluster, order: Order) -> Answer:
        return _carry_out(_launch, cluster, order)

    def observe(self, cluster: Cluster, order: Order) -> Answer:
        return _carry_out(_observe, cluster, order)

    def guard(self, cluster: Cluster, order: Order) -> Answer:
        return _carry_out(_GUARDS[order.stage], cluster, order)

    def end(self, cluster: Cluster, order: Order) -> Answer:
        return _carry_out(partial(ending.end, cluster), cluster, order)


def _carry_out(step: Callable[[Management, Order], Answer], cluster: Cluster, order: Order) -> Answer:
    management = capi.connect(cluster.api, cluster.ensure_held)
    for _ in range(_ATTEMPTS - 1):
        with suppress(Conflict):
            return step(management, order)
    return step(management, order)


def _launch(management: Management, order: Order) -> Answer:
    machine = order.machine
    if machine.machine_id:
        return _observe(management, order)
    group = read_group(management, machine.group)
    if group and (answer := shrinking.lift_abandoned_pauses(group, order)):
        return answer
    # A group whose Machine was deleted without shrinking it refills by itself.
    if not order.command.refills:
        if group is None:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"{machine.group} no longer exists")
        if not order.scaling.has_lock:
            return order.intend(Scaling(has_lock=True))
        if order.scaling.members is None:
            return groups.note_members(order, group.members)
        if paused := what_is_paused(management, group.owner):
            return order.wait(f"not launching while {paused} is paused")
        management.write(group.kind, group.owner, replicas.add(group.owner, machine.name))
    return _observe(management, order)


def _observe(management: Management, order: Order) -> Answer:
    machine, group = order.machine, read_group(management, order.machine.group)
    is_grown = group and order.launch and replicas.has_added(group.owner, order.launch.name)
    if machine.role == "surplus" and not machine.machine_id and not is_grown:
        return order.done()
    answer = groups.follow(order, group.members if group else [])
    if answer.waiting and group and (why := preflight.reported_block(group)):
        return replace(answer, waiting=f"{answer.waiting}, which is blocked: {why}")
    # A scaler may write at any time, so the replacement is marked as soon as it is known.
    if is_grown and machine.machine_id and not answer.lost and order.command.phase is Phase.WAITING:
        return guards.while_waiting(management, replace(order, machine=answer.machine))
    return answer


def _machine_id(node: Node) -> str:
    annotations = annotations_of(node)
    return f"{annotations.get(capi.NAMESPACE_ANNOTATION) or 'default'}/{annotations[capi.MACHINE_ANNOTATION]}"
