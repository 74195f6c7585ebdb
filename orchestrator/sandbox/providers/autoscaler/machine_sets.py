"""Shows the groups to the real program as MachineSets and Machines, and takes back what it changes."""

from collections.abc import Sequence

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, name_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sandbox.karpenter.instance_types import CAPACITY
from orchestrator.sandbox.providers.autoscaler.groups import Group, Machine
from orchestrator.sandbox.providers.base import GROUP_LABEL

# Not Cluster API's own, so that nothing else takes these machines for its own.
API_GROUP = "autoscaler.sandbox.orchestrator.dev"
_MACHINE_SET: Kind[Unstructured] = Kind(f"{API_GROUP}/v1", "MachineSet", "machinesets", inline_status=True)
_MACHINE: Kind[Unstructured] = Kind(f"{API_GROUP}/v1", "Machine", "machines", inline_status=True)
_NAMESPACE = "kube-system"
_CHOSEN = f"{API_GROUP}/delete-machine"
_UNNEEDED_TIME = f"{API_GROUP}/autoscaling-options-scaledownunneededtime"
_NEW_NODE = "capacity.cluster-autoscaler.kubernetes.io/"


def definitions() -> list[JsonObject]:
    sets, machines = (crds.definition(kind, crds.ANYTHING, crds.ANYTHING, {}) for kind in (_MACHINE_SET, _MACHINE))
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    sets["spec"]["versions"][0]["subresources"] = {"scale": scale}
    return [sets, machines]


class MachineSets:
    def __init__(self, api: KubeApi) -> None:
        self._api = api
        # What each set's replicas were last known to be. Any difference is the program's doing.
        self._replicas: dict[str, int] = {}

    def exchange(self, groups: Sequence[Group]) -> None:
        # Live, and in this order: the program marks a Machine before it lowers the replicas.
        sets = {name_of(each): each for each in self._api.items(_MACHINE_SET)}
        machines = {name_of(each): each for each in self._api.items(_MACHINE)}
        for group in groups:
            for machine in group.machines:
                shown = machines.get(_machine_name(group, machine))
                machine.is_chosen = shown is not None and _CHOSEN in annotations_of(shown)
            owner = self._show_group(group, sets.pop(_set_name(group), None))
            for machine in group.machines:
                self._show_machine(group, machine, owner, machines.pop(_machine_name(group, machine), None))
        for kind, ended in ((_MACHINE, machines), (_MACHINE_SET, sets)):
            for each in ended.values():
                self._api.delete(kind, each)

    def _show_group(self, group: Group, shown: Unstructured | None) -> Unstructured:
        name, annotations = _set_name(group), _annotations(group)
        if shown is None:
            self._replicas[name] = group.size
            spec = {"replicas": group.size, "selector": {"matchLabels": {GROUP_LABEL: group.uid}}}
            metadata = {"name": name, "namespace": _NAMESPACE, "annotations": annotations}
            return self._api.create(_MACHINE_SET, _MACHINE_SET.new(metadata, spec=spec))
        if (replicas := shown["spec"]["replicas"]) != self._replicas[name]:
            group.size = self._replicas[name] = replicas
        if (replicas, annotations_of(shown)) != (group.size, annotations):
            patch = {"metadata": {"annotations": annotations}, "spec": {"replicas": group.size}}
            shown = self._api.merge(_MACHINE_SET, shown, patch)
            self._replicas[name] = group.size
        return shown

    def _show_machine(self, group: Group, machine: Machine, owner: Unstructured, shown: Unstructured | None) -> None:
        status = {"nodeRef": {"kind": "Node", "name": machine.name}} if machine.has_joined else {}
        if shown is None:
            metadata = _MACHINE_SET.child_metadata(owner, _machine_name(group, machine))
            metadata["labels"] = {GROUP_LABEL: group.uid}
            self._api.create(_MACHINE, _MACHINE.new(metadata, spec={"providerID": machine.provider_id}, status=status))
        elif shown.get("status", {}) != status:
            self._api.merge(_MACHINE, shown, {"status": status})


def _annotations(group: Group) -> dict[str, str]:
    return {
        f"{API_GROUP}/cluster-api-autoscaler-node-group-min-size": str(group.minimum),
        f"{API_GROUP}/cluster-api-autoscaler-node-group-max-size": str(group.maximum),
        _UNNEEDED_TIME: "1s" if group.may_shrink else "8760h",
        _NEW_NODE + "cpu": CAPACITY["cpu"],
        _NEW_NODE + "memory": CAPACITY["memory"],
        _NEW_NODE + "maxPods": CAPACITY["pods"],
        _NEW_NODE + "labels": ",".join(f"{key}={value}" for key, value in group.labels.items()),
    }


def _set_name(group: Group) -> str:
    """The program remembers a group by this name, and must not take a later one for it."""
    return f"{group.name}-{group.uid}"


def _machine_name(group: Group, machine: Machine) -> str:
    return f"{machine.name}-{group.uid}"
