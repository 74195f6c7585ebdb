"""Judges a rotation from watches alone, and knows nothing of who carries it out."""

import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from typing import NamedTuple

from orchestrator.kube.client.watch import ListWatch
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import (
    full_name,
    is_deleting,
    is_true,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    version_of,
)
from orchestrator.kube.objects.nodes import taints_of
from tests.support.watching import start_watches

_OLD_STAGES = ("closed", "first pod stops", "empty", "deleted", "gone")
_NEW_STAGES = ("bought", "Ready", "first helper", "first pod", "last pod Ready")


class _Sink:
    """Hands on each change with its time. An object that a new listing lacks has been deleted."""

    def __init__(self, note, lock):
        self._note, self._lock, self._known = note, lock, {}

    def replace(self, pages):
        listed = {uid_of(obj): obj for page in pages for obj in page["items"]}
        lost = [(obj, True) for uid, obj in self._known.items() if uid not in listed]
        self.apply([*lost, *((obj, False) for obj in listed.values())], "")

    def apply(self, changes, _):
        now = time.monotonic()
        with self._lock:
            for obj, is_gone in changes:
                self._known[uid_of(obj)] = obj
                if is_gone:
                    del self._known[uid_of(obj)]
                self._note(obj, is_gone, now)

    def fall_behind(self):
        pass


@contextmanager
def watching(api, notes):
    """Calls `notes[kind](obj, is_gone, now)` for each change, one call at a time. Yields the lock that they hold."""
    lock = threading.Lock()
    watches = [ListWatch(api, kind, _Sink(note, lock)) for kind, note in notes.items()]
    start_watches(*watches)
    try:
        yield lock
    finally:
        for watch in watches:
            watch.stop()


class _Moment(NamedTuple):
    # Two watches can report in either order, but the versions of one etcd tell which change came first.
    version: int
    time: float


class Observer:
    """A machine counts from the creation of its NodeClaim or Machine until that or its Node is gone."""

    def __init__(self, workloads, old_nodes):
        self._workloads = {each.key: each for each in workloads}
        self._old, self._standing = set(old_nodes), set(old_nodes)
        self._began = self.ended = None
        # The node of each pod that is Ready and not being deleted, by workload and UID.
        self._serving = defaultdict(dict)
        self._unsettled = set(self._workloads)
        self._down_since, self._outages = {}, Counter()
        self._placed, self._pods_on = set(), defaultdict(set)
        self._bought, self._returned, self._node_of, self._node_gone = {}, {}, {}, {}
        self._stages = defaultdict(dict)

    def notes(self, machine_kind):
        return {POD: self.note_pod, NODE: self.note_node, machine_kind: self.note_machine}

    def begin(self, now):
        self._began, self._first_pods, self._first_machines = now, len(self._placed), set(self._bought)
        self._stages.clear()

    def note_pod(self, pod, is_gone, now):
        key, uid = full_name(labels_of(pod).get("app", ""), namespace_of(pod)), uid_of(pod)
        node = pod["spec"].get("nodeName")
        if not node:
            return
        stages = self._stages[node]
        if key not in self._workloads:
            stages.setdefault("first helper", now)
            return
        self._placed.add(uid)
        stages.setdefault("first pod", now)
        self._pods_on[node].add(uid)
        if is_deleting(pod):
            stages.setdefault("first pod stops", now)
        if is_gone:
            self._pods_on[node].remove(uid)
            if not self._pods_on[node]:
                stages["empty"] = now
        serving = self._serving[key]
        if is_gone or is_deleting(pod) or not is_true(pod, "Ready"):
            if serving.pop(uid, None) and not serving:
                self._down_since[key] = now
        elif uid not in serving:
            serving[uid], stages["last pod Ready"] = node, now
            self._outages[key] += now - self._down_since.pop(key, now)
        self._unsettled.add(key)
        if sum(each not in self._old for each in serving.values()) >= self._workloads[key].replicas:
            self._unsettled.remove(key)
        self._check_end(now)

    def note_node(self, node, is_gone, now):
        name = name_of(node)
        stages = self._stages[name]
        reached = {
            "Ready": is_true(node, "Ready"),
            "closed": node["spec"].get("unschedulable")
            or any(each["effect"] == "NoSchedule" for each in taints_of(node)),
            "deleted": is_gone or is_deleting(node),
            "gone": is_gone,
        }
        for stage, is_reached in reached.items():
            if is_reached:
                stages.setdefault(stage, now)
        if is_gone:
            self._node_gone[name] = _Moment(int(version_of(node)), now)
            self._standing.discard(name)
            self._check_end(now)

    def note_machine(self, machine, is_gone, now):
        uid, moment, status = uid_of(machine), _Moment(int(version_of(machine)), now), machine.get("status", {})
        self._bought.setdefault(uid, moment)
        if node := status.get("nodeName") or status.get("nodeRef", {}).get("name"):
            self._node_of[uid] = node
            self._stages[node]["bought"] = self._bought[uid].time
        if is_gone:
            self._returned[uid] = moment

    def _check_end(self, now):
        if not self._standing and not self._unsettled and self.ended is None:
            self.ended = now

    def figures(self, now):
        """Up to the end, or up to now if it has not ended."""
        end = self.ended or now
        outages = self._outages + Counter({key: end - since for key, since in self._down_since.items()})
        doubled = sum(seconds for key, seconds in outages.items() if self._workloads[key].can_be_doubled)
        machine_seconds, peak = self._extra_machines(end)
        return {
            "seconds": round(end - self._began, 2),
            "outage_doubled": round(doubled, 2),
            "outage_other": round(outages.total() - doubled, 2),
            "outages": {key: round(seconds, 2) for key, seconds in outages.items()},
            "moves_per_pod": round(len(self._placed) / self._first_pods - 1, 4),
            "machine_seconds": round(machine_seconds, 1),
            "peak_extra": peak,
        }

    def _extra_machines(self, end):
        steps = [(moment, 1) for uid, moment in self._bought.items() if uid not in self._first_machines]
        for uid in self._bought:
            if ends := list(filter(None, (self._returned.get(uid), self._node_gone.get(self._node_of.get(uid))))):
                steps.append((min(ends), -1))
        extra, peak, seconds, since = 0, 0, 0.0, self._began
        for moment, step in sorted(steps):
            until = min(max(moment.time, since), end)
            seconds, since = seconds + max(extra, 0) * (until - since), until
            extra += step
            peak = max(peak, extra)
        return seconds + max(extra, 0) * (end - since), peak

    def timeline(self):
        """Lines of seconds since the start: a table of the old nodes, and one of the new."""
        new = [name for name, stages in self._stages.items() if name not in self._old and "bought" in stages]
        for title, names, columns, order in (
            ("old node", self._old, _OLD_STAGES, "gone"),
            ("new node", new, _NEW_STAGES, "bought"),
        ):
            yield f"{title:<40}" + "".join(f"{each:>17}" for each in columns)
            for name in sorted(names, key=lambda each: self._stages[each].get(order, float("inf"))):
                times = [self._stages[name].get(each) for each in columns]
                yield f"{name[:39]:<40}" + "".join(
                    f"{each - self._began:>17.1f}" if each else f"{'-':>17}" for each in times
                )
