"""Kubernetes objects as plain JSON, and the kinds that more than one part of the project uses."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

Object = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str
    # A cluster may lack its CRD, and then has none of them.
    optional: bool = False
    # Its status is a field like any other, and no subresource.
    inline_status: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, name: str | None = None, namespace: str | None = None, subresource: str | None = None) -> str:
        parts = ["namespaces", namespace] if namespace else []
        parts += [part for part in (self.plural, name, subresource) if part is not None]
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/" + "/".join(quote(part, safe="") for part in parts)

    def path_of(self, obj: Object, subresource: str | None = None) -> str:
        return self.path(name_of(obj), obj["metadata"].get("namespace"), subresource)

    def new(self, metadata: Object, **fields: Any) -> Object:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}

    def is_kind_of(self, reference: Object) -> bool:
        return (reference.get("apiVersion"), reference.get("kind")) == (self.api_version, self.name)

    def reference(self, obj: Object) -> Object:
        return {"apiVersion": self.api_version, "kind": self.name, "name": name_of(obj), "uid": uid_of(obj)}

    def child_metadata(self, owner: Object, name: str) -> Object:
        """For an object that `owner`, of this kind, controls."""
        reference = {**self.reference(owner), "controller": True, "blockOwnerDeletion": True}
        return {"name": name, "namespace": namespace_of(owner), "ownerReferences": [reference]}


NODE = Kind("v1", "Node", "nodes")
POD = Kind("v1", "Pod", "pods")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
EVENT = Kind("v1", "Event", "events")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets")
JOB = Kind("batch/v1", "Job", "jobs")
SERVICE = Kind("v1", "Service", "services")
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")
VOLUME_ATTACHMENT = Kind("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
PDB = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")


def name_of(obj: Object) -> str:
    return str(obj["metadata"]["name"])


def namespace_of(obj: Object) -> str:
    return str(obj["metadata"]["namespace"])


def uid_of(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def version_of(obj: Object) -> str:
    return str(obj["metadata"]["resourceVersion"])


def full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}/{name}" if namespace else name


def full_name_of(obj: Object) -> str:
    return full_name(name_of(obj), obj["metadata"].get("namespace"))


def labels_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def controller_of(obj: Object) -> Object | None:
    return next((each for each in obj["metadata"].get("ownerReferences", []) if each.get("controller")), None)


def is_controlled_by(obj: Object, owner_uid: str | None) -> bool:
    owner = controller_of(obj)
    return owner is not None and owner["uid"] == owner_uid


def taints_of(node: Object) -> list[Object]:
    return node.get("spec", {}).get("taints") or []


def boot_id_of(node: Object) -> str | None:
    return node.get("status", {}).get("nodeInfo", {}).get("bootID") or None


def is_deleting(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def created_at(obj: Object) -> datetime:
    return datetime.fromisoformat(obj["metadata"]["creationTimestamp"])


def condition(obj: Object, name: str) -> Object:
    """The named condition, or an empty one."""
    conditions = obj.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == name), {})


def is_true(obj: Object, name: str) -> bool:
    return condition(obj, name).get("status") == "True"


def pick(fields: Object, *names: str) -> Object:
    return {name: fields[name] for name in names if name in fields}


def timestamp(moment: datetime, microseconds: bool = False) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if microseconds else "%Y-%m-%dT%H:%M:%SZ")
