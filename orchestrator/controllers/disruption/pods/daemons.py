"""A node's own daemons, such as its network and storage agents. A new or rebooted node is not ready before they are."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.pods.needs import meets, template_terms, when_open
from orchestrator.controllers.disruption.pods.workloads import error_of
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import DAEMON_SET
from orchestrator.kube.objects.meta import controller_of, is_deleting, namespace_of, uid_of
from orchestrator.kube.objects.names import json_digest
from orchestrator.kube.objects.shapes import Node, Pod
from orchestrator.kube.objects.workload_shapes import DaemonSet
from orchestrator.sdk import Cluster

# No watch tells of their pods.
POLL = timedelta(seconds=1)


def ready_among(present: Iterable[Pod]) -> dict[str, str] | None:
    """As a candidate's `daemons`."""
    return {name: _run_of(pod) for name, pod in _by_daemon_set(present).items() if pods.is_ready(pod)} or None


def runs_on(daemon_set: DaemonSet, node: Node) -> bool:
    template = daemon_set["spec"]["template"]
    is_wanted = meets(template_terms(template), node) and pods.tolerates_node(template, when_open(node))
    return is_wanted and not is_deleting(daemon_set)


def awaited(cluster: Cluster, node: Node, before: Mapping[str, str] | None) -> str | None:
    """What the node is waiting for, as a phrase that follows its name. `before` is a candidate's `daemons`."""
    present = _by_daemon_set(pods_on(cluster, Machine(node))) if before else {}
    for name, earlier_run in (before or {}).items():
        pod = present.get(name)
        # Just after a reboot, a pod's status still tells of the time before.
        if pod and pods.is_ready(pod) and _run_of(pod) != earlier_run:
            continue
        namespace, _, short_name = name.partition("/")
        if (daemon_set := cluster.live(DAEMON_SET, short_name, namespace)) and runs_on(daemon_set, node):
            error = error_of(pod) if pod else None
            return f"has no Ready pod of DaemonSet {name} yet" + (f": {error}" if error else "")
    return None


def _by_daemon_set(present: Iterable[Pod]) -> dict[str, Pod]:
    owned = ((controller_of(pod), pod) for pod in present if pods.is_active(pod))
    return {
        f"{namespace_of(pod)}/{owner['name']}": pod for owner, pod in owned if owner and DAEMON_SET.is_kind_of(owner)
    }


def _run_of(pod: Pod) -> str:
    starts = [(each.get("restartCount"), each.get("state")) for each in pod["status"].get("containerStatuses", [])]
    return json_digest([uid_of(pod), starts], 8)
