"""Adds a Machine by raising its owner's replicas, and removes exactly the chosen one.

Lowering the replicas alone would let the MachineSet choose, and deleting the Machine alone would have it made again.
So the Machine is deleted first, hooks of ours hold it, and only then are the replicas lowered.
"""

from collections.abc import Iterator
from contextlib import suppress

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction.marks import DrainRule
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.providers.base import Description, NotConfigured, StillWaiting
from orchestrator.controllers.disruption.providers.cluster_api import api as capi
from orchestrator.controllers.disruption.providers.cluster_api import drain_rules, replicas
from orchestrator.controllers.disruption.providers.cluster_api.api import CapiMachine, Management, Owner
from orchestrator.controllers.disruption.providers.external import (
    control_plane_blocker,
    is_control_plane,
    note_ending,
    scaling_of,
)
from orchestrator.controllers.disruption.providers.groups import GroupProvider, Member
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import (
    annotations_of,
    cached_annotations,
    controller_of,
    full_name_of,
    is_deleting,
    labels_of,
    name_of,
)
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Node, Patch
from orchestrator.runtime.contract import Permission
from orchestrator.runtime.trimming import Whole

# The first keeps Cluster API from draining before we have. It is ignored on a Machine that has never had a Node.
OUR_HOOKS = tuple(f"{each}/orchestrator" for each in (capi.PRE_DRAIN_HOOK, capi.PRE_TERMINATE_HOOK))
# An owner's status changes often while its Machines come and go.
_ATTEMPTS = 5


class ClusterApi(GroupProvider):
    name = "cluster-api"
    permissions = tuple(
        Permission(Kind(f"{capi.GROUP}/v1beta2", kind, f"{kind.lower()}s", optional=True), verbs)
        for kind, verbs in (
            ("Machine", "get list patch delete"),
            ("MachineSet", "get list patch"),
            ("MachineDeployment", "get patch"),
            ("Cluster", "get"),
            ("MachineDrainRule", "list"),
        )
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
        if machine is None or _joined_as(machine) != (name, provider_id_of(node)):
            message = f"{name} names the Machine {machine_id}, but the cluster at {management.api.host} has none for it"
            return Description(blockers=[Blocker(reason=Reason.CANNOT_TERMINATE, message=message)])
        if capi.CONTROL_PLANE_LABEL in labels_of(machine) or is_control_plane(node):
            return Description(machine_id, blockers=[control_plane_blocker(node)])
        group = management.group_of(machine)
        owner = management.get_owner(group) if group else None
        blockers = [
            Blocker(reason=reason, message=f"{name} {why}")
            for reason, why in _obstacles(management, machine, owner, command)
        ]
        warnings = [f"has the hook {each}, which the command will wait for" for each in _foreign_hooks(machine)]
        if _foreign_hooks(machine, capi.PRE_DRAIN_HOOK):
            warnings.append("has its Machine deleted before any pod moves, since only that fires a pre-drain hook")
        if owner and capi.TOPOLOGY_LABEL in labels_of(owner[1]):
            warnings.append("is managed by a ClusterClass, which will undo our change if the Cluster sets its replicas")
        return Description(machine_id, group, blockers, warnings)

    def drain_rules(self, api: KubeApi, node: Node) -> list[DrainRule]:
        if capi.MACHINE_ANNOTATION not in annotations_of(node):
            return []
        try:
            management = capi.connect(api)
        except NotConfigured:
            return []
        machine = management.get_machine(_machine_id(node))
        return drain_rules.for_machine(management, machine) if machine else []

    def members(self, scope: Scope, group: str) -> list[Member]:
        management = capi.connect(scope.cluster.api)
        owner = management.get_owner(group)
        return [
            Member(full_name_of(each), each["spec"].get("providerID"), is_deleting(each), _failure(each))
            for each in (management.machines_of(*owner) if owner else [])
        ]

    def grow(self, scope: Scope, replacement: NodeResult) -> None:
        management = capi.connect(scope.cluster.api)
        if (owner := management.get_owner(replacement.group or "")) is None:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"{replacement.group} no longer exists")
        if paused := management.what_is_paused(owner[1]):
            raise StillWaiting(f"not launching while {paused} is paused")
        _write(scope, management, *owner, replicas.add(owner[1], replacement.name))

    def before_drain(self, scope: Scope, candidate: NodeResult) -> None:
        """Other pre-drain hooks must see the Machine deleted, and finish, before its first pod is evicted."""
        management = capi.connect(scope.cluster.api)
        machine = _machine_of(management, candidate)
        if machine and (hooks := _foreign_hooks(machine, capi.PRE_DRAIN_HOOK)):
            _delete_and_hold(scope, management, candidate, machine)
            raise StillWaiting(f"is waiting for the hook {hooks[0]}")

    def remove(self, scope: Scope, result: NodeResult, launch: NodeResult | None, shrink: bool) -> None:
        management = capi.connect(scope.cluster.api)
        if (machine := _machine_of(management, result)) is None:
            self.note_ended_by_others(scope, result, launch)
            return
        machine = _delete_and_hold(scope, management, result, machine)
        # Once the MachineSet's controller knows of the deletion, it gives this Machine up before any other.
        if machine.get("status", {}).get("phase") not in ("Deleting", "Deleted"):
            raise StillWaiting(_waiting(management, machine, "is waiting for Cluster API to begin deleting it"))
        if shrink and not _shrink(scope, management, result, launch):
            raise StillWaiting(_waiting(management, machine, f"is waiting for {result.group} to shrink"))
        _lift_hooks(scope, management, machine)
        hooks = _foreign_hooks(machine)
        waiting = f"is waiting for the hook {hooks[0]}" if hooks else "is being deleted by Cluster API"
        raise StillWaiting(_waiting(management, machine, waiting))

    def withdraw(self, scope: Scope, replacement: NodeResult) -> None:
        management = capi.connect(scope.cluster.api)
        if found := management.get_owner(replacement.group or ""):
            kind, owner = found
            staying = sum(not is_deleting(each) for each in management.machines_of(kind, owner))
            is_short = staying < owner["spec"]["replicas"]
            # The Machine is about to be made, and is then removed like any other.
            if (
                replicas.has_added(owner, replacement.name)
                and not _has_noticed(owner)
                and not management.what_is_paused(owner)
            ):
                raise StillWaiting(f"waiting for Cluster API to act on {replacement.group}")
            _write(scope, management, kind, owner, replicas.take_back(owner, replacement.name, lower=is_short))

    def release(self, scope: Scope, result: NodeResult) -> None:
        management = capi.connect(scope.cluster.api)
        if machine := _machine_of(management, result):
            # The command has given up on a Machine that it had deleted, which must still not be made again.
            if is_deleting(machine) and scaling_of(result).is_ending and not scope.status.terminate_first:
                _shrink(scope, management, result, self.launch_for(scope, result))
            _lift_hooks(scope, management, machine)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                if result.group and (found := management.get_owner(result.group)):
                    _write(scope, management, *found, replicas.forget(found[1], _name_in_note(result)))
                return
            except Conflict:
                if not attempts_left:
                    raise


def _obstacles(
    management: Management, machine: CapiMachine, found: tuple[Kind[Owner], Owner] | None, command: CommandFields
) -> Iterator[tuple[Reason, str]]:
    if is_deleting(machine):
        yield Reason.CANDIDATE_BUSY, "is already being deleted by Cluster API"
    if paused := management.what_is_paused(machine, *([found[1]] if found else [])):
        yield Reason.BLOCKED, f"cannot be removed while {paused} is paused"
    if found:
        if sum(each["spec"]["replicas"] > 0 for each in management.sets_of(*found)) > 1:
            yield Reason.BLOCKED, f"belongs to {full_name_of(found[1])}, which is rolling out; let that finish"
    elif owner := controller_of(machine):
        yield (
            Reason.CANNOT_TERMINATE,
            f"belongs to a {owner['kind']}, and we can only scale a MachineDeployment or MachineSet",
        )
    elif command.launch and not command.to_node_pool:
        yield Reason.CANNOT_LAUNCH, "has no MachineDeployment or MachineSet to make a replacement"


def _machine_id(node: Node) -> str:
    annotations = annotations_of(node)
    return f"{annotations.get(capi.NAMESPACE_ANNOTATION) or 'default'}/{annotations[capi.MACHINE_ANNOTATION]}"


def _joined_as(machine: CapiMachine) -> tuple[str | None, str | None]:
    return machine.get("status", {}).get("nodeRef", {}).get("name"), machine["spec"].get("providerID")


def _failure(machine: CapiMachine) -> str | None:
    status = machine.get("status", {})
    return (
        f"has failed: {status.get('failureMessage', 'see its Machine')}"[:300]
        if status.get("phase") == "Failed"
        else None
    )


def _foreign_hooks(machine: CapiMachine, *prefixes: str) -> list[str]:
    prefixes = prefixes or (capi.PRE_DRAIN_HOOK, capi.PRE_TERMINATE_HOOK)
    return sorted(key for key in annotations_of(machine) if key.startswith(prefixes) and key not in OUR_HOOKS)


def _has_noticed(owner: Owner) -> bool:
    return owner.get("status", {}).get("observedGeneration", 0) >= owner["metadata"]["generation"]


def _waiting(management: Management, machine: CapiMachine, otherwise: str) -> str:
    paused = management.what_is_paused(machine)
    return f"is waiting while {paused} is paused" if paused else otherwise


def _machine_of(management: Management, result: NodeResult) -> CapiMachine | None:
    """A namesake on another machine counts as absent."""
    machine = management.get_machine(result.machine_id) if result.machine_id else None
    return machine if machine and result.provider_id in (None, machine["spec"].get("providerID")) else None


def _shrink(scope: Scope, management: Management, result: NodeResult, launch: NodeResult | None) -> bool:
    """For a Machine that is being deleted. Returns whether Cluster API has seen the lower replicas."""
    if not result.group or (found := management.get_owner(result.group)) is None:
        return True
    (kind, owner), scaling = found, scaling_of(result)
    if not scaling.is_done:
        patch = replicas.take_back(owner, launch.name) if launch else replicas.lower_for(owner, _name_in_note(result))
        owner = _write(scope, management, kind, owner, patch)
        # The note on the owner is removed before the command's end is stored, so it cannot be the only memory of this.
        scaling.is_done = True
        scope.save()
    return all(map(_has_noticed, (owner, *management.sets_of(kind, owner))))


def _name_in_note(result: NodeResult) -> str:
    return result.name if result.replaces else (result.machine_id or "").partition("/")[2]


def _delete_and_hold(scope: Scope, management: Management, result: NodeResult, machine: CapiMachine) -> CapiMachine:
    if not is_deleting(machine) and (paused := management.what_is_paused(machine)):
        raise StillWaiting(f"is waiting while {paused} is paused")
    note_ending(scope, result)
    if is_deleting(machine):
        return machine
    annotations = {**dict.fromkeys(OUR_HOOKS, scope.id), capi.DELETE_FIRST: "orchestrator"}
    machine = _write(scope, management, management.machine, machine, {"metadata": {"annotations": annotations}})
    scope.context.ensure_held()
    with suppress(NotFound):
        management.api.delete(management.machine, machine)
    return machine


def _lift_hooks(scope: Scope, management: Management, machine: CapiMachine) -> None:
    if any(annotations_of(machine).get(each) == scope.id for each in OUR_HOOKS):
        lifted = dict.fromkeys(OUR_HOOKS if is_deleting(machine) else [*OUR_HOOKS, capi.DELETE_FIRST])
        _write(scope, management, management.machine, machine, {"metadata": {"annotations": lifted}})


def _write(scope: Scope, management: Management, kind: Kind[Whole], obj: Whole, patch: Patch | None) -> Whole:
    """Raises Conflict if the object has changed since it was read."""
    if not patch:
        return obj
    scope.context.ensure_held()
    return management.api.merge(kind, obj, patch)
