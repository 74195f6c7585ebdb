"""Kinds of object, and those that more than one part of the project uses."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from orchestrator.kube.objects.meta import name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import Object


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
