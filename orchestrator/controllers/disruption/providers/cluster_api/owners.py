"""A MachineDeployment or a MachineSet of its own, with the sets and Machines that it has."""

from dataclasses import dataclass

from orchestrator.api.caching import cached_property
from orchestrator.controllers.disruption.providers.cluster_api import api as capi
from orchestrator.controllers.disruption.providers.cluster_api import marks
from orchestrator.controllers.disruption.providers.cluster_api.api import CapiMachine, Management, Owner, field_of
from orchestrator.controllers.disruption.providers.cluster_api.machines import as_member
from orchestrator.controllers.disruption.providers.orders import Member
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, created_at, full_name_of, is_controlled_by, name_of, uid_of

_REVISION = "machinedeployment.clusters.x-k8s.io/revision"


@dataclass(frozen=True)
class Group:
    """Each part is read once, and after the one above it. So no part is older than what its owner says of it."""

    management: Management
    kind: Kind[Owner]
    owner: Owner

    @property
    def title(self) -> str:
        return f"{self.kind.name} {full_name_of(self.owner)}"

    @property
    def is_deployment(self) -> bool:
        return self.kind == self.management.deployment

    @property
    def is_on_delete(self) -> bool:
        """A change of its template replaces a Machine only once somebody has deleted that."""
        return "OnDelete" in (field_of(self.owner, f"spec.{each}.type") for each in ("rollout.strategy", "strategy"))

    @cached_property
    def sets(self) -> list[Owner]:
        """The oldest first."""
        if not self.is_deployment:
            return [self.owner]
        found = self.management.selected(self.management.machine_set, self.owner)
        owned = (each for each in found if is_controlled_by(each, uid_of(self.owner)))
        return sorted(owned, key=lambda each: (created_at(each), name_of(each)))

    @property
    def owned_sets(self) -> list[Owner]:
        return self.sets if self.is_deployment else []

    @property
    def current_set(self) -> Owner | None:
        """The one that makes new Machines."""
        return max(self.sets, key=lambda each: int(annotations_of(each).get(_REVISION, 0)), default=None)

    @property
    def outdated_sets(self) -> list[Owner]:
        """Those that still have replicas. When the owner's are lowered, the first of these gives one up."""
        current = self.current_set
        return [each for each in self.sets if each is not current and each["spec"]["replicas"] > 0]

    @property
    def keeps_outdated(self) -> bool:
        return self.is_on_delete and bool(self.outdated_sets)

    @cached_property
    def machines(self) -> list[CapiMachine]:
        sets = [uid_of(each) for each in self.sets]
        found = self.management.selected(self.management.machine, self.owner)
        return [each for each in found if any(is_controlled_by(each, uid) for uid in sets)]

    @property
    def members(self) -> list[Member]:
        return [as_member(each) for each in self.machines]

    def gives_up_first(self, machine: CapiMachine) -> bool:
        """Whether it is in the outdated set that lower replicas would shrink."""
        return self.keeps_outdated and is_controlled_by(machine, uid_of(self.outdated_sets[0]))


def read_group(management: Management, group: str | None) -> Group | None:
    """`group` is as `Management.group_of` gives it."""
    kind_name, _, full = (group or "").partition(" ")
    kind = management.deployment if kind_name == management.deployment.name else management.machine_set
    namespace, _, name = full.partition("/")
    owner = management.api.get(kind, name, namespace) if name else None
    return Group(management, kind, owner) if owner else None


def what_is_paused(management: Management, obj: CapiMachine | Owner, group: Group | None = None) -> str | None:
    """Cluster API acts on neither while either is. A pause of ours does not count, since any command can lift it."""
    for each in (obj, group.owner) if group else (obj,):
        is_told = capi.PAUSED in annotations_of(each) and not marks.is_ours(each, capi.PAUSED)
        if is_told or field_of(each, "spec.paused"):
            return full_name_of(each)
    return paused_cluster(management, obj)


def paused_cluster(management: Management, obj: CapiMachine | Owner) -> str | None:
    cluster = management.cluster_of(obj)
    is_paused = cluster and (capi.PAUSED in annotations_of(cluster) or field_of(cluster, "spec.paused"))
    return f"Cluster {full_name_of(cluster)}" if cluster and is_paused else None


def has_noticed(owner: Owner) -> bool:
    return bool((field_of(owner, "status.observedGeneration") or 0) >= owner["metadata"]["generation"])
