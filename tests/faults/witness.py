"""Every revision of the objects that matter, as the API server's watches report them."""

from typing import NamedTuple

from orchestrator.kube.client.watch import ListWatch
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.watching import start_watches

_SERVED = {
    "v1": "Node Pod ConfigMap PersistentVolume",
    "apps/v1": "Deployment ReplicaSet StatefulSet",
    "policy/v1": "PodDisruptionBudget",
    "karpenter.sh/v1": "NodeClaim NodePool",
    "orchestrator.dev/v1alpha1": "Disruption NodeRollout NodePolicy",
    "batch/v1": "Job",
    "frameworkcontroller.microsoft.com/v1": "Framework",
    "flow.volcano.sh/v1alpha1": "JobFlow",
    "chaos-mesh.org/v1alpha1": "Workflow WorkflowNode PodChaos",
    "apps.kruise.io/v1alpha1": "WorkloadSpread",
}
KINDS = {
    name: Kind(version, name, name.lower().removesuffix("s").replace("policy", "policie") + "s")
    for version, names in _SERVED.items()
    for name in names.split()
}


class Revision(NamedTuple):
    # etcd's revision, which orders the changes of all kinds.
    number: int
    kind: str
    obj: dict
    deleted: bool


class Witness:
    def __init__(self, api, kinds=KINDS):
        self._api = api
        self.kinds = {name: kind for name, kind in kinds.items() if api.serves(kind)}
        self._trails = {name: _Trail(name) for name in self.kinds}
        self._watches = [ListWatch(api, kinds[name], trail) for name, trail in self._trails.items()]
        start_watches(*self._watches)

    def get(self, kind, name):
        return self._trails[kind].current.get(name)

    def all(self, kind):
        return list(self._trails[kind].current.values())

    def latest(self):
        return max(trail.revisions[-1].number for trail in self._trails.values() if trail.revisions)

    def history(self):
        """Up to a moment at which it has caught up with the cluster."""

        def versions(objects):
            return {each["metadata"]["resourceVersion"] for each in objects}

        eventually(
            lambda: all(
                versions(self._api.items(kind)) == versions(self.all(name)) for name, kind in self.kinds.items()
            )
        )
        assert all(trail.listings == 1 for trail in self._trails.values()), "a watch lost its place"
        return sorted(
            (each for trail in self._trails.values() for each in trail.revisions), key=lambda each: each.number
        )

    def close(self):
        for watch in self._watches:
            watch.stop()


class _Trail:
    def __init__(self, kind):
        self.kind, self.revisions, self.current, self.listings = kind, [], {}, 0

    def replace(self, pages):
        self.apply([(obj, False) for page in pages for obj in page["items"]], "")
        self.listings += 1

    def apply(self, changes, version):
        for obj, deleted in changes:
            metadata = obj["metadata"]
            metadata.pop("managedFields", None)
            self.revisions.append(Revision(int(metadata["resourceVersion"]), self.kind, obj, deleted))
            key = full_name_of(obj).removeprefix("default/")
            if deleted:
                self.current.pop(key, None)
            else:
                self.current[key] = obj

    def fall_behind(self):
        pass
