"""Random clusters and workloads, made from a seed, and what becomes of their pods when a node is replaced."""

import time
from collections import Counter
from random import Random
from typing import NamedTuple

from orchestrator.kube.objects.kinds import DAEMON_SET, DEPLOYMENT, NODE, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import is_deleting, is_true, labels_of
from orchestrator.kube.objects.pods import is_active, refusal_of
from orchestrator.sandbox import manifests
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests import rules

GPU = "example.com/gpu"
# A pod that the scheduler has refused for this long, while nothing changed, stays refused.
QUIET_SECONDS = 3


class Result(NamedTuple):
    seed: int
    reason: str
    message: str
    committed: bool
    # The workloads that have fewer pods on nodes than before.
    stranded: list
    # After a refusal: whether the same move without placement strands nothing.
    is_wrong: bool = False


class RandomCluster:
    def __init__(self, fleet, stepper, seed):
        self._fleet, self._stepper, self._seed, self._random = fleet, stepper, seed, Random(seed)
        self._machines, self._wanted = {}, Counter()

    def play(self, placement=True):
        groups = self._build()
        ended = self._run(f"s{self._seed}", groups, placement)
        failed = [each for each in ended if each.phase != "Succeeded"]
        status, stranded, is_wrong = (failed or ended)[0], self._stranded(), False
        if status.reason == "NoPlace":
            forced = self._run(f"f{self._seed}", [each.candidates for each in failed], placement=False)
            is_wrong = all(each.phase == "Succeeded" for each in forced) and not self._stranded()
        return Result(self._seed, status.reason, status.message, bool(status.committed_at), stranded, is_wrong)

    def _build(self):
        """Returns the candidates of each command."""
        random, fleet = self._random, self._fleet
        for number in range(random.randint(2, 4)):
            self._add_node(f"n{number}", self._machine())
        self._await_nodes()
        if random.random() < 0.4:
            fleet.workload("agent", None, DAEMON_SET, needs={"cpu": random.choice(["200m", "1"])}, wait=False)
        for number in range(random.randint(3, 9)):
            self._add_workload(f"w{number}")
        self._trim()
        busy = sorted({pod["spec"]["nodeName"] for pod in self._pods()}) or ["n0"]
        candidates = random.sample(busy, min(len(busy), random.choice([1, 1, 1, 2])))
        for name in candidates:
            # Usually like the one that it replaces, but for one thing.
            changed = dict(random.sample(sorted(self._machine().items()), random.choice([0, 1, 2, 3])))
            self._add_node(f"new-{name}", self._machines[name] | changed)
        self._await_nodes()
        return random.choice([[candidates], [[name] for name in candidates]])

    def _machine(self):
        random = self._random
        return {
            "cpu": random.choice(["2", "4", "4", "8"]),
            "gpus": random.choice(["0", "0", "0", "2"]),
            "zone": random.choice("abc"),
            "disk": random.choice(["fast", "slow"]),
            "dedicated": random.random() < 0.15,
        }

    def _add_node(self, name, machine):
        self._machines[name] = machine
        node = manifests.plain_node(name, {"zone": machine["zone"], "disk": machine["disk"]})
        node["spec"] = {"taints": [{"key": "dedicated", "effect": "NoSchedule"}] * machine["dedicated"]}
        node["status"] = {"capacity": {"cpu": machine["cpu"], GPU: machine["gpus"]}}
        self._fleet.api.create(NODE, node)

    def _await_nodes(self):
        eventually(lambda: all(is_true(each, "Ready") for each in self._fleet.api.items(NODE)))
        eventually(lambda: all(self._fleet.taints(name).keys() <= {"dedicated"} for name in self._machines))

    def _add_workload(self, name):
        random, earlier = self._random, sorted(self._wanted)
        other, key = random.choice(earlier or [name]), random.choice([rules.HOST, "zone"])
        needs = {"cpu": random.choice(["100m", "250m", "500m", "1", "1500m", "3"])}
        needs |= {GPU: "1"} if random.random() < 0.1 else {}
        constraints = [
            lambda: {"nodeSelector": {"disk": random.choice(["fast", "slow"])}},
            lambda: rules.node_affinity("zone", random.choice(["In", "NotIn"]), random.choice("abc")),
            lambda: {"tolerations": [{"key": "dedicated", "operator": "Exists"}]},
            lambda: rules.listening_on(random.choice([80, 443])),
            lambda: rules.apart_from(name, key),
            lambda: rules.apart_from(other, key),
            lambda: rules.near(other, key),
            lambda: rules.spread(name, key, random.choice([1, 1, 2])),
            lambda: {"volumes": self._fleet.volume(name, "zone", random.choice("abc"))},
            lambda: {"volumes": self._fleet.volume(name, rules.HOST, random.choice(sorted(self._machines)))},
        ]
        spec = {}
        chosen = random.sample(range(len(constraints)), random.choice([0, 1, 1, 2]), counts=[4] * 9 + [1])
        for index in sorted(set(chosen)):
            spec = spec if "volumes" in spec else spec | constraints[index]()
        kind = random.choice([DEPLOYMENT] * 3 + [STATEFUL_SET])
        more = {"podManagementPolicy": random.choice(["Parallel", "OrderedReady"])} if kind is STATEFUL_SET else {}
        delays = {PREFIX + each: "500ms" for each in ("start-delay", "stop-delay") if random.random() < 0.25}
        self._wanted[name] = replicas = 1 if "volumes" in spec else random.randint(1, 4)
        self._fleet.workload(name, replicas, kind, delays, spec, needs, wait=False, **more)
        if random.random() < 0.3:
            self._fleet.pdb(name, maxUnavailable=1)

        def is_judged():
            pods = self._fleet.pods(name)
            return sum(map(_is_judged, pods)) == replicas or any(refusal_of(pod) for pod in pods)

        eventually(is_judged)

    def _trim(self):
        """Makes every workload one whose pods all run."""
        fleet = self._fleet

        def all_run():
            pods = self._pods()
            running = Counter(labels_of(pod)["app"] for pod in pods if is_true(pod, "Ready"))
            present = Counter(labels_of(pod)["app"] for pod in pods)
            for name in {labels_of(pod)["app"] for pod in pods if refusal_of(pod)}:
                if present[name] <= self._wanted[name]:
                    kind = DEPLOYMENT if fleet.api.get(DEPLOYMENT, name, "default") else STATEFUL_SET
                    self._wanted[name] = present[name] - 1
                    fleet.patch(kind, name, {"spec": {"replicas": self._wanted[name]}}, "default")
            return running == present == +self._wanted and not any(map(is_deleting, fleet.api.items(POD)))

        eventually(all_run)

    def _pods(self):
        found = self._fleet.api.items(POD, "default", labelSelector="app!=agent")
        return list(filter(is_active, found))

    def _run(self, prefix, groups, placement):
        """All at once. A command that has said the same for a while is made to run out of patience."""
        stepper, since = self._stepper, {}

        def advance(command_id):
            status = stepper.settle(command_id)
            is_stuck = "has no place" in status.message or (not placement and "cannot evict" in status.message)
            began = since.setdefault((command_id, status.message), time.monotonic())
            if is_stuck and not status.phase.is_final and time.monotonic() > began + QUIET_SECONDS:
                self._fleet.age(command_id, **{"minutes": 11} if placement else {"hours": 2})
            return status.phase.is_final and status

        ids = [f"{prefix}-{number}" for number in range(len(groups))]
        for command_id, names in zip(ids, groups, strict=True):
            awaited = [f"new-{name}" for name in names]
            stepper.client.submit(
                id=command_id, candidates=names, provider="none", wait_for_nodes=awaited, placement=placement
            )
        return eventually(lambda: all(ended := list(map(advance, ids))) and ended, 180)

    def _stranded(self):
        last = [None, 0]

        def verdict():
            pods = self._pods()
            short = self._wanted - Counter(labels_of(pod)["app"] for pod in pods if "nodeName" in pod["spec"])
            state = sorted(pod["metadata"]["resourceVersion"] for pod in pods)
            is_complete = len(pods) >= self._wanted.total() or any(map(refusal_of, pods))
            if state != last[0] or not is_complete or not all(map(_is_judged, pods)):
                last[:] = state, time.monotonic()
            return [sorted(short)] if not short or time.monotonic() > last[1] + QUIET_SECONDS else None

        return eventually(verdict)[0]


def _is_judged(pod):
    return "nodeName" in pod["spec"] or refusal_of(pod) is not None
