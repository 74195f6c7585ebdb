"""Judges what a cluster's history did to its workloads. It shares no code with the controllers.

| Rule        | Is broken when                                                                  |
|-------------|---------------------------------------------------------------------------------|
| `outage`    | A Deployment that may surge is without a Ready pod                              |
| `two down`  | A workload without a PodDisruptionBudget has two pods down                      |
| `destroyed` | A bare pod, an emptyDir on disk, a local volume or a Job is lost                |
| `orphan`    | A Deployment's pod has no owner at all                                          |
| `unowned`   | A Deployment's pod is still apart from its ReplicaSet at the end of the history |

It takes every eviction, reboot and deleted Node for ours, and excuses only what an open command's spec asks for. It
expects the history to begin before the workloads, and no quota or Service to stand in the way of a surge.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.faults.reading import (
    HOSTNAME,
    PLACEHOLDER,
    annotation,
    boot_id,
    controller,
    has_ended,
    holds,
    home,
    is_daemon,
    is_going,
    is_tied,
    label,
    machine_of,
    name,
    namespace,
    owner,
    phase,
    selects,
    uid,
    volumes_of,
)

RELEASED, HASH = "orchestrator.dev/released", "pod-template-hash"
_AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
_EVERY_RULE = frozenset({"outage", "two down"})


def violations(history):
    """Each begins with its rule's name."""
    judge = _Judge()
    for revision in history:
        judge.see(revision)
    return [*judge.found.values(), *judge.leftovers()]


@dataclass
class _Workload:
    # The reference to the pods' controller, or to its Deployment.
    reference: dict
    pods: dict = field(default_factory=dict)
    # For a moment it may have none.
    latest_pod: dict | None = None
    serving: int = 0
    # The most pods that it has had serving since we first touched it. None until then.
    best: int | None = None
    # The rules from which it is excused until it is whole again.
    excused: frozenset = frozenset()
    # The last command that touched it.
    command: str | None = None

    def __str__(self):
        return f"{self.reference['kind']} {self.reference['name']}"


class _Judge:
    def __init__(self):
        self.found, self._now = {}, defaultdict(dict)
        self._nodes, self._open = {}, {}
        # By the UID of the workload, and by the UIDs of its pods.
        self._workloads, self._workload_of = {}, {}
        # The pods whose status dates from before a reboot, and the Jobs that we have cost a pod unasked.
        self._stale, self._interrupted = set(), set()

    def see(self, revision):
        objects, new = self._now[revision.kind], revision.obj
        old, objects[uid(new)] = objects.get(uid(new)), new
        self._revision = revision
        if revision.deleted:
            del objects[uid(new)]
        handlers = {"Disruption": self._command, "Node": self._node, "Pod": self._pod, "Job": self._job}
        if revision.kind in handlers:
            handlers[revision.kind](old, new)

    def leftovers(self):
        for workload in self._workloads.values():
            for pod in workload.pods.values():
                is_owned = label(pod, HASH) and controller(pod).get("kind") == "ReplicaSet"
                is_astray = not is_owned or annotation(pod, RELEASED) is not None
                if workload.reference["kind"] == "Deployment" and is_astray and not is_going(pod):
                    yield f"unowned: Pod {name(pod)} of {workload} is still released"

    def _report(self, rule, what):
        self.found.setdefault((rule, what), f"{rule}: {what} (revision {self._revision.number})")

    def _command(self, _, new):
        if self._revision.deleted or phase(new) in ("Succeeded", "Failed", "Cancelled", "Refused"):
            self._open.pop(name(new), None)
        else:
            self._open[name(new)] = new["spec"]

    def _command_on(self, node):
        return next((command for command, spec in self._open.items() if node in spec["candidates"]), None)

    def _node(self, old, new):
        is_gone, is_rebooted = self._revision.deleted, old and boot_id(old) not in (None, boot_id(new))
        self._nodes[name(new)] = new
        if not (is_gone or is_rebooted or holds(old, "Ready") != holds(new, "Ready")):
            return
        pods = [each for each in self._now["Pod"].values() if home(each) == name(new) and not is_going(each)]
        for pod in pods:
            if is_gone:
                self._end(pod)
            elif is_rebooted or not holds(new, "Ready"):
                self._touch(pod)
        if is_rebooted:
            self._stale |= {uid(each) for each in pods if holds(each, "Ready")}
        if is_gone:
            self._lose_volumes(new)
            del self._nodes[name(new)]
        for workload in filter(None, (self._workload_of.get(uid(each)) for each in pods)):
            self._count(workload)

    def _pod(self, old, new):
        if label(new, PLACEHOLDER) or is_daemon(new):
            return
        if old is None and controller(new):
            self._enrol(new)
        workload, is_gone = self._workload_of.get(uid(new)), self._revision.deleted
        begins_to_go = (is_gone or is_going(new)) and not (old and is_going(old))
        if begins_to_go and (holds(new, "DisruptionTarget") or self._command_on(home(new))):
            self._end(new)
        if workload is None:
            return
        if workload.reference["kind"] == "Deployment":
            if old and label(old, HASH) and not label(new, HASH):
                self._touch(new)
            if not owner(new):
                self._report("orphan", f"Pod {name(new)} of {workload} had no owner")
        if not holds(new, "Ready"):
            self._stale.discard(uid(new))
        if workload.best and phase(new) == "Succeeded" and not (is_going(new) or phase(old) == "Succeeded"):
            # It has done its work, and is not missed.
            workload.best -= 1
        workload.pods[uid(new)] = workload.latest_pod = new
        if is_gone:
            del workload.pods[uid(new)]
        self._count(workload)

    def _job(self, _, new):
        if uid(new) in self._interrupted and holds(new, "FailureTarget", "Failed"):
            self._report("destroyed", f"Job {name(new)} failed for the loss of its pod")

    def _enrol(self, pod):
        reference = controller(pod)
        parent = self._now[reference["kind"]].get(reference["uid"])
        if parent and reference["kind"] == "ReplicaSet":
            reference = controller(parent) or reference
        # The Jobs of gates and reboots are our own.
        if not (parent and owner(parent).get("apiVersion", "").startswith("orchestrator.dev/")):
            self._workload_of[uid(pod)] = self._workloads.setdefault(reference["uid"], _Workload(reference))

    def _spec_for(self, pod):
        """Of the command that has its node, or else of the one whose successor it is."""
        workload = self._workload_of.get(uid(pod))
        return self._open.get(self._command_on(home(pod)) or (workload and workload.command), {})

    def _is_on_dead_node(self, pod):
        return bool(home(pod)) and not holds(self._nodes.get(home(pod)), "Ready")

    def _touch(self, pod):
        """From here on, what the pod's workload lacks is our doing."""
        if not (workload := self._workload_of.get(uid(pod))) or has_ended(pod):
            return
        if workload.best is None or workload.serving >= self._due(workload):
            workload.best, workload.excused = workload.serving, frozenset()
        workload.excused |= self._excuses(pod)
        workload.command = self._command_on(home(pod)) or workload.command

    def _excuses(self, pod):
        spec = self._spec_for(pod)
        waits_for_reboot = spec.get("action") == "reboot" and is_tied(pod, self._now["PersistentVolume"].values())
        goes_anyway = spec.get("terminateFirst") or spec.get("deadline") or spec.get("placement") is False
        if goes_anyway or waits_for_reboot or self._is_on_dead_node(pod):
            return _EVERY_RULE
        return frozenset({"outage"} if spec.get("surge") is False else ())

    def _end(self, pod):
        self._touch(pod)
        spec, workload = self._spec_for(pod), self._workload_of.get(uid(pod))
        if label(pod, PLACEHOLDER) or is_daemon(pod) or has_ended(pod):
            return
        if self._is_on_dead_node(pod) or spec.get("deadline"):
            return
        if not workload and not controller(pod) and not spec.get("force"):
            self._report("destroyed", f"the bare Pod {name(pod)}")
        if _has_scratch_data(pod) and not spec.get("deleteEmptydirData"):
            self._report("destroyed", f"the emptyDir of Pod {name(pod)}")
        if workload and workload.reference["kind"] == "Job" and "job" not in spec.get("override", []):
            self._interrupted.add(workload.reference["uid"])

    def _lose_volumes(self, node):
        spec = self._open.get(self._command_on(name(node)), {})
        if "local-data" in spec.get("override", []) or spec.get("deadline"):
            return
        for volume in self._now["PersistentVolume"].values():
            if phase(volume) == "Bound" and machine_of(volume) == (label(node, HOSTNAME) or name(node)):
                self._report("destroyed", f"the local volume {name(volume)}")

    def _count(self, workload):
        workload.serving = sum(map(self._serves, workload.pods.values()))
        if workload.best is None:
            return
        workload.best = max(workload.best, workload.serving)
        missing = self._due(workload) - workload.serving
        if missing > 0 and not workload.serving and "outage" not in workload.excused and self._may_surge(workload):
            self._report("outage", f"{workload} had no Ready pod")
        if missing > 1 and "two down" not in workload.excused and not self._has_budget(workload):
            self._report("two down", f"{workload} had two pods down")

    def _serves(self, pod):
        is_up = holds(pod, "Ready") and not is_going(pod)
        return is_up and uid(pod) not in self._stale and not self._is_on_dead_node(pod)

    def _object_of(self, workload):
        return self._now[workload.reference["kind"]].get(workload.reference["uid"])

    def _due(self, workload):
        """How many pods it would have serving without us."""
        if workload.reference["kind"] not in ("Deployment", "ReplicaSet", "StatefulSet"):
            return workload.best
        obj = self._object_of(workload)
        return min(workload.best, obj["spec"]["replicas"]) if obj and not is_going(obj) else 0

    def _has_budget(self, workload):
        return any(
            namespace(budget) == namespace(pod)
            and "selector" in budget["spec"]
            and selects(budget["spec"]["selector"], pod)
            for budget in self._now["PodDisruptionBudget"].values()
            for pod in workload.pods.values() or [workload.latest_pod]
        )

    def _may_surge(self, workload):
        if workload.reference["kind"] != "Deployment":
            return False
        deployment = self._object_of(workload)
        if deployment["spec"]["strategy"].get("rollingUpdate", {}).get("maxSurge", 0) in (0, "0%"):
            return False
        pod = {"metadata": deployment["metadata"], "spec": deployment["spec"]["template"]["spec"]}
        apart = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
        keys = {each["topologyKey"] for each in apart.get("requiredDuringSchedulingIgnoredDuringExecution", [])}
        volumes = volumes_of(pod, self._now["PersistentVolume"].values())
        modes = {mode for each in volumes for mode in each["spec"]["accessModes"]}
        return keys <= {HOSTNAME} and not modes & {"ReadWriteOnce", "ReadWriteOncePod"}


def _has_scratch_data(pod):
    """Unless its owner has told Cluster Autoscaler that it may go."""
    if annotation(pod, _AUTOSCALER + "safe-to-evict") == "true":
        return False
    expendable = (annotation(pod, _AUTOSCALER + "safe-to-evict-local-volumes") or "").split(",")
    return any(
        "emptyDir" in each and each["emptyDir"].get("medium", "") == "" and each["name"] not in expendable
        for each in pod["spec"].get("volumes", [])
    )
