"""A placeholder is a pod that asks the scheduler for what another pod needs, runs nothing, and gives way to any."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache, partial
from typing import Literal, cast

from orchestrator.api.disruption.status import Status
from orchestrator.api.model import Model
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT, SAFE_TO_EVICT, SCALE_UP_DELAY
from orchestrator.controllers.disruption.nodes.markers import JOINING_TAINT, PLACEHOLDER, PLACEHOLDER_CLASS, TAINT
from orchestrator.controllers.disruption.placement import pulling
from orchestrator.controllers.disruption.placement.residents import Profile
from orchestrator.controllers.disruption.pods import jobs
from orchestrator.controllers.disruption.pods.needs import Needs, Terms, node_affinity, node_name_is
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import POD, PRIORITY_CLASS
from orchestrator.kube.objects.meta import annotations_of, condition, name_of
from orchestrator.kube.objects.names import digest, json_digest
from orchestrator.kube.objects.shapes import JsonObject, Named, ObjectReference, Pod, PodAffinityTerm, Toleration
from orchestrator.sdk import Cluster

# The least at which Cluster Autoscaler sees a pod at all. Below it, it would remove the node that holds our room.
PRIORITY = -10
CLASS = PRIORITY_CLASS.new(
    {"name": PLACEHOLDER_CLASS},
    value=PRIORITY,
    preemptionPolicy="Never",
    description="For the pods by which the orchestrator proves that a workload has a place, and holds it.",
)
# Cluster Autoscaler adds no node for a pod that is younger than this.
_NO_SCALE_UP = {SCALE_UP_DELAY: "8760h"}
_MILLICORE = Decimal("0.001")
_NOBODY = 65532
_STANDS_FOR = "orchestrator.dev/stands-for"
# With less, the container runtime cannot start a process.
_LEAST_MEMORY_LIMIT = Decimal(32 * 2**20)


class Original(Model):
    """The pod that a placeholder stands for, which may be gone by the time that this is read."""

    version: Literal[1] = 1
    namespace: str
    name: str
    uid: str
    owner: str
    labels: dict[str, str]
    anti_affinity: list[JsonObject]
    # Of two placeholders that may not be neighbours, the later gives way.
    made_at: datetime
    # A digest of the terms that the placeholder was given.
    terms: str

    @property
    def profile(self) -> Profile:
        return Profile(self.namespace, self.labels, cast(list[PodAffinityTerm], self.anti_affinity))


@dataclass(frozen=True)
class Placeholder:
    pod: Pod
    original: Original

    @property
    def node(self) -> str | None:
        """One that a kubelet has rejected holds nothing."""
        return self.pod["spec"].get("nodeName") if pods.is_active(self.pod) else None

    @property
    def bound_at(self) -> datetime | None:
        at = condition(self.pod, "PodScheduled").get("lastTransitionTime")
        return datetime.fromisoformat(at) if self.node and at else None

    @property
    def is_pending(self) -> bool:
        return pods.is_active(self.pod) and not self.node


def terms_digest(terms: Terms) -> str:
    return json_digest(terms, 12)


def tolerations(command: Status, pod: Pod) -> list[Toleration]:
    found = list(pod["spec"].get("tolerations", []))
    if command.summons_room:
        # Cluster Autoscaler may expect a candidate's taint on its group's next node too, and would then add none.
        found.append({"key": TAINT, "operator": "Exists"})
    if command.summons_capacity and command.arrivals:
        # It is by its placeholders that the command tells its own new nodes from others.
        found.append({"key": JOINING_TAINT, "operator": "Exists"})
    return found


def manifest(
    cluster: Cluster,
    command: Status,
    needs: Needs,
    terms: Terms,
    owners: Sequence[ObjectReference],
    preferred: Sequence[str],
) -> JsonObject:
    """`owners` refer to the pod's Node and the command's record. `preferred` names the Nodes that were brought."""
    pod = needs.pod
    original = Original(
        name=name_of(pod),
        uid=needs.uid,
        **Profile.of(pod)._asdict(),
        owner=pods.owner_key(pod),
        made_at=cluster.now(),
        terms=terms_digest(terms),
    )
    # The same on every try, so that a repeated create conflicts.
    found = sleeper(cluster, command, "placeholder-" + digest(f"{command.id}/{needs.uid}", 20), owners, needs.requests)
    found["metadata"]["annotations"] |= {
        _STANDS_FOR: original.model_dump_json(),
        # These keep an autoscaler from consolidating the room away.
        DO_NOT_DISRUPT: "true",
        SAFE_TO_EVICT: "false",
        **({} if command.summons_room else _NO_SCALE_UP),
    }
    preferences = [{"weight": 100, "preference": {"matchFields": [node_name_is("In", name)]}} for name in preferred]
    affinity = {**node_affinity(terms), "preferredDuringSchedulingIgnoredDuringExecution": preferences}
    found["spec"] |= {"tolerations": tolerations(command, pod), "affinity": {"nodeAffinity": affinity}}
    found["spec"]["containers"][0]["ports"] = pods.host_ports_of(pod)
    return found


def sleeper(
    cluster: Cluster,
    command: Status,
    name: str,
    owners: Sequence[ObjectReference],
    room: pods.Resources | None = None,
) -> JsonObject:
    """A pod of the command's that does nothing, and gives way to any other."""
    metadata = {
        "name": name,
        "namespace": settings().namespace,
        "labels": {PLACEHOLDER: command.id, "sidecar.istio.io/inject": "false"},
        "annotations": {},
        # Karpenter buys no machine for a pod that a Node owns. The record keeps it once that Node has gone.
        "ownerReferences": [{**each, "controller": position == 0} for position, each in enumerate(owners)],
    }
    requests = {key: each for key, each in (room or {}).items() if each and key != "pods"}
    # With equal limits it would be Guaranteed, and a kubelet could pin cores to it, or reject it for half of one.
    limits = {key: each + _MILLICORE if key == "cpu" else each for key, each in requests.items()}
    if "memory" in limits:
        limits["memory"] = max(limits["memory"], _LEAST_MEMORY_LIMIT)
    container = {
        "name": "placeholder",
        **_program(),
        "resources": {"requests": pods.format_resources(requests), "limits": pods.format_resources(limits)},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    spec = {
        "priorityClassName": PLACEHOLDER_CLASS,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": each} for each in pulling.own_secrets()],
        "securityContext": {"runAsNonRoot": True, **_user(cluster.api), "seccompProfile": {"type": "RuntimeDefault"}},
        # It never gets past this one. A kubelet tries to resize an ordinary container whose pod has just been deleted
        # without a grace period, and can crash in that.
        "initContainers": [{**container, "name": "sleep"}],
        "containers": [container],
    }
    return POD.new(metadata, spec=spec)


def _program() -> JsonObject:
    """A pod holds its room whether or not it starts, but a kubelet raises Warning Events for one that cannot."""
    if image := settings().placeholder_image:
        return {"image": image}
    return {"image": settings().sleep_image, "imagePullPolicy": "IfNotPresent", "command": ["sleep", "2147483647"]}


@cache
def _user(api: KubeApi) -> JsonObject:
    """The image's own may be root. OpenShift chooses one itself, and refuses a pod that asks for another."""
    return {} if api.discover("security.openshift.io/v1", "SecurityContextConstraints") else {"runAsUser": _NOBODY}


def without_ports(placeholder: JsonObject) -> JsonObject:
    containers = [{**each, "ports": []} for each in placeholder["spec"]["containers"]]
    return {**placeholder, "spec": {**placeholder["spec"], "containers": containers}}


def rejection(cluster: Cluster, command: Status, needs: Needs) -> str | None:
    """Why the API server would not take a placeholder for this pod. Nothing is created."""
    return jobs.rejection(cluster, without_ports(manifest(cluster, command, needs, needs.terms, (), ())))


def listed(cluster: Cluster, command_id: str | None = None, label: str = PLACEHOLDER) -> list[Pod]:
    """By a live read: one command's, or all that have the label."""
    selector = f"{PLACEHOLDER}={command_id}" if command_id else label
    return cluster.live_items(POD, settings().namespace, labelSelector=selector)


def parse(pod: Pod) -> Placeholder | None:
    original = Original.parse_or_none(annotations_of(pod).get(_STANDS_FOR))
    return Placeholder(pod, original) if original else None


def remove(cluster: Cluster, found: Iterable[Named]) -> None:
    if error := attempt_all([partial(cluster.delete, POD, pod, gracePeriodSeconds=0) for pod in found]):
        raise error


def remove_all(cluster: Cluster, command_id: str) -> None:
    remove(cluster, listed(cluster, command_id))
