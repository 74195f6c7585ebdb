"""Kinds of object, and those that more than one part of the project uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic
from urllib.parse import quote

from typing_extensions import TypeVar

from orchestrator.kube.objects.meta import name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import (
    Event,
    JsonObject,
    Named,
    Node,
    ObjectReference,
    Pod,
    Resource,
    Secret,
    Unstructured,
)
from orchestrator.kube.objects.workload_shapes import (
    DaemonSet,
    Deployment,
    Job,
    Pdb,
    ReplicaSet,
    ResourceQuota,
    Service,
    StatefulSet,
    Volume,
    VolumeAttachment,
    VolumeClaim,
)

Shape = TypeVar("Shape", bound=Resource, covariant=True, default=Resource)


@dataclass(frozen=True)
class Kind(Generic[Shape]):
    """Its parameter is the shape of the objects that reading it gives."""

    api_version: str
    name: str
    plural: str
    # A cluster may lack its CRD, and then has none of them. It is the same kind to a caller that knows better.
    optional: bool = field(default=False, compare=False)
    # Its status is a field like any other, and no subresource.
    inline_status: bool = False
    # The command that gives a cluster its CRD.
    installed_by: str = ""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, name: str | None = None, namespace: str | None = None, subresource: str | None = None) -> str:
        parts = ["namespaces", namespace] if namespace else []
        parts += [part for part in (self.plural, name, subresource) if part is not None]
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/" + "/".join(quote(part, safe="") for part in parts)

    def path_of(self, obj: Named, subresource: str | None = None) -> str:
        return self.path(name_of(obj), obj["metadata"].get("namespace"), subresource)

    def new(self, metadata: Mapping[str, Any], **fields: Any) -> JsonObject:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}

    def is_kind_of(self, reference: Mapping[str, object] | None) -> bool:
        return reference is not None and (reference.get("apiVersion"), reference.get("kind")) == (
            self.api_version,
            self.name,
        )

    def reference(self, obj: Named) -> ObjectReference:
        return {"apiVersion": self.api_version, "kind": self.name, "name": name_of(obj), "uid": uid_of(obj)}

    def controller_reference(self, owner: Named) -> JsonObject:
        return {**self.reference(owner), "controller": True, "blockOwnerDeletion": True}

    def child_metadata(self, owner: Named, name: str) -> JsonObject:
        """For an object that `owner`, of this kind, controls."""
        return {"name": name, "namespace": namespace_of(owner), "ownerReferences": [self.controller_reference(owner)]}


NODE: Kind[Node] = Kind("v1", "Node", "nodes")
POD: Kind[Pod] = Kind("v1", "Pod", "pods")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
SECRET: Kind[Secret] = Kind("v1", "Secret", "secrets")
EVENT: Kind[Event] = Kind("v1", "Event", "events")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
DEPLOYMENT: Kind[Deployment] = Kind("apps/v1", "Deployment", "deployments")
REPLICA_SET: Kind[ReplicaSet] = Kind("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SET: Kind[StatefulSet] = Kind("apps/v1", "StatefulSet", "statefulsets")
DAEMON_SET: Kind[DaemonSet] = Kind("apps/v1", "DaemonSet", "daemonsets")
JOB: Kind[Job] = Kind("batch/v1", "Job", "jobs")
SERVICE: Kind[Service] = Kind("v1", "Service", "services")
RESOURCE_QUOTA: Kind[ResourceQuota] = Kind("v1", "ResourceQuota", "resourcequotas")
VOLUME_CLAIM: Kind[VolumeClaim] = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUME: Kind[Volume] = Kind("v1", "PersistentVolume", "persistentvolumes")
VOLUME_ATTACHMENT: Kind[VolumeAttachment] = Kind("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
PDB: Kind[Pdb] = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
LEASE: Kind[Unstructured] = Kind("coordination.k8s.io/v1", "Lease", "leases")
CRD: Kind[Unstructured] = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
ACCESS_REVIEW: Kind[Unstructured] = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
