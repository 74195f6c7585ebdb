"""Random clusters with slow and failing pods, made from a seed, and what a few commands at once do to them."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from random import Random
from typing import NamedTuple

from orchestrator.kube.objects.kinds import DAEMON_SET, DEPLOYMENT, JOB, NODE, POD, STATEFUL_SET, Kind
from orchestrator.sandbox.karpenter.api import NODE_POOL
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.faults import checker, workloads
from tests.faults.crashes import settled
from tests.faults.reading import HOSTNAME, holds, home, is_going, label
from tests.faults.witness import Witness

VERBS = {
    "replace": {"launch": True},
    "drain": {"action": "drain"},
    "drain --delete": {},
    "reboot": {"action": "reboot"},
}
# A command that may have to give up does so soon. The others keep the defaults.
_SHORT = {"timeout": "5s", "drainTimeout": "10s"}
_RECOVERY_SECONDS = 30
# CPUs are counted in thousandths.
_NODE_CPU, _SMALL, _LARGE = 4000, 100, 2100
_STRATEGIES = [
    {},
    {},
    {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
    {"rollingUpdate": {"maxSurge": "100%"}},
    {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
    {"type": "Recreate"},
]


@dataclass
class Workload:
    name: str
    kind: Kind
    replicas: int = 1
    cpu: int = _SMALL
    # Why a command on a node with one of its pods need not succeed.
    obstacle: str = ""
    # Its pods crash everywhere, from the start.
    is_broken: bool = False


class Outcome(NamedTuple):
    verb: str
    node: str
    # What stands in its way, as this model sees it. With nothing, it should succeed.
    obstacles: list
    phase: str
    reason: str
    message: str


class Result(NamedTuple):
    seed: int
    outcomes: list
    violations: list


def play(fleet, stepper, seed):
    try:
        with closing(Witness(fleet.api)) as witness:
            return _RandomFleet(fleet, stepper, witness, seed).play()
    finally:
        fleet.wipe()
        fleet.lift_default_budgets()


class _RandomFleet:
    def __init__(self, fleet, stepper, witness, seed):
        self._fleet, self._stepper, self._witness = fleet, stepper, witness
        self._seed, self._random = seed, Random(seed)
        self._nodes = [f"n{number}" for number in range(self._random.randint(3, 4))]
        self._workloads = []

    def play(self):
        random = self._random
        self._build()
        count = random.randint(1, len(self._nodes) - 1)
        # The busiest nodes, since an empty one would succeed and prove nothing.
        busy = Counter(home(pod) for each in self._workloads for pod in self._pods(each))
        candidates = sorted(self._nodes, key=lambda node: -busy[node])[:count]
        outcomes = self._run({node: random.choice(["replace", *VERBS]) for node in candidates})
        return Result(self._seed, outcomes, settled(self._violations, _RECOVERY_SECONDS))

    def _build(self):
        random = self._random
        self._fleet.nodes(*self._nodes)
        if random.random() < 0.5:
            self._add(Workload("agent", DAEMON_SET, len(self._nodes)))
        # Few Jobs, since their controller waits ten seconds before it makes a successor.
        ordinary = [self._add_deployment] * 10 + [self._add_stateful_set] * 5 + [self._add_job]
        for number in range(random.randint(2, 4)):
            random.choice(ordinary)(f"w{number}")
        odd = [self._add_fragile] * 4 + [self._add_broken, self._add_large, self._add_unyielding]
        odd += [self._add_bare, self._add_scratch, self._add_local, self._add_last_try]
        for number in range(random.choice([0, 1, 1, 1, 2])):
            random.choice(odd)(f"odd{number}")
        eventually(lambda: not self._short() and self._budgets_are_current())
        self._spoil_other_nodes()

    def _add_deployment(self, name, obstacle="", annotations=None):
        random = self._random
        workload, strategy = (
            Workload(name, DEPLOYMENT, random.randint(1, 3), obstacle=obstacle),
            random.choice(_STRATEGIES),
        )
        self._add(workload, annotations, strategy=strategy)
        budgets = [None, None, None, {"maxUnavailable": 1}]
        if strategy.get("type") != "Recreate" and strategy.get("rollingUpdate", {}).get("maxSurge") != 0:
            # A surge gets past these.
            budgets += [{"maxUnavailable": 0}, {"minAvailable": workload.replicas}]
        if budget := random.choice(budgets):
            self._fleet.pdb(name, **budget)

    def _add_stateful_set(self, name, obstacle="", annotations=None):
        random = self._random
        workload = Workload(name, STATEFUL_SET, random.randint(1, 3), obstacle=obstacle)
        self._add(workload, annotations, podManagementPolicy=random.choice(["Parallel", "Parallel", "OrderedReady"]))
        if random.random() < 0.3:
            self._fleet.pdb(name, maxUnavailable=1)

    def _add_job(self, name):
        self._add(Workload(name, JOB), pod={"restartPolicy": "Never"})

    def _add_fragile(self, name):
        """Its pods will run only on the nodes that they have at first."""
        add = self._random.choice([self._add_deployment, self._add_deployment, self._add_stateful_set])
        add(name, "crashes elsewhere", self._random.choice([{}, {}, {PREFIX + "crash-after": "1s"}]))

    def _add_broken(self, name):
        self._add(Workload(name, DEPLOYMENT, 2, is_broken=True), {PREFIX + "runs-only-on": ""})

    def _add_large(self, name):
        """No two of its pods fit on one node."""
        if all(each.cpu != _LARGE for each in self._workloads):
            self._add(Workload(name, DEPLOYMENT, len(self._nodes) - self._random.randint(0, 1), _LARGE))

    def _add_unyielding(self, name):
        self._add(Workload(name, STATEFUL_SET, obstacle="PDB at 0"))
        self._fleet.pdb(name, maxUnavailable=0)

    def _add_bare(self, name):
        self._add(Workload(name, POD, obstacle="bare pod"))

    def _add_scratch(self, name):
        self._add(Workload(name, DEPLOYMENT, obstacle="emptyDir"), pod={"volumes": [{"name": "data", "emptyDir": {}}]})

    def _add_local(self, name):
        volumes = self._fleet.volume(name, HOSTNAME, self._random.choice(self._nodes))
        self._add(Workload(name, STATEFUL_SET, obstacle="local volume"), pod={"volumes": volumes})

    def _add_last_try(self, name):
        self._add(Workload(name, JOB, obstacle="Job's last try"), pod={"restartPolicy": "Never"}, backoffLimit=0)

    def _add(self, workload, annotations=None, pod=None, **spec):
        random, labels = self._random, {"app": workload.name}
        annotations = dict(annotations or {})
        if random.random() < 0.4:
            annotations[PREFIX + "start-delay"] = random.choice(["1s", "1s", "2s"])
        if random.random() < 0.2:
            annotations[PREFIX + "stop-delay"] = "500ms"
        container = {"name": "main", "image": "simulated", "resources": {"requests": {"cpu": f"{workload.cpu}m"}}}
        # Only a pod without a probe is Ready before it crashes.
        if PREFIX + "crash-after" not in annotations:
            container["readinessProbe"] = {"exec": {"command": ["true"]}}
        pod = {"containers": [container], **(pod or {})}
        if random.random() < 0.5:
            # The scheduler spreads replicas, and would seldom put two on one node.
            term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [self._nodes[0]]}]}
            preferred = [{"weight": 100, "preference": term}]
            pod["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
        template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}
        metadata = {"name": workload.name, "namespace": "default"}
        if workload.kind is POD:
            metadata, spec = metadata | template["metadata"], pod
        else:
            spec["template"] = template
        if workload.kind in (DEPLOYMENT, STATEFUL_SET, DAEMON_SET):
            spec["selector"] = {"matchLabels": labels}
        if workload.kind in (DEPLOYMENT, STATEFUL_SET):
            spec["replicas"] = workload.replicas
        self._fleet.api.create(workload.kind, workload.kind.new(metadata, spec=spec))
        self._workloads.append(workload)

    def _spoil_other_nodes(self):
        """Those that are yet to be launched too."""
        fragile = [each for each in self._workloads if each.obstacle == "crashes elsewhere"]
        if not fragile:
            return
        for node in self._nodes:
            strangers = [each.name for each in fragile if node not in map(home, self._pods(each))]
            self._fleet.annotate(NODE, node, {PREFIX + "crashes": ",".join(strangers)})
        metadata = {"annotations": {PREFIX + "crashes": ",".join(each.name for each in fragile)}}
        self._fleet.patch(NODE_POOL, "default", {"spec": {"template": {"metadata": metadata}}})

    def _pods(self, workload):
        return [each for each in self._witness.all("Pod") if label(each, "app") == workload.name and not is_going(each)]

    def _short(self):
        """The workloads that lack a pod."""

        def is_whole(workload):
            pods = self._pods(workload)
            if workload.is_broken:
                return sum("containerStatuses" in each["status"] for each in pods) >= workload.replicas
            wanted = len(self._witness.all("Node")) if workload.kind is DAEMON_SET else workload.replicas
            return sum(holds(each, "Ready") for each in pods) >= wanted

        return [each for each in self._workloads if not is_whole(each)]

    def _budgets_are_current(self):
        replicas = {each.name: each.replicas for each in self._workloads}
        budgets = self._witness.all("PodDisruptionBudget")
        return all(each["status"]["currentHealthy"] == replicas[each["metadata"]["name"]] for each in budgets)

    def _obstacles(self, node, verbs):
        found = {each.obstacle for each in self._workloads if node in map(home, self._pods(each))} - {""}
        if verbs[node] == "reboot":
            # Its pod waits for the node.
            found.discard("local volume")
        if not self._has_room(verbs):
            found.add("room")
        return sorted(found)

    def _has_room(self, verbs):
        """Whether the pods of all commands fit, in whatever order the scheduler takes them."""
        free, displaced, daemons = dict.fromkeys(self._nodes, _NODE_CPU), [], 0
        for workload in self._workloads:
            daemons += workload.cpu if workload.kind is DAEMON_SET else 0
            for pod in self._pods(workload):
                free[home(pod)] -= workload.cpu
                if home(pod) in verbs and workload.kind is not DAEMON_SET:
                    displaced.append(workload.cpu)
        rooms = [cpu for node, cpu in free.items() if node not in verbs]
        # A command that launches nothing cannot count on another's replacement, and may take room on it.
        if set(verbs.values()) == {"replace"}:
            rooms += [_NODE_CPU - daemons] * len(verbs)
        small = sum(each for each in displaced if each == _SMALL)
        # At worst, the small pods all go where a large one would have fitted.
        roomy = sorted(each for each in rooms if each >= _LARGE)
        unspoilt = sum(needed > small for needed in accumulate(each - _LARGE + _SMALL for each in roomy))
        return unspoilt >= displaced.count(_LARGE) and sum(rooms) >= sum(displaced)

    def _run(self, verbs):
        stepper = self._stepper
        obstacles = {node: self._obstacles(node, verbs) for node in verbs}
        ids = {node: f"s{self._seed}-{node}" for node in verbs}
        for node, verb in verbs.items():
            stepper.client.submit(
                {"id": ids[node], "candidates": [node], **VERBS[verb], **(_SHORT if obstacles[node] else {})}
            )

        def have_ended():
            statuses = {node: stepper.settle(command_id) for node, command_id in ids.items()}
            return all(each.phase.is_final for each in statuses.values()) and statuses

        return [
            Outcome(verbs[node], node, obstacles[node], str(status.phase), status.reason, status.message)
            for node, status in eventually(have_ended, 180).items()
        ]

    def _violations(self):
        history = self._witness.history()
        short = [f"unfinished: {each.kind.name} {each.name} did not recover" for each in self._short()]
        return [*checker.violations(history), *workloads.violations(history), *short]
