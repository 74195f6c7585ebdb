"""Scenarios for WorkloadSpreads."""

from collections import Counter

from orchestrator.controllers.spread.pods import COST
from orchestrator.kube.objects.kinds import DEPLOYMENT, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import annotations_of, labels_of, name_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.spreads import SPREAD, mark_of
from orchestrator.sandbox import manifests
from tests.conformance.originals.differential import Deliberate, Play
from tests.support.manifests.spreads import adaptive, in_zone, spread, subset

_EXTRAS = [
    {},
    {},
    {"tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}]},
    {"preferredNodeSelectorTerms": [{"weight": 5, "preference": in_zone("a")}]},
    {"patch": {"metadata": {"labels": {"tier": "patched"}}}},
    {"patch": {"spec": {"containers": [{"name": "main", "env": [{"name": "NEW", "value": "1"}]}]}}},
]


def _workload(kind, dice):
    workload = manifests.deployment("web", 0) | {"kind": kind.name}
    pod = {"containers": [{"name": "main", "image": "simulated", "env": [{"name": "OLD", "value": "1"}]}]}
    if dice.random() < 0.3:
        terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in ("zone", "rack")]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        pod["affinity"] = {"nodeAffinity": required}
    workload["spec"]["template"]["spec"] = pod
    workload["spec"] |= {"podManagementPolicy": "Parallel"} if kind is STATEFUL_SET else {}
    return workload


def _subset_of(pod):
    return (mark := mark_of(pod)) and mark.subset


def _kept_a_version_without_pods(difference):
    theirs, ours = difference.theirs["versions"], difference.ours["versions"]
    extra = [each for each in theirs if each not in ours]
    is_empty = not any(counts["replicas"] for each in extra for counts in each)
    return ["versions"] * (is_empty and len(theirs) == len(ours) + len(extra))


def _sizes(facts):
    return {name: each["replicas"] for name, each in facts["status"].items()}


def _all_that_follows_from_sizes(ours):
    """Only if our status is true to our pods."""
    pods = {name: sum(each["pods"].values()) for name, each in ours["subsets"].items()}
    is_true = pods == {name: size for name, size in _sizes(ours).items() if size}
    return ["subsets.*", "status.*.replicas", "status.*.missing", "versions"] * is_true


def _had_not_yet_freed_a_failed_pods_place(difference):
    """Its watch races the pod's successor. Ours kept every subset as large as it was."""
    before = _sizes(difference.before) if difference.steps[-1][0] == "fail_pod" else None
    return _all_that_follows_from_sizes(difference.ours) * (
        _sizes(difference.ours) == before != _sizes(difference.theirs)
    )


def _refilled_a_subset_beyond_its_cap(difference):
    verb, name, *_ = difference.steps[-1]
    if verb not in ("delete_pod", "evict_pod"):
        return []
    was_over = "-100" in difference.before["subsets"][name]["costs"]
    return _all_that_follows_from_sizes(difference.ours) * (
        was_over and _sizes(difference.theirs)[name] == _sizes(difference.ours)[name] + 1
    )


def _scaled_down_before_the_caps_shrank(difference):
    """Either may update the deletion costs too late for the ReplicaSet's choice."""
    (_, (_, manifest)), (verb, size, *_) = difference.steps[0], difference.steps[-1]
    in_percent = any(isinstance(each.get("maxReplicas"), str) for each in manifest["spec"]["subsets"])
    if not (in_percent and verb == "scale" and size < sum(_sizes(difference.before).values())):
        return []
    theirs, ours = _sizes(difference.theirs), _sizes(difference.ours)
    return _all_that_follows_from_sizes(difference.ours) * (
        theirs != ours and sum(theirs.values()) == sum(ours.values())
    )


class Spreads(Play):
    CONTROLLER = "spread"
    KINDS = (SPREAD, DEPLOYMENT, STATEFUL_SET, POD)
    DELIBERATE = (
        Deliberate(
            "`versionedSubsetStatuses` drops an old version once its pods have ended", _kept_a_version_without_pods
        ),
        Deliberate("The successor of a failed pod finds its place free", _had_not_yet_freed_a_failed_pods_place),
        Deliberate("A subset that is over its cap is not refilled", _refilled_a_subset_beyond_its_cap),
        Deliberate("With percentages, a scale-down races the new caps", _scaled_down_before_the_caps_shrank),
    )
    # A pod that is created while no webhook runs gets no subset.
    INTERRUPTED = None

    @staticmethod
    def furnish(fleet):
        for zone in "abc":
            fleet.plain(zone, zone=zone, capacity={"pods": "2000"})

    @staticmethod
    def generate(dice):
        kind, size = dice.choice([DEPLOYMENT] * 4 + [STATEFUL_SET]), dice.randint(1, 3)
        in_percent = kind is DEPLOYMENT and dice.random() < 0.25
        caps = [f"{dice.choice([20, 34, 50])}%" if in_percent else dice.randint(0, 3) for _ in range(size - 1)]
        subsets = [subset(name, cap, **dice.choice(_EXTRAS)) for name, cap in zip("abc", [*caps, None], strict=False)]
        strategy = dice.choice([{}, {"type": "Fixed"}, adaptive(100), adaptive(100)] * 5 + [adaptive(300)])
        return [_workload(kind, dice), spread(*subsets, kind=kind.name, scheduleStrategy=strategy)]

    @property
    def _kind(self):
        return STATEFUL_SET if self.view.present(STATEFUL_SET) else DEPLOYMENT

    def choices(self, dice):
        subsets, used = self.view.present(SPREAD)[0]["spec"]["subsets"], sorted(self.facts()["subsets"])
        steps = [(6, ["scale", dice.randint(1, 7)])]
        if used:
            steps += [(1.5, [verb, dice.choice(used)]) for verb in ("delete_pod", "evict_pod", "fail_pod")]
            steps += [(1, ["update", str(dice.random())])]
        if capped := [n for n, each in enumerate(subsets) if isinstance(each.get("maxReplicas"), int)]:
            steps += [(2, ["cap", dice.choice(capped), dice.randint(0, 4)])]
        return steps

    def scale(self, replicas):
        self.space.patch(self._kind, "web", {"spec": {"replicas": replicas}})

    def update(self, version):
        self.space.patch(self._kind, "web", {"spec": {"template": {"metadata": {"annotations": {"v": version}}}}})

    def cap(self, position, cap):
        self.space.patch(SPREAD, "ws", [{"op": "add", "path": f"/spec/subsets/{position}/maxReplicas", "value": cap}])

    def _pod_in(self, name):
        """The one that is cheapest to delete, since only a StatefulSet's pods have the same names in each run."""
        pods = (each for each in self.running_pods() if str(_subset_of(each)) == name)
        return min(pods, key=lambda each: int(annotations_of(each).get(COST, 0)))

    def delete_pod(self, name):
        self.api.delete(POD, self._pod_in(name))

    def evict_pod(self, name):
        self.api.evict(self._pod_in(name))

    def fail_pod(self, name):
        self.space.end_pod(name_of(self._pod_in(name)), 1)

    def facts(self):
        status, subsets = next(iter(self.view.present(SPREAD)), {}).get("status", {}), {}
        for pod in filter(is_active, self.view.present(POD)):
            found = subsets.setdefault(str(_subset_of(pod)), {"costs": Counter(), "pods": Counter()})
            found["costs"][annotations_of(pod).get(COST, "none")] += 1
            found["pods"][self._pod(pod)] += 1
        return {
            "subsets": subsets,
            "status": {each["name"]: self._counts(each) for each in status.get("subsetStatuses", [])},
            "versions": sorted(
                (list(map(self._counts, each)) for each in status.get("versionedSubsetStatuses", {}).values()), key=str
            ),
        }

    def _pod(self, pod):
        spec, name = pod["spec"], name_of(pod) if self._kind is STATEFUL_SET else ""
        injected = (spec.get("affinity"), spec["tolerations"], spec["containers"][0]["env"], labels_of(pod).get("tier"))
        return f"{name} {pod['status']['phase']} on {spec.get('nodeName')}: {injected}"

    def _counts(self, status):
        return {
            "replicas": status["replicas"],
            "missing": status["missingReplicas"],
            "pending": [len(status.get(each) or {}) for each in ("creatingPods", "deletingPods")],
            "schedulable": [each["status"] for each in status.get("conditions", [])],
        }
