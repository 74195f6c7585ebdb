"""A kubelet that runs no container. It only reports what a pod would have done."""

import uuid
from datetime import UTC, datetime
from ipaddress import ip_network
from itertools import count
from typing import Any, cast

from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import annotations_of, condition, is_deleting, is_true, labels_of, timestamp, uid_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, boot_id_of
from orchestrator.kube.objects.pods import is_finished
from orchestrator.kube.objects.shapes import Condition, JsonObject, Node, Pod
from orchestrator.sandbox.behaviour import behaviour_of, crashes_on
from orchestrator.sandbox.containers import Containers
from orchestrator.sandbox.karpenter.instance_types import CAPACITY, instance_type
from orchestrator.sandbox.pulls import Progress, Pulls, all_containers, pull_seconds
from orchestrator.sandbox.simulation import PREFIX, Rule, Simulation, new_condition, seconds, with_conditions

# Only Nodes with one of these labels have a kubelet. The second comes from Karpenter's KWOK provider.
MACHINE_LABEL = PREFIX + "machine"
_KWOK_LABEL = "kwok.x-k8s.io/node"
_SIGKILL_EXIT_CODE = 137
_SIGTERM_EXIT_CODE = 143
_HOST_IP = "127.0.0.1"
# Reserved for benchmarks, so that no pod's address is ever somebody's real one.
_POD_NETWORK = ip_network("198.18.0.0/15")
# A kubelet reports its Node before its pods, which so seem Ready for a moment after a reboot.
_STALE_SECONDS = 1
_CREATING, _INITIALIZING = "ContainerCreating", "PodInitializing"


def _has_kubelet(node: Node) -> bool:
    labels = labels_of(node)
    return MACHINE_LABEL in labels or _KWOK_LABEL in labels


def _resources(node: Node) -> JsonObject:
    capacity, allocatable = dict(node["status"].get("capacity", {})), dict(node["status"].get("allocatable", {}))
    if _KWOK_LABEL not in labels_of(node):
        return {"capacity": CAPACITY | capacity, "allocatable": CAPACITY | capacity | allocatable}
    # The provider gives the claim's requests as the capacity, and Karpenter would count those against limits.
    size = instance_type(labels_of(node).get(INSTANCE_TYPE, ""))
    return {"capacity": allocatable | (size.capacity if size.is_sized else {})}


def _node_info(node: Node) -> JsonObject:
    """A new value of the `boot` annotation is a reboot, which is when a new kernel takes effect."""
    annotations = annotations_of(node)
    boot = uuid.uuid5(uuid.UUID(uid_of(node)), annotations.get(PREFIX + "boot", ""))
    return {"bootID": str(boot), "kernelVersion": annotations.get(PREFIX + "kernel", "6.1.0")}


def _init_statuses(pod: Pod, boot: str, progress: Progress) -> list[JsonObject]:
    """Each ends as soon as it has its image."""
    reported = cast(list[JsonObject], pod["status"].get("initContainerStatuses", []))
    ended = {each["name"]: each for each in reported if "terminated" in each.get("state", {})}
    statuses = []
    for number, each in enumerate(pod["spec"].get("initContainers", [])):
        if number < progress.pulled:
            statuses.append(ended.get(each["name"]) or Containers(boot).ended(pod, 0).status(each))
        else:
            failure = progress.failure if number == progress.pulled else None
            statuses.append(Containers(boot).waiting(failure or _INITIALIZING).status(each))
    return statuses


def _waiting_reason(pod: Pod, progress: Progress) -> str:
    init_containers = len(pod["spec"].get("initContainers", []))
    if progress.failure and progress.pulled >= init_containers:
        return progress.failure
    return _INITIALIZING if init_containers else _CREATING


def _conditions(containers: Containers, is_initialized: bool) -> list[Condition]:
    def made(name: str, holds: bool, reason: str = "") -> Condition:
        condition = new_condition(name, str(holds), reason)
        if not reason:
            del condition["reason"]
        return condition

    has_ended, completed = "terminated" in containers.state, "PodCompleted" if containers.phase == "Succeeded" else ""
    cause = "" if containers.are_running else completed or ("PodFailed" if has_ended else "ContainersNotReady")
    return [
        made(
            "PodReadyToStartContainers", not has_ended and containers.waiting_reason not in (_CREATING, _INITIALIZING)
        ),
        made("Initialized", is_initialized, completed if is_initialized else "ContainersNotInitialized"),
        *(made(name, containers.are_running, cause) for name in ("ContainersReady", "Ready")),
    ]


def _reboots(pod: Pod, node: Node) -> bool:
    """As the orchestrator's Job for that would: a pod in the host's namespaces that names the present boot."""
    variables = pod["spec"]["containers"][0].get("env", [])
    return bool(pod["spec"].get("hostPID")) and {"name": "BOOT_ID", "value": _node_info(node)["bootID"]} in variables


class Kubelet:
    def __init__(self, simulation: Simulation, log_port: int) -> None:
        self._log_endpoint = {
            "addresses": [{"type": "InternalIP", "address": _HOST_IP}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
        }
        self._pod_numbers = count()
        self._simulation = simulation
        self._api = simulation.api
        self._pulls = Pulls(simulation)

    def rules(self) -> list[Rule[Any]]:
        return [
            Rule(NODE, self.boot, polls=False),
            Rule(POD, self.run_pod, polls=False),
            Rule(NODE, self._pulls.report, polls=False),
        ]

    def boot(self, node: Node) -> None:
        """Sets Ready only once, so that setting a Node NotReady by hand lasts."""
        if not _has_kubelet(node):
            return
        if not condition(node, "Ready"):
            ready = new_condition("Ready", "True", "KubeletReady")
            status = {**_resources(node), "conditions": [ready], **self._log_endpoint}
            self._api.merge(NODE, node, {"status": {**status, "nodeInfo": _node_info(node)}}, "status")
        elif boot_id_of(node) != _node_info(node)["bootID"]:
            self._api.merge(NODE, node, {"status": {"nodeInfo": _node_info(node)}}, "status")

    def run_pod(self, pod: Pod) -> None:
        node = self._simulation.get(NODE, pod["spec"].get("nodeName", ""))
        if not node or not _has_kubelet(node) or not is_true(node, "Ready"):
            return
        containers, boot = Containers.of(pod), boot_id_of(node) or ""
        if is_deleting(pod):
            self._stop(pod, containers)
        elif pod["status"].get("phase") == "Pending":
            self._create(pod, node, containers)
        elif is_finished(pod):
            return
        elif containers.boot and containers.boot != boot:
            if self._simulation.has_lasted(pod, "stale", _STALE_SECONDS):
                self._report(pod, containers.rebooted(pod, boot))
        elif containers.boot and containers.are_waiting:
            if not (containers.are_backing_off and crashes_on(pod, node)):
                self._start(pod, node, containers)
        else:
            self._run(pod, node, containers)

    def _create(self, pod: Pod, node: Node, containers: Containers) -> None:
        progress, specs = self._pulls.advance(pod, node), all_containers(pod)
        if progress.pulled == len(specs) and self._simulation.has_lasted(pod, "starting", seconds(pod, "start-delay")):
            self._start(pod, node, Containers(), _init_statuses(pod, boot_id_of(node) or "", progress))
            return
        waiting, init = (
            containers.waiting(_waiting_reason(pod, progress)),
            _init_statuses(pod, containers.boot, progress),
        )
        reported = cast(list[JsonObject], pod["status"].get("initContainerStatuses", []))
        has_news = waiting != containers or [each["state"] for each in init] != [each["state"] for each in reported]
        # Only a pull has more to say than that the pod waits, so any other status that was written by hand lasts.
        if not containers.are_waiting or (has_news and any(pull_seconds(each["image"]) for each in specs)):
            self._report(pod, waiting, init)

    def _start(self, pod: Pod, node: Node, containers: Containers, init: list[JsonObject] | None = None) -> None:
        delay = seconds(pod, "start-delay")
        if not self._simulation.has_lasted(pod, "starting", delay):
            return
        # On a real machine the containers would have been running, and failing their probes, for that long.
        started = containers.started(boot_id_of(node) or "", delay)
        crashes_at_once = crashes_on(pod, node) and not seconds(pod, "crash-after")
        self._report(pod, started.crashed(pod) if crashes_at_once else started, init)

    def _run(self, pod: Pod, node: Node, containers: Containers) -> None:
        lasted, behaviour = self._simulation.has_lasted, behaviour_of(pod)
        if crashes_on(pod, node):
            if lasted(pod, "crashing", seconds(pod, "crash-after")):
                self._report(pod, containers.crashed(pod))
        elif _reboots(pod, node):
            self._reboot(node)
        elif behaviour.duration is not None and lasted(pod, "running", behaviour.duration):
            self._report(pod, containers.ended(pod, behaviour.exit_code))

    def _stop(self, pod: Pod, containers: Containers) -> None:
        phase, finalizers = pod["status"].get("phase"), pod["metadata"].get("finalizers")
        if phase == "Running":
            if containers.are_waiting or self._simulation.has_lasted(pod, "stopping", seconds(pod, "stop-delay")):
                self._report(pod, containers.ended(pod, _SIGTERM_EXIT_CODE))
        elif phase == "Pending" and finalizers:
            # Whoever holds the finalizer may wait for a terminal phase, as a Job's controller does.
            self._report(pod, containers.ended(pod, _SIGKILL_EXIT_CODE, "ContainerStatusUnknown"))
        # With no grace left and no finalizer, an API server was interrupted in removing it.
        elif pod["metadata"].get("deletionGracePeriodSeconds") or not finalizers:
            self._api.delete(POD, pod, gracePeriodSeconds=0)

    def _reboot(self, node: Node) -> None:
        """The annotation `reboot` can be `hang`, and `next-kernel` is what it boots into."""
        annotations = annotations_of(node)
        if annotations.get(PREFIX + "reboot") == "hang":
            conditions = with_conditions(node, new_condition("Ready", "Unknown", "NodeStatusUnknown"))
            self._api.merge(NODE, node, {"status": {"conditions": conditions}}, "status")
        else:
            kernel = annotations.get(PREFIX + "next-kernel") or annotations.get(PREFIX + "kernel")
            changes = {PREFIX + "boot": boot_id_of(node), PREFIX + "kernel": kernel}
            self._api.merge(NODE, node, {"metadata": {"annotations": changes}})

    def _new_pod_ip(self) -> str:
        return str(_POD_NETWORK[1 + next(self._pod_numbers) % (_POD_NETWORK.num_addresses - 2)])

    def _report(self, pod: Pod, containers: Containers, init: list[JsonObject] | None = None) -> None:
        """Without `init`, the init containers stay as they were reported."""
        reported = cast(list[JsonObject], pod["status"].get("initContainerStatuses"))
        init = init or reported or _init_statuses(pod, containers.boot, Progress(len(all_containers(pod))))
        is_initialized = not any("waiting" in each["state"] for each in init)
        status = {
            "phase": containers.phase,
            "startTime": pod["status"].get("startTime", timestamp(datetime.now(UTC))),
            "hostIP": _HOST_IP,
            "podIP": pod["status"].get("podIP") or self._new_pod_ip(),
            "conditions": with_conditions(pod, *_conditions(containers, is_initialized)),
            "initContainerStatuses": init,
            "containerStatuses": [containers.status(each) for each in pod["spec"]["containers"]],
        }
        self._api.merge(POD, pod, {"status": status}, "status")
