"""Judges a cluster's history against the guarantees. It shares no code with the controllers.

Of a Disruption's status it believes only the phase: candidates come from the spec, and replacements from what was
created. It expects candidates to be named as Nodes, budgets to be numbers, and no machine to be deleted by others.
"""

import json
from collections import Counter, defaultdict

from tests.faults.reading import (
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
    name,
    owner,
    phase,
    uid,
)

MARKER, DRAINED = "orchestrator.dev/marker", "orchestrator.dev/drained"
STANDS_FOR = "orchestrator.dev/stands-for"
OPEN = ("Waiting", "Terminating", "RollingBack")
NO_TRAFFIC = "node.kubernetes.io/exclude-from-external-load-balancers"
# The scenarios' gates, each of which runs a Job whose name begins with the gate's.
GATES = {"first": "beforeLaunch", "new": "onNewNode", "last": "afterNode"}
MAY_FOLLOW = {
    None: ("Waiting", "Refused", "Cancelled"),
    "Waiting": ("Terminating", "RollingBack"),
    "Terminating": ("Succeeded", "Failed", "Cancelled"),
    "RollingBack": ("Failed", "Cancelled"),
}


def violations(history, is_late=lambda revision: False):
    """`is_late` says whether a create may be a stalled worker's. Each violation begins with its rule's name."""
    checker = _Checker(is_late)
    for revision in history:
        checker.see(revision)
    return [*checker.found, *checker.leftovers()]


def subset(pod):
    mark = json.loads(annotation(pod, "apps.kruise.io/matched-workloadspread") or "{}")
    return mark.get("name"), mark.get("subset")


class _Checker:
    def __init__(self, is_late):
        self.found, self._is_late = [], is_late
        self._now = defaultdict(dict)
        # By command: the UIDs of its candidates' Nodes and NodeClaims, and of the NodeClaims launched for it.
        self._candidates, self._launched = {}, defaultdict(list)
        self._open, self._committed, self._unneeded = set(), set(), set()
        # By UID of a Node or NodeClaim: the actions committed against it.
        self._sentenced = defaultdict(set)
        # By command: the controllers of the pods that it must move, and the pods that they have made since its commit.
        self._displaced, self._successors = defaultdict(set), defaultdict(set)
        # The commands that have removed a replacement after their commit.
        self._retreated = set()
        self._first_specs = {}
        self._made, self._recorded_tasks, self._placed = set(), set(), set()
        # By command, the gates whose Jobs have succeeded; by UID of a Node, the reboots that it is owed.
        self._passed, self._reboots_due, self._job_pods, self._listed = defaultdict(set), Counter(), Counter(), set()

    def see(self, revision):
        objects, key = self._now[revision.kind], uid(revision.obj)
        old, objects[key] = objects.get(key), revision.obj
        self._revision = revision
        if old is None:
            self._child(revision.obj)
        getattr(self, f"_{revision.kind.lower()}", lambda *_: None)(old, revision.obj)
        if revision.deleted:
            del objects[key]

    def _report(self, rule, what):
        self.found.append(f"{rule}: {what} (revision {self._revision.number})")

    def _named(self, kind, wanted):
        return next((each for each in self._now[kind].values() if name(each) == wanted), None)

    def _begins_to_go(self, old, new):
        return (self._revision.deleted or is_going(new)) and not (old and is_going(old))

    def _disruption(self, old, new):
        command, before, after = name(new), phase(old), phase(new)
        if self._revision.deleted and after in OPEN:
            self._report("unfinished", f"the record of {command} went while it was {after}")
        if before == after:
            return
        if after not in MAY_FOLLOW.get(before, ()):
            self._report("phases", f"{command} went from {before} to {after}")
        if before is None and after in OPEN:
            nodes = filter(None, (self._named("Node", each) for each in new["spec"]["candidates"]))
            self._candidates[command] = {each for node in nodes for each in (uid(node), owner(node).get("uid")) if each}
            for other in self._open:
                if self._candidates[command] & {*self._candidates[other], *self._launched[other]}:
                    self._report("two commands", f"{command} took a node of {other}")
        (self._open.add if after in OPEN else self._open.discard)(command)
        if after == "Terminating":
            self._commit(new)
        if before == "Terminating" and after in ("Failed", "Cancelled"):
            self._give_up(command, after)
        if after == "Succeeded" and command in self._retreated:
            self._report("deleted", f"{command} succeeded, having deleted its replacement")
        if unpassed := {"Terminating": {"first", "new"}, "Succeeded": set(GATES)}.get(after, set()) & self._unpassed(
            command
        ):
            self._report("ungated", f"{command} became {after} before {sorted(unpassed)}")
        if after == "Succeeded" and any(self._reboots_due[each] for each in self._candidates.get(command, ())):
            self._report("rebooted", f"{command} succeeded without its reboot")
        if after in ("Waiting", "Terminating"):
            self._check_budgets()

    def _commit(self, record):
        command, spec = name(record), record["spec"]
        self._committed.add(command)
        for each in self._candidates.get(command, ()):
            self._sentenced[each].add(spec.get("action", "delete"))
            self._reboots_due[each] = int(spec.get("action") == "reboot" and each in self._now["Node"])
        claims = [self._now["NodeClaim"].get(each) for each in self._launched[command]]
        claims += [self._named("NodeClaim", each) for each in spec.get("replacements", [])]
        wanted = len(spec["candidates"]) * spec.get("launch", False) + len(spec.get("replacements", []))
        if not spec.get("terminateFirst") and sum(map(self._is_ready, claims)) < wanted:
            self._report("not ready", f"{command} committed without its replacements")
        pods = [each for each in self._now["Pod"].values() if each["spec"].get("nodeName") and not is_going(each)]
        self._displaced[command] = {
            controller(each)["uid"] for each in pods if home(each) in spec["candidates"] and controller(each)
        }
        held = {json.loads(annotation(each, STANDS_FOR))["uid"] for each in pods if label(each, PLACEHOLDER) == command}
        for pod in pods if wanted and not spec.get("terminateFirst") else []:
            is_displaced = pod["spec"]["nodeName"] in spec["candidates"] and owner(pod).get("kind") == "ReplicaSet"
            if is_displaced and uid(pod) not in held:
                self._report("unplaced", f"{command} committed with no place for Pod {name(pod)}")

    def _give_up(self, command, ending):
        """The machines whose end has not been ordered go back into service."""
        spared = self._spared(command)
        if ending == "Cancelled" and not spared:
            self._report("phases", f"{command} was cancelled after its machines' end was ordered")
        for each in spared:
            self._sentenced[each].clear()
            self._reboots_due[each] = 0
        for claim in filter(None, map(self._now["NodeClaim"].get, self._launched[command])):
            is_idle = not is_going(claim) and not self._tenants(claim)
            if is_idle and spared == self._candidates[command]:
                self._report("idle", f"{command} left its empty replacement {name(claim)}")

    def _spared(self, command):
        """The UIDs of its candidates' Nodes and NodeClaims that are not on their way out."""
        spared = set()
        for node in filter(None, map(self._now["Node"].get, self._candidates.get(command, ()))):
            parts = [node, self._now["NodeClaim"].get(owner(node)["uid"])] if owner(node) else [node]
            if all(each and not is_going(each) for each in parts):
                spared |= set(map(uid, parts))
        return spared

    def _tenants(self, claim):
        node = claim.get("status", {}).get("nodeName")
        return [each for each in self._now["Pod"].values() if node and home(each) == node and not is_daemon(each)]

    def _is_spare(self, claim):
        """Whether it is an empty replacement for a machine that can still stay."""
        command = next((each for each in self._open if claim and uid(claim) in self._launched[each]), None)
        if not command or not self._spared(command):
            return False
        return all(is_going(each) or has_ended(each) or label(each, PLACEHOLDER) for each in self._tenants(claim))

    def _unpassed(self, command):
        record = self._named("Disruption", command)
        return set(record["spec"].get("gates", [])) - self._passed[command] if record else set()

    def _job(self, _, new):
        if holds(new, "Complete") and owner(new):
            self._passed[owner(new)["name"]].add(name(new).partition("-")[0])

    def _noderollout(self, old, new):
        for node in new["spec"]["nodes"] if old is None and owner(new) else []:
            if node in self._listed:
                self._report("twice", f"{name(new)} is a second rollout for {node}")
            self._listed.add(node)

    def _is_ready(self, claim):
        node = holds(claim, "Initialized") and not is_going(claim) and self._named("Node", claim["status"]["nodeName"])
        return bool(node and holds(node, "Ready") and not is_going(node))

    def _check_budgets(self):
        claims = (self._now["NodeClaim"].get(each) for command in self._open for each in self._candidates[command])
        used = Counter(label(claim, "karpenter.sh/nodepool") for claim in claims if claim)
        for pool in self._now["NodePool"].values():
            allowed = pool["spec"]["disruption"]["budgets"][0]["nodes"]
            if allowed.isdecimal() and used[name(pool)] > int(allowed):
                self._report("budget", f"{used[name(pool)]} nodes of {name(pool)} are being disrupted")

    def _nodeclaim(self, old, new):
        if old is None and (marker := annotation(new, MARKER)):
            command = json.loads(marker)["command"]
            self._launched[command].append(uid(new))
            if "first" in self._unpassed(command):
                self._report("ungated", f"{name(new)} was launched before its gate")
            # One that Karpenter removed before it was recorded is launched again, so only those that exist count.
            existing = self._now["NodeClaim"].keys() & self._launched[command]
            is_surplus = len(existing) * 2 > len(self._candidates.get(command, ()))
            if command not in self._open or is_surplus:
                self._unneeded.add(uid(new))
                if not self._is_late(self._revision):
                    self._report("launch", f"{name(new)} was launched, and {command} did not need it")
        if self._begins_to_go(old, new) and "delete" not in self._sentenced[uid(new)]:
            command = next((each for each, launched in self._launched.items() if uid(new) in launched), None)
            is_needed = command in self._committed and uid(new) not in self._unneeded
            if is_needed and self._is_spare(new):
                self._retreated.add(command)
            elif command is None or is_needed:
                self._report("deleted", f"NodeClaim {name(new)} was deleted without a commit")

    def _nodepool(self, _, new):
        self._first_specs.setdefault(uid(new), new["spec"])

    def _node(self, old, new):
        claim = self._now["NodeClaim"].get(owner(new).get("uid"))
        follows_claim = owner(new) and (claim is None or is_going(claim))
        if self._begins_to_go(old, new) and not follows_claim and "delete" not in self._sentenced[uid(new)]:
            self._report("deleted", f"Node {name(new)} was deleted without a commit")
        launcher = next((each for each in self._open if owner(new).get("uid") in self._launched[each]), None)
        is_cordoned, is_untested = new["spec"].get("unschedulable"), launcher and "new" in self._unpassed(launcher)
        is_closed = is_cordoned or any(
            "orchestrator" in each["key"] or "karpenter" in each["key"] for each in new["spec"].get("taints", [])
        )
        is_decided = launcher in self._committed or phase(self._named("Disruption", launcher)) == "RollingBack"
        if is_untested and not is_closed:
            self._report("untested", f"Node {name(new)} was open before its gate")
        if (
            is_cordoned
            and not (old and old["spec"].get("unschedulable"))
            and not (self._sentenced[uid(new)] or is_untested)
            and not (is_decided and self._is_spare(claim))
        ):
            self._report("cordoned", f"Node {name(new)} was cordoned without a commit")
        if old and boot_id(old) not in (None, boot_id(new)):
            pods = (each for each in self._now["Pod"].values() if each["spec"].get("nodeName") == name(new))
            if not (self._reboots_due[uid(new)] and is_cordoned) or not all(map(self._may_stay, pods)):
                self._report("rebooted", f"Node {name(new)} was rebooted again, undrained or without a commit")
            self._reboots_due[uid(new)] = 0

    def _may_stay(self, pod):
        """Through a reboot."""
        return owner(pod).get("kind") == "Job" or is_daemon(pod) or is_tied(pod, self._now["PersistentVolume"].values())

    def _pod(self, old, new):
        if label(new, PLACEHOLDER):
            return
        for command in self._open if old is None else ():
            if controller(new).get("uid") in self._displaced[command]:
                self._successors[command].add(uid(new))
        if holds(new, "DisruptionTarget") and not holds(old, "DisruptionTarget"):
            node = self._named("Node", new["spec"].get("nodeName"))
            goes_back = any(uid(new) in self._successors[each] for each in self._open)
            # Karpenter evicts the daemons of a replacement that is removed. That removal is judged by itself.
            is_swept = node and is_going(node) and is_daemon(new)
            if node and not self._sentenced[uid(node)] and not goes_back and not is_swept:
                self._report("evicted", f"Pod {name(new)} was evicted without a commit")
        if old is None and (job := label(new, "job-name") or "").partition("-")[0] in GATES:
            self._job_pods[job] += 1
            if self._job_pods[job] > 1:
                self._report("twice", f"Job {job} ran again")
        if old is None and annotation(new, "FC_TASK_UID"):
            task = annotation(new, "FC_TASK_UID")
            if sum(annotation(each, "FC_TASK_UID") == task for each in self._now["Pod"].values()) > 1:
                self._report("two pods", f"the task of Pod {name(new)} has another")
            if (task, int(annotation(new, "FC_TASK_ATTEMPT_ID"))) in self._recorded_tasks and not self._is_late(
                self._revision
            ):
                self._report("twice", f"Pod {name(new)} repeats an attempt that was recorded")
        if old is None and all(subset(new)):
            self._placed.add(uid(new))
            placed = [each for each in self._now["Pod"].values() if uid(each) in self._placed and not is_going(each)]
            spread, part = subset(new)
            caps = {
                each["name"]: each.get("maxReplicas")
                for each in self._named("WorkloadSpread", spread)["spec"]["subsets"]
            }
            if caps[part] is not None and sum(subset(each) == subset(new) for each in placed) > caps[part]:
                self._report("cap", f"Pod {name(new)} was placed in a full subset")

    def _framework(self, old, new):
        for role in new.get("status", {}).get("attemptStatus", {}).get("taskRoleStatuses") or []:
            attempts = ((task["instanceUID"], task["attemptStatus"]) for task in role["taskStatuses"])
            self._recorded_tasks |= {(task, attempt["id"]) for task, attempt in attempts if attempt.get("podUID")}

    def _child(self, obj):
        """A flow's step, or what a workflow makes."""
        parent = self._now[owner(obj).get("kind")].get(owner(obj).get("uid"))
        if not parent or owner(obj)["kind"] not in ("JobFlow", "Workflow", "WorkflowNode"):
            return
        kind, step = self._revision.kind, _step(obj)
        if (uid(parent), kind, step) in self._made and not self._is_late(self._revision):
            self._report("twice", f"{kind} {name(obj)} repeats a step of {name(parent)}")
        self._made.add((uid(parent), kind, step))
        others = [each for each in self._now[kind].values() if owner(each) == owner(obj) and each is not obj]
        if owner(obj)["kind"] == "JobFlow":
            (declared,) = (each for each in parent["spec"]["flows"] if each["name"] == step)
            ended = {_step(each) for each in others if each.get("status", {}).get("state") == "Completed"}
            if not set(declared["dependsOn"]["targets"]) <= ended:
                self._report("order", f"step {step} of {name(parent)} began too early")
        elif parent["spec"].get("type") == "Serial" and not all(map(_is_finished, others)):
            self._report("order", f"node {name(obj)} began too early")

    def leftovers(self):
        now = self._now
        for obj in (*now["Disruption"].values(), *now["NodeRollout"].values()):
            if "finishedAt" not in obj.get("status", {}) or obj["metadata"].get("finalizers"):
                yield f"unfinished: {name(obj)} is {phase(obj)}, or keeps its finalizer"
        for obj in (*now["Node"].values(), *now["NodeClaim"].values()):
            left = [key for key in (MARKER, "karpenter.sh/do-not-disrupt") if annotation(obj, key)]
            left += [
                each["key"] for each in obj["spec"].get("taints", []) if each["key"].startswith("orchestrator.dev/")
            ]
            left += ["a cordon"] * bool(obj["spec"].get("unschedulable") and not annotation(obj, DRAINED))
            left += ["no traffic"] * bool(label(obj, NO_TRAFFIC) and not annotation(obj, DRAINED))
            left += ["its life"] * ("delete" in self._sentenced[uid(obj)])
            if left:
                yield f"leak: {name(obj)} keeps {', '.join(left)}"
        for command, launched in self._launched.items():
            if command not in self._committed and now["NodeClaim"].keys() & launched:
                yield f"leak: a NodeClaim of {command} outlived its rollback"
        yield from (
            f"leak: a placeholder of {each}" for pod in now["Pod"].values() if (each := label(pod, PLACEHOLDER))
        )
        for pool in now["NodePool"].values():
            first = self._first_specs[uid(pool)]
            is_resized = any(pool["spec"].get(field) != first.get(field) for field in ("replicas", "limits"))
            if is_resized or annotation(pool, "orchestrator.dev/raised"):
                yield f"leak: NodePool {name(pool)} is still raised"
        yield from (f"leak: the fault {name(each)} is still on" for each in now["PodChaos"].values())
        for obj in (*now["Pod"].values(), *now["ConfigMap"].values()):
            if label(obj, "FC_FRAMEWORK_NAME"):
                yield f"leak: {name(obj)} of a Framework is still there"
        for node in now["WorkflowNode"].values():
            if not _is_finished(node):
                yield f"unfinished: the WorkflowNode {name(node)}"


def _step(obj):
    return (
        obj.get("spec", {}).get("templateName")
        or (label(obj, "volcano.sh/createdByJobTemplate") or "").partition(".")[2]
    )


def _is_finished(node):
    return holds(node, "Accomplished", "DeadlineExceed", "Aborted")


def still_held(redis):
    """For a system whose commands have all ended."""
    for part in ("claims", "held", "reserved", "unfinished"):
        if redis.exists(f"orchestrator:v1:disruption:{part}"):
            yield f"redis: something is left in {part}"


def redis_leaks(redis, witness):
    """For a system at rest, with every drop-in controller's objects deleted.

    A key must expire, or be one of a fixed few, or be a finished command that the work queue will remove in time.
    """
    prefix = "orchestrator:v1:"
    kept = {
        key.removeprefix(f"{prefix}disruption:command:")
        for key in redis.scan_iter(f"{prefix}disruption:command:*", 1000)
    }
    if strays := kept ^ set(redis.hkeys(f"{prefix}disruption:ledger")):
        yield f"redis: the commands and their ledger differ in {sorted(strays)[:5]}"
    for index in ("commands", "schedule", "waiting"):
        if strays := kept ^ set(redis.zrange(f"{prefix}disruption:{index}", 0, -1)):
            yield f"redis: the commands and their index {index} differ in {sorted(strays)[:5]}"
    fixed = {
        "binding",
        "metrics",
        "feed",
        "spread:counted",
        *(f"disruption:{each}" for each in ("ledger", "commands", "schedule", "waiting")),
    }
    existing = {each["metadata"]["uid"] for kind in witness.kinds for each in witness.all(kind)}
    for key in redis.scan_iter(f"{prefix}*", 1000):
        parts = key.removeprefix(prefix).split(":")
        if parts[1:2] == ["cache-2"]:
            is_watched = parts[2] in (kind.plural for kind in witness.kinds.values()) and len(parts) == 3
            if is_watched and (gone := {uid(json.loads(each)) for each in redis.hvals(key)} - existing):
                yield f"redis: {key} keeps {len(gone)} objects that are gone"
        elif (
            redis.ttl(key) == -1
            and ":".join(parts) not in fixed
            and parts[1:2] not in (["state"], ["workers"], ["command"])
        ):
            yield f"redis: {key} stays for ever"
