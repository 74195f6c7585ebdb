"""A stand-in for Cluster Autoscaler. It adds nodes for pods that have no place, and removes only empty ones."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from orchestrator.api.durations import parse_go_duration
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, POD
from orchestrator.kube.objects.meta import (
    annotations_of,
    condition,
    created_at,
    is_deleting,
    is_true,
    labels_of,
    name_of,
)
from orchestrator.kube.objects.nodes import HOSTNAME, has_taint, is_cordoned, provider_id_of, taints_of
from orchestrator.kube.objects.pods import belongs_to_node, is_finished, parse_resources, refusal_of, requests_of, total
from orchestrator.kube.objects.shapes import Node, Pod, Taint
from orchestrator.sandbox import events
from orchestrator.sandbox.karpenter.instance_types import CAPACITY
from orchestrator.sandbox.karpenter.pods import pods_on
from orchestrator.sandbox.providers.autoscaler.fitting import Host, can_run
from orchestrator.sandbox.providers.autoscaler.groups import Group, Machine, end
from orchestrator.sandbox.simulation import Simulation

NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
UNNEEDED_TAINT = "DeletionCandidateOfClusterAutoscaler"
REMOVAL_TAINT = "ToBeDeletedByClusterAutoscaler"
NOT_READY_TAINT = "node.kubernetes.io/not-ready"
# A pod below this priority is expendable: it neither gets a node nor keeps one.
_LOWEST_PRIORITY = -10
_BATCH_SECONDS = 0.5
_UNNEEDED_SECONDS = 1
_TAINTED_SECONDS = 0.3
# A node that has been Ready for this long is taken as the pattern of its group's next one.
_STABLE = timedelta(minutes=1)
_PASSING_TAINTS = (
    UNNEEDED_TAINT,
    REMOVAL_TAINT,
    "node.kubernetes.io/",
    *(f"{kind}-taint.cluster-autoscaler.kubernetes.io/" for kind in ("startup", "status", "ignore")),
)


def is_up(node: Node) -> bool:
    return is_true(node, "Ready") and not has_taint(node, NOT_READY_TAINT)


def _counts(pod: Pod) -> bool:
    return pod["spec"].get("priority", 0) >= _LOWEST_PRIORITY and not is_finished(pod)


def _is_old_enough(pod: Pod) -> bool:
    delay = annotations_of(pod).get(SCALE_UP_DELAY)
    return not delay or datetime.now(UTC) - created_at(pod) > parse_go_duration(delay)


class StandIn:
    def __init__(self, simulation: Simulation, status_taints: Collection[str]) -> None:
        self._simulation = simulation
        self._status_taints = status_taints
        self._patterns: dict[str, Host] = {}

    def scan(self, groups: Sequence[Group]) -> None:
        simulation = self._simulation
        hosts = {name: self._host(node) for name, node in simulation.objects(NODE).items() if is_up(node)}
        cluster = list(hosts.values())
        for group in groups:
            self._learn_pattern(group)
            cluster += [self._new_host(group, n) for n in range(len(list(self._members(group))), group.size)]
        waiting = [pod for pod in simulation.objects(POD).values() if self._is_waiting(pod)]
        waited = [simulation.has_lasted(pod, "unplaced", _BATCH_SECONDS) for pod in waiting]
        # Whatever fits on a node counts as being there, so a new node is not empty while the scheduler catches up.
        unplaced = [pod for pod in sorted(waiting, key=_urgency) if not _place(pod, cluster, cluster)]
        for pod in filter(_is_old_enough, unplaced) if any(waited) else ():
            # It had no place before this scan, so any that it has now is on a node that the scan added.
            if _place(pod, cluster, cluster) or self._grow(groups, pod, cluster):
                events.record(simulation.api, pod, "cluster-autoscaler", "TriggeredScaleUp", "pod triggered scale-up")
        for group in groups:
            for machine, node in list(self._members(group)):
                if group.may_shrink and machine.name in hosts:
                    self._shrink(group, machine, node, hosts[machine.name])

    def _is_waiting(self, pod: Pod) -> bool:
        return refusal_of(pod) is not None and _counts(pod) and not is_deleting(pod) and not belongs_to_node(pod)

    def _grow(self, groups: Sequence[Group], pod: Pod, cluster: list[Host]) -> bool:
        for group in groups:
            host = self._new_host(group, group.size)
            if group.size < group.maximum and _place(pod, [host], cluster):
                cluster.append(host)
                group.size += 1
                return True
        return False

    def _shrink(self, group: Group, machine: Machine, node: Node, host: Host) -> None:
        lasted = self._simulation.has_lasted
        can_go = all(map(belongs_to_node, host.pods)) and group.size > group.minimum
        if has_taint(node, REMOVAL_TAINT):
            # The annotation comes too late now.
            if not can_go:
                self._set_taint(node, None)
            elif lasted(node, "tainted", _TAINTED_SECONDS):
                # At once, since the group may have grown in this scan, and would then have the right size already.
                end(self._simulation.api, group, machine)
                group.size -= 1
        elif not can_go or annotations_of(node).get(NO_SCALE_DOWN) == "true":
            self._set_taint(node, None)
        elif lasted(node, "unneeded", _UNNEEDED_SECONDS) and group.size - self._leaving(group) > group.minimum:
            self._set_taint(node, REMOVAL_TAINT, "NoSchedule")
        else:
            self._set_taint(node, UNNEEDED_TAINT, "PreferNoSchedule")

    def _leaving(self, group: Group) -> int:
        """Read live, since the cache may lack a taint from this very round."""
        nodes = (self._simulation.api.get(NODE, each.name) for each in group.machines)
        return sum(has_taint(node, REMOVAL_TAINT) for node in nodes if node)

    def _set_taint(self, node: Node, key: str | None, effect: str = "") -> None:
        """Leaves the node with this one of the autoscaler's taints, or with none."""
        ours = [each["key"] for each in taints_of(node) if each["key"] in (UNNEEDED_TAINT, REMOVAL_TAINT)]
        if ours != ([key] if key else []):
            taints = [each for each in taints_of(node) if each["key"] not in ours]
            taints += [Taint(key=key, value=str(int(time.time())), effect=effect)] if key else []
            cordon = {"unschedulable": key == REMOVAL_TAINT} if REMOVAL_TAINT in (key, *ours) else {}
            # One stale Node must not end the scan, which would reset the stopwatches of the others.
            with suppress(Conflict, NotFound):
                self._simulation.api.merge(NODE, node, {"spec": {"taints": taints, **cordon}})

    def _members(self, group: Group) -> Iterator[tuple[Machine, Node]]:
        """Those whose Nodes are up. The rest of the group's size counts as being on its way."""
        for machine in group.machines:
            node = self._simulation.objects(NODE).get(machine.name)
            if node and provider_id_of(node) == machine.provider_id and is_up(node):
                yield machine, node

    def _host(self, node: Node) -> Host:
        pods = list(filter(_counts, pods_on(self._simulation, name_of(node))))
        cordon = [Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")] if is_cordoned(node) else []
        allocatable = parse_resources(node["status"].get("allocatable"))
        return Host(name_of(node), labels_of(node), [*taints_of(node), *cordon], allocatable, pods)

    def _learn_pattern(self, group: Group) -> None:
        for _, node in self._members(group):
            since = condition(node, "Ready").get("lastTransitionTime")
            is_stable = not since or datetime.now(UTC) - datetime.fromisoformat(since) > _STABLE
            if is_stable and not is_cordoned(node) and not has_taint(node, REMOVAL_TAINT):
                lasting = [each for each in taints_of(node) if not self._is_passing(each["key"])]
                self._patterns[group.uid] = replace(self._host(node), taints=lasting)
                return

    def _is_passing(self, taint: str) -> bool:
        return taint in self._status_taints or taint.startswith(_PASSING_TAINTS)

    def _new_host(self, group: Group, number: int) -> Host:
        pattern = self._patterns.get(group.uid) or Host("", group.labels, [], parse_resources(CAPACITY))
        name = f"upcoming-{group.uid}-{number}"
        host = Host(name, {**pattern.labels, HOSTNAME: name}, pattern.taints, pattern.allocatable)
        daemons = (each["spec"]["template"] for each in self._simulation.objects(DAEMON_SET).values())
        host.reserved = total(requests_of(each) for each in daemons if host.admits(each))
        return host


def _urgency(pod: Pod) -> tuple[int, float]:
    return -pod["spec"].get("priority", 0), -float(requests_of(pod).get("cpu", 0))


def _place(pod: Pod, choices: Sequence[Host], cluster: Sequence[Host]) -> bool:
    host = next((each for each in choices if can_run(pod, each, cluster)), None)
    if host:
        host.pods.append(pod)
    return host is not None
