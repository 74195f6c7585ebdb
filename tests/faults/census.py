"""Counts machines on any provider, from the provider's own list and the cluster's history.

No machine is leaked: a group has the size that it would have had without us, or a status names the extra machine and a
workload that runs on it. And none is ended but an emptied candidate, or an empty machine that came because of us.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.kinds import POD, Kind
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually
from tests.faults.reading import PLACEHOLDER, controller, has_ended, holds, home, is_daemon, is_going, label, name, uid
from tests.faults.witness import KINDS, Witness

_KINDS = {each: KINDS[each] for each in ("Node", "Pod", "NodeClaim", "Disruption")}
_KINDS["Machine"] = Kind("cluster.x-k8s.io/v1beta2", "Machine", "machines")
_PRE_DRAIN_HOOK = "pre-drain.delete.hook.machine.cluster.x-k8s.io"
# These keep a group at a size, and so make another machine for one that is lost.
REFILLING = ("cluster-api", "aws-asg", "autoscaler")


@dataclass
class Count:
    """One group, as its provider and the test know it. Machines are named by provider ID."""

    name: str
    provider: str
    # What its owner has asked for, and what the provider now aims at.
    wanted: int
    size: int
    running: set
    # Those that are known to have come without us.
    theirs: set
    # Those that the test has ended.
    lost: set = field(default_factory=set)
    # What ended up to this revision is in an earlier count.
    since: int = 0


class Census:
    def __init__(self, api):
        self.witness, self._api, self._groups = Witness(api, _KINDS), api, []

    def follow(self, provider, site, group):
        """From now on, while no command is open."""
        self._groups.append(owner := Owner(self._api, provider, site, group))
        return owner

    def violations(self):
        counts = [each.count() for each in self._groups]
        return list(violations(self.witness.history(), counts))

    def carry_over(self, owner):
        """The violations of one group. If it has none, its next count starts from the machines that it has now."""
        count, history = owner.count(), self.witness.history()
        if not (found := list(violations(history, [count]))):
            owner.restart(count.running, history[-1].number)
        return found

    def close(self):
        self.witness.close()


class Owner:
    """Whatever the test itself does to a group goes through this, so that it is not laid at our door."""

    def __init__(self, api, provider, site, group):
        self._api, self._provider, self._site, self._group = api, provider, site, group
        self.restart(set(site.machines(group)))

    def restart(self, machines, since=0):
        self.wanted, self._theirs, self._lost, self._since = len(machines), machines, set(), since

    def count(self):
        size, running = self._site.size(self._group), set(self._site.machines(self._group))
        return Count(self._group, self._provider, self.wanted, size, running, self._theirs, self._lost, self._since)

    def grow(self):
        """By one, from whatever size the group has now."""
        self._site.scale(self._group, self._site.size(self._group) + 1)
        self.wanted += 1

    def shrink(self):
        """By one, and the provider chooses which."""
        self._give_up(self._site.size(self._group) - 1)
        self.wanted -= self._provider in REFILLING

    def write_stale_size(self, can_be_shielded):
        """The size from before we raised it. Unless machines `can_be_shielded`, the victim is the scaler's doing."""
        if can_be_shielded:
            self._site.scale(self._group, self.wanted)
        else:
            self._give_up(self.wanted)

    def end(self, provider_id):
        self._lost.add(provider_id)
        nodes = self._nodes()
        self._site.end(provider_id)
        self._collect_pods(nodes.get(provider_id))

    def _give_up(self, size):
        before, nodes = set(self._site.machines(self._group)), self._nodes()
        self._site.scale(self._group, size)
        for provider_id in eventually(lambda: before - set(self._site.machines(self._group))):
            self._lost.add(provider_id)
            self._collect_pods(nodes.get(provider_id))

    def _nodes(self):
        return {_provider_id(each): name(each) for each in self._api.items(KINDS["Node"])}

    def _collect_pods(self, node):
        """As the controller manager would, a minute later."""
        eventually(lambda: not node or not self._api.get(KINDS["Node"], node))
        for pod in self._api.items(POD, fieldSelector=f"spec.nodeName={node}") if node else []:
            with suppress(NotFound):
                self._api.request("DELETE", POD.path_of(pod), {"gracePeriodSeconds": 0})


def violations(history, counts):
    story = _Story(history)
    for count in counts:
        for record in story.records.values():
            is_here = any(story.groups.get(each) == count.name for each in record["spec"]["candidates"])
            if is_here and not record.get("status", {}).get("finishedAt"):
                yield f"unfinished: command {name(record)} has not ended"
        yield from _wrongly_ended(story, count)
        yield from _miscounted(story, count)


def _wrongly_ended(story, count):
    for machine in sorted(story.ended(count)):
        if (end := story.ends.get(machine)) is None:
            yield f"unfinished: {machine} has ended, and its Node is still there"
        elif end.pods and not end.may_go_first:
            yield f"occupied: {machine} was ended under pod {end.pods[0]}"
        # An autoscaler removes any empty machine of its own accord.
        elif not end.command and (machine in count.theirs or end.was_settled) and count.provider != "autoscaler":
            yield f"bystander: {machine} was ended, and was neither a committed candidate nor ours"


def _miscounted(story, count):
    joined = {machine for machine in story.nodes if machine in story.members[count.name]}
    if count.running - joined:
        yield f"leak: {sorted(count.running - joined)} of {count.name} run without a Node"
    if count.size != len(count.running):
        yield f"leak: {count.name} is set to {count.size}, and has {len(count.running)} machines"
    retired = [each for each in story.ended(count) if each in story.ends and story.ends[each].is_for_good]
    # An autoscaler gives the group whatever size the pods need.
    least = count.wanted - (0 if count.provider == "autoscaler" else len(retired))
    excused = {machine for machine in count.running - count.theirs if story.is_needed(machine)}
    if count.provider not in REFILLING:
        least -= len(count.lost & (count.theirs | story.settled))
        excused |= {new for old, new in story.replacements if old in count.lost and new in count.running}
    if len(count.running) > least + len(excused):
        yield f"leak: {count.name} has {len(count.running)} machines for {least}, and {len(excused)} are accounted for"
    if len(count.running) < least:
        yield f"leak: {count.name} is short, with {len(count.running)} machines for {least}"


@dataclass
class _End:
    """How things stood when a machine's end began."""

    revision: int
    pods: list
    # The spec of the committed command whose candidate it was.
    command: dict | None
    may_go_first: bool
    # A finished command had left it in service.
    was_settled: bool

    @property
    def is_for_good(self):
        return bool(self.command) and not self.command.get("launch")


class _Story:
    def __init__(self, history):
        self.records, self.nodes, self.ends = {}, {}, {}
        # The machines that each group has ever had, and the group of each Node by name.
        self.members, self.groups = defaultdict(set), {}
        # Pairs of a candidate and its replacement, and the new machines that finished commands have left in service.
        self.replacements, self.settled = set(), set()
        self._pods, self._hooked = {}, set()
        for revision in history:
            self._revision = revision.number
            follow = {"Pod": self._pod, "Node": self._node, "Disruption": self._record}.get(
                revision.kind, self._machine
            )
            follow(revision.obj, revision.deleted)

    def ended(self, count):
        """The machines that have gone since the count began, and not by the test's doing."""
        earlier = {machine for machine, end in self.ends.items() if end.revision <= count.since}
        return (count.theirs | self.members[count.name]) - count.running - count.lost - earlier

    def is_needed(self, machine):
        """Whether a command that has ended says so, in its nodes and in its message, and it is true."""
        workloads = set(map(_workload_of, self._tenants(machine)))
        for status in (each.get("status", {}) for each in self.records.values()):
            for entry in status.get("nodes", []):
                if entry.get("providerId") == machine and entry["state"] == "Kept" and machine in self.nodes:
                    named = [each for each in entry.get("neededBy", []) if each.rpartition("/")[2] in workloads]
                    message = status["message"]
                    if name(self.nodes[machine]) in message and any(each in message for each in named):
                        return True
        return False

    def _pod(self, pod, deleted):
        self._pods[uid(pod)] = pod
        if deleted:
            del self._pods[uid(pod)]

    def _node(self, node, deleted):
        machine = _provider_id(node)
        if machine not in self.nodes and machine in self.members[label(node, GROUP_LABEL)]:
            # It has registered anew, so its machine had not ended.
            del self.ends[machine]
        self.nodes[machine], self.groups[name(node)] = node, label(node, GROUP_LABEL)
        self.members[label(node, GROUP_LABEL)].add(machine)
        if deleted or is_going(node):
            self._begin_end(machine)
        if deleted:
            del self.nodes[machine]

    def _machine(self, obj, deleted):
        """A provider drains a machine whose object is deleted, and would so hide that we had not."""
        machine = _provider_id(obj)
        hooks = [key for key in obj["metadata"].get("annotations", {}) if key.startswith(_PRE_DRAIN_HOOK)]
        if any("orchestrator" not in key for key in hooks):
            self._hooked.add(machine)
        if machine and (deleted or (is_going(obj) and not hooks)):
            self._begin_end(machine)

    def _record(self, record, deleted):
        self.records[uid(record)] = record
        status = record.get("status", {})
        entries = status.get("nodes", [])
        machines = {each["name"]: each.get("providerId") for each in entries}
        new = [each for each in entries if each["role"] != "candidate" and each.get("providerId")]
        self.replacements |= {(machines.get(each.get("replaces")), each["providerId"]) for each in new}
        if status.get("finishedAt"):
            self.settled |= {each["providerId"] for each in new if each["state"] in ("Ready", "Kept")}

    def _begin_end(self, machine):
        node = self.nodes.get(machine)
        commands = (each for each in self.records.values() if _has_committed(each))
        command = next((each["spec"] for each in commands if node and name(node) in each["spec"]["candidates"]), None)
        is_first = command and (command.get("terminateFirst") or not holds(node, "Ready") or machine in self._hooked)
        pods = sorted(map(name, self._tenants(machine)))
        self.ends.setdefault(machine, _End(self._revision, pods, command, bool(is_first), machine in self.settled))

    def _tenants(self, machine):
        node = self.nodes.get(machine)
        present = (each for each in self._pods.values() if node and home(each) == name(node))
        return [each for each in present if not (has_ended(each) or is_daemon(each) or label(each, PLACEHOLDER))]


def _has_committed(record):
    """One that has given its candidate back may no longer end it."""
    status = record.get("status", {})
    is_delete = record["spec"].get("action", "delete") == "delete"
    return is_delete and status.get("phase") in ("Terminating", "Succeeded")


def _provider_id(obj):
    return obj["spec"].get("providerID") or obj.get("status", {}).get("providerID")


def _workload_of(pod):
    owner = controller(pod)
    if not owner:
        return name(pod)
    return owner["name"].rpartition("-")[0] if owner["kind"] == "ReplicaSet" else owner["name"]
