"""Changes and inspects Cluster API's objects, as the owner of a cluster would."""

from orchestrator.kube.objects.meta import annotations_of, condition, is_deleting, labels_of, name_of
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sandbox.providers.cluster_api.api import (
    MACHINE,
    MACHINE_ANNOTATION,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    NAMESPACE,
    PRE_DRAIN_HOOK,
    PRE_TERMINATE_HOOK,
    REVISION,
    status_of,
)
from orchestrator.sdk.testing.waiting import eventually

GROUP = "workers"
BEFORE_DRAIN = f"{PRE_DRAIN_HOOK}/test"
BEFORE_END = f"{PRE_TERMINATE_HOOK}/test"


class Owner:
    def __init__(self, fleet, site):
        self.api = fleet.api
        self._fleet = fleet
        self._site = site

    def add_group(self, size):
        """Returns the names of its Machines, whose Nodes are `workers-1` and up."""
        return [self.machine_of(node) for node in self._site.add_group(GROUP, size)]

    def machine_of(self, node):
        return annotations_of(self._fleet.node(node))[MACHINE_ANNOTATION]

    def get(self, name, kind=MACHINE):
        return self.api.get(kind, name, NAMESPACE)

    def machine_sets(self):
        """The oldest first."""
        sets = self.api.items(MACHINE_SET, NAMESPACE)
        ours = (each for each in sets if labels_of(each["spec"]["template"])[GROUP_LABEL] == GROUP)
        return sorted(ours, key=lambda each: int(annotations_of(each).get(REVISION, 0)))

    def machine_set(self):
        (only,) = self.machine_sets()
        return only

    def sizes(self):
        return [each["spec"]["replicas"] for each in self.machine_sets()]

    def edit_template(self, version, on_delete=True):
        """Returns once the new MachineSet is there, and the others know that they are old."""
        count, spec = len(self.machine_sets()), {"template": {"spec": {"version": version}}}
        if on_delete:
            spec["rollout"] = {"strategy": {"type": "OnDelete", "rollingUpdate": None}}
        self._fleet.patch(MACHINE_DEPLOYMENT, GROUP, {"spec": spec}, NAMESPACE)
        eventually(lambda: len(self.machine_sets()) > count and is_observed(self.get(GROUP, MACHINE_DEPLOYMENT)))

    def machines(self):
        return self.api.items(MACHINE, NAMESPACE, labelSelector=f"{GROUP_LABEL}={GROUP}")

    def names(self):
        return {name_of(each) for each in self.machines()}

    def kept(self):
        return {name_of(each) for each in self.machines() if not is_deleting(each)}

    def annotate(self, name, annotations, kind=MACHINE):
        self._fleet.annotate(kind, name, annotations, NAMESPACE)

    def delete(self, name, *annotations):
        self.annotate(name, dict.fromkeys(annotations, ""))
        self.api.delete(MACHINE, self.get(name))

    def grow(self):
        """Returns the name of the new Machine."""
        before = self.names()
        self._site.scale(GROUP, self._site.size(GROUP) + 1)
        (added,) = eventually(lambda: self.names() - before)
        return added

    def scale(self, size):
        """Returns once the MachineSet has acted on it."""
        self._site.scale(GROUP, size)
        eventually(lambda: is_observed(self.get(GROUP, MACHINE_DEPLOYMENT)))
        eventually(lambda: sum(self.sizes()) == size and all(map(is_observed, self.machine_sets())))

    def await_phase(self, name, phase):
        eventually(lambda: status_of(self.get(name)).get("phase") == phase)

    def await_condition(self, name, wanted, kind=MACHINE, **fields):
        eventually(lambda: fields.items() <= condition(self.get(name, kind), wanted).items())

    def await_deletion_at(self, name, reason):
        self.await_condition(name, "Deleting", reason=reason)

    def await_end(self, name):
        eventually(lambda: not self.get(name))

    def let_controllers_work(self):
        """Gives them the time to do what a test says that they do not: another group goes through all three."""
        self._site.add_group(f"other-{len(self.api.items(MACHINE_DEPLOYMENT))}", 1)


def is_observed(obj):
    return status_of(obj).get("observedGeneration") == obj["metadata"]["generation"]
