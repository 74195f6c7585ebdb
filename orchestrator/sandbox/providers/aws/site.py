"""Makes the groups, and does for their instances what the kubelet and the cloud controller do for real ones."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from moto.autoscaling.models import autoscaling_backends
from moto.core import DEFAULT_ACCOUNT_ID
from moto.eks.models import eks_backends

from orchestrator.kube.client.errors import Conflict, KubeError, NotFound
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.manifests import plain_node
from orchestrator.sandbox.providers.aws.groups import Group, Instance
from orchestrator.sandbox.providers.aws.rights import Rights
from orchestrator.sandbox.providers.aws.server import REGION, Server
from orchestrator.sandbox.providers.base import GROUP_LABEL, LaunchMode

_TICK_SECONDS = 0.1
_CLUSTER_TAG = "eks:cluster-name"
_NODEGROUP_TAG = "eks:nodegroup-name"


class AwsSite:
    """Reads moto's state directly, so an idle site makes no requests. A Node is named after its instance's id."""

    def __init__(self, plane: ControlPlane, server: Server) -> None:
        self._plane = plane
        self._server = server
        self._lock = server.lock
        self._autoscaling = autoscaling_backends[DEFAULT_ACCOUNT_ID][REGION]
        self._eks = eks_backends[DEFAULT_ACCOUNT_ID][REGION]
        self._groups: dict[str, Group] = {}
        self._nodegroups: dict[str, Any] = {}
        # A kubelet registers once, so a Node that somebody deletes stays deleted.
        self._registered: set[str] = set()
        self._syncing = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def env(self) -> Mapping[str, str]:
        return self._server.env

    @cached_property
    def client(self) -> Any:
        """For Auto Scaling."""
        return self.client_for("autoscaling")

    def client_for(self, service: str) -> Any:
        return self._server.client(service)

    def add_group(
        self,
        name: str,
        size: int,
        maximum: int = 100,
        boot_seconds: float = 0,
        *,
        minimum: int = 0,
        zones: Sequence[str] = (f"{REGION}a",),
        tags: Mapping[str, str] | None = None,
    ) -> list[str]:
        """The oldest comes first. The tags `eks:cluster-name` and `eks:nodegroup-name` make it a managed node group."""
        tags = tags or {}
        with self._lock:
            if name in self._groups:
                raise ValueError(f"there is already a group {name}")
            group = Group(self._autoscaling, name, minimum, maximum, zones, tags)
            group.set_desired_capacity(size)
            group.boot_seconds = boot_seconds
            self._groups[name] = self._autoscaling.autoscaling_groups[name] = group
            if _CLUSTER_TAG in tags and _NODEGROUP_TAG in tags:
                self._add_nodegroup(group, tags[_CLUSTER_TAG], tags[_NODEGROUP_TAG])
            names = list(group.boots_at)
        for node in names:
            created = self._plane.wait_until(partial(self._plane.api.get, NODE, node), f"Node {node}")
            self._plane.wait_for_condition(NODE, created, "Ready")
        return names

    def set_launch_mode(self, group: str, mode: LaunchMode) -> None:
        with self._lock:
            self._groups[group].mode = mode
            self._groups[group].converge()

    def set_nodegroup_status(self, group: str, status: str, issues: Mapping[str, str] | None = None) -> None:
        """What EKS says of a managed node group, such as `DEGRADED`, and the message for each health issue's code."""
        with self._lock:
            self._nodegroups[group].status = status
            listed = [{"code": code, "message": text, "resourceIds": [group]} for code, text in (issues or {}).items()]
            self._nodegroups[group].health = {"issues": listed}

    def set_failing(self, instance_id: str, is_failing: bool = True) -> None:
        """Whether it fails its group's health checks, as it would during a slow boot."""
        with self._lock:
            instance = self._running_instances()[instance_id]
            instance.fails_health_checks = is_failing
            instance.auto_scaling_group.tick()

    def set_rights(self, allowed: Iterable[str] | None = None, denied: Iterable[str] = ()) -> None:
        """The IAM actions of whoever comes by `env`: all, unless told otherwise. Our own clients may do anything."""
        with self._lock:
            self._server.rights = Rights(None if allowed is None else set(allowed), set(denied))

    def send_empty_pages(self) -> None:
        """Until the groups are wiped, each Auto Scaling listing begins with a page that has only a NextToken."""
        with self._lock:
            for group in self._groups.values():
                group.has_empty_pages = True

    def tick(self) -> None:
        """Runs a round of every group's own processes now, so that a test can tell that one did nothing."""
        with self._lock:
            for group in self._groups.values():
                group.tick()

    def end(self, provider_id: str) -> None:
        with self._lock:
            instance = self._running_instances()[provider_id.rpartition("/")[2]]
            instance.auto_scaling_group.end(instance)
            instance.auto_scaling_group.converge()

    def scale(self, group: str, size: int) -> None:
        with self._lock:
            self._groups[group].set_desired_capacity(size)

    def size(self, group: str) -> int:
        with self._lock:
            return self._groups[group].desired_capacity

    def machines(self, group: str) -> list[str]:
        with self._lock:
            return [_provider_id(each) for each in self._groups[group].instance_states]

    def launched(self, group: str) -> int:
        with self._lock:
            return len(self._groups[group].boots_at)

    def wipe(self) -> None:
        self._forget_groups()
        self._sync_nodes()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        # The cluster may have stopped first.
        with suppress(KubeError):
            self.wipe()

    def _add_nodegroup(self, group: Group, cluster: str, name: str) -> None:
        role = f"arn:aws:iam::{DEFAULT_ACCOUNT_ID}:role/sandbox"
        if cluster not in self._eks.clusters:
            self._eks.create_cluster(name=cluster, role_arn=role, resources_vpc_config={})
        sizes = {"minSize": group.min_size, "maxSize": group.max_size, "desiredSize": group.desired_capacity}
        nodegroup = self._nodegroups[group.name] = self._eks.create_nodegroup(
            cluster_name=cluster, nodegroup_name=name, node_role=role, subnets=[], scaling_config=sizes
        )
        # moto makes up the name of a group that does not exist.
        nodegroup.resources["autoScalingGroups"] = [{"name": group.name}]

    def _forget_groups(self) -> None:
        with self._lock:
            ec2 = self._autoscaling.ec2_backend
            for store in (self._autoscaling.autoscaling_groups, self._eks.clusters, ec2.reservations):
                store.clear()
            self._autoscaling.lifecycle_hooks.clear()
            self._autoscaling.launch_configurations.clear()
            self.set_rights()
            self._groups.clear()
            self._nodegroups.clear()

    def _run(self) -> None:
        while not self._stopping.wait(_TICK_SECONDS):
            self.tick()
            # The next round tries again.
            with suppress(KubeError):
                self._sync_nodes()

    def _sync_nodes(self) -> None:
        with self._syncing:
            with self._lock:
                running = self._running_instances()
                joining = {
                    name: _node(state)
                    for name, state in running.items()
                    if name not in self._registered and _has_booted(state)
                }
            for name, node in joining.items():
                with suppress(Conflict):
                    self._plane.api.create(NODE, node)
                self._registered.add(name)
            for name in self._registered - running.keys():
                with suppress(NotFound):
                    self._plane.api.request("DELETE", NODE.path(name))
                self._registered.remove(name)

    def _running_instances(self) -> dict[str, Instance]:
        return {state.instance_id: state for group in self._groups.values() for state in group.instance_states}


def _has_booted(state: Any) -> bool:
    group: Group = state.auto_scaling_group
    is_due = group.boots_at.get(state.instance_id, 0) <= time.monotonic()
    return is_due and state.lifecycle_state in ("Pending:Wait", "InService") and group.mode != "stall"


def _provider_id(state: Any) -> str:
    return f"aws:///{state.availability_zone}/{state.instance_id}"


def _node(state: Any) -> JsonObject:
    labels = {
        GROUP_LABEL: state.auto_scaling_group_name,
        ZONE: state.availability_zone,
        "topology.kubernetes.io/region": REGION,
        INSTANCE_TYPE: state.instance_type,
    }
    if nodegroup := state.auto_scaling_group.get_propagated_tags().get(_NODEGROUP_TAG):
        labels["eks.amazonaws.com/nodegroup"] = nodegroup
    return {**plain_node(state.instance_id, labels), "spec": {"providerID": _provider_id(state)}}
