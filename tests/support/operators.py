"""Plays the operators that run databases, storage, brokers and virtual machines, as far as a drain can tell."""

import itertools
import threading
import time
from contextlib import suppress

from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import NODE, PDB, POD, Kind
from orchestrator.kube.objects.meta import is_deleting, is_true, labels_of, name_of, uid_of
from orchestrator.kube.objects.nodes import is_cordoned
from orchestrator.kube.objects.pods import is_finished
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests import rules
from tests.support.operators_webhook import Denial, EvictionWebhook

APPLICATION = Kind("operators.example.com/v1", "Application", "applications")
_NAMESPACE = "default"
_TICK_SECONDS = 0.2
# Long enough for a drain that does not wait to be caught with two pods down.
_START_DELAY = "400ms"
_HANDOVER_SECONDS = 0.3


def is_serving(pod):
    return is_true(pod, "Ready") and not is_deleting(pod)


def node_of(pod):
    return pod["spec"].get("nodeName")


class Operator:
    """Owns one Application, whose pods have its name as their `app` label. `pod` adds to their spec."""

    # Whether the API server asks it before it evicts one of them.
    reviews_evictions = False

    def __init__(self, fleet, name, pod=None):
        self.name = name
        self._fleet, self._api, self._pod = fleet, fleet.api, pod or {}
        self._resource = self._api.create(APPLICATION, APPLICATION.new({"name": name, "namespace": _NAMESPACE}))

    def reconcile(self, own, nodes, others):
        """`own` pods and `nodes` are by name. `others` are the rest of the namespace's pods."""
        raise NotImplementedError

    def is_up(self):
        raise NotImplementedError

    def _make_pod(self, name, labels=None, **spec):
        metadata = APPLICATION.child_metadata(self._resource, name)
        metadata["labels"] = {"app": self.name, **(labels or {})}
        metadata["annotations"] = {PREFIX + "start-delay": _START_DELAY}
        container = {
            "name": "main",
            "image": "simulated",
            "resources": {"requests": {"cpu": "100m"}},
            "readinessProbe": {"exec": {"command": ["true"]}},
        }
        self._api.create(POD, POD.new(metadata, spec={"containers": [container], **self._pod, **spec}))

    def _make_budget(self, name, least, **labels):
        spec = {"minAvailable": least, "selector": {"matchLabels": {"app": self.name, **labels}}}
        self._api.create(PDB, PDB.new({"name": name, "namespace": _NAMESPACE}, spec=spec))

    def _has_healthy(self, budget, count):
        found = self._api.get(PDB, budget, _NAMESPACE)
        return found is not None and found["status"].get("currentHealthy") == count


class Members(Operator):
    """Keeps numbered pods on separate nodes, and has no budget, like etcd's first operator."""

    def __init__(self, fleet, name, size=3, pod=None):
        super().__init__(fleet, name, rules.apart_from(name) | (pod or {}))
        self._size = size

    def reconcile(self, own, nodes, others):
        for name in (f"{self.name}-{number}" for number in range(self._size)):
            if name not in own:
                self._make_pod(name, {"role": "replica"})
        if sum(map(is_serving, own.values())) == self._size:
            self._while_healthy(list(own.values()), nodes)

    def is_up(self):
        return sum(map(is_serving, self._fleet.pods(self.name))) == self._size

    def _while_healthy(self, pods, nodes):
        pass


class Postgres(Members):
    """The primary's budget allows nothing. It switches over once its node is cordoned, like CloudNativePG."""

    def __init__(self, fleet, name, size=3, switches_over=True):
        super().__init__(fleet, name, size, {"volumes": [{"name": "scratch", "emptyDir": {}}]})
        self._switches_over = switches_over
        self._make_budget(f"{name}-primary", 1, role="primary")
        self._make_budget(f"{name}-replicas", size - 2, role="replica")

    def primary(self):
        return next(filter(is_primary, self._fleet.pods(self.name)), None)

    def is_up(self):
        return self._has_healthy(f"{self.name}-primary", 1) and self._has_healthy(
            f"{self.name}-replicas", self._size - 1
        )

    def _while_healthy(self, pods, nodes):
        staying = [pod for pod in pods if node_of(pod) in nodes and not is_cordoned(nodes[node_of(pod)])]
        primary = next(filter(is_primary, pods), None)
        if not staying or primary in staying or (primary and not self._switches_over):
            return
        if primary:
            self._give_role(primary, "replica")
        self._give_role(staying[0], "primary")

    def _give_role(self, pod, role):
        self._fleet.patch(POD, name_of(pod), {"metadata": {"labels": {"role": role}}}, _NAMESPACE)
        # The controller manager recounts only the budget that a pod has joined, and not the one that it has left.
        for budget in (f"{self.name}-primary", f"{self.name}-replicas"):
            self._fleet.annotate(PDB, budget, {"operators.example.com/changed": f"{uid_of(pod)}-{role}"}, _NAMESPACE)


def is_primary(pod):
    return labels_of(pod).get("role") == "primary"


class Kafka(Members):
    """Its budget allows nothing. It restarts a broker itself once asked to evict it, like Strimzi's drain cleaner."""

    reviews_evictions = True

    def __init__(self, fleet, name, size=2, denies=False):
        super().__init__(fleet, name, size)
        self._denies = denies
        self._asked_at = {}
        self.restarted = []
        self._make_budget(name, size)

    def review_eviction(self, pod, is_dry_run):
        if not is_dry_run:
            self._asked_at.setdefault(uid_of(pod), time.monotonic())
        return Denial(500, "the operator will restart this broker") if self._denies else None

    def is_up(self):
        return self._has_healthy(self.name, self._size)

    def _while_healthy(self, pods, nodes):
        now = time.monotonic()
        if due := [pod for pod in pods if now - self._asked_at.get(uid_of(pod), now) > _HANDOVER_SECONDS]:
            self._api.delete(POD, due[0])
            self.restarted.append(name_of(due[0]))


class Storage(Operator):
    """An engine on each node, whose budget goes once the node is cordoned and otherwise empty, like Longhorn."""

    def reconcile(self, own, nodes, others):
        budgets = {name_of(each): each for each in self._api.items(PDB, _NAMESPACE)}
        in_use = {node_of(pod) for pod in others if not is_finished(pod)}
        for pod in own.values():
            if is_finished(pod) or node_of(pod) not in nodes:
                self._api.delete(POD, pod, gracePeriodSeconds=0)
        for node_name, node in nodes.items():
            name = f"{self.name}-{node_name}"
            if not is_cordoned(node):
                if name not in own:
                    self._make_pod(name, {"node": node_name}, nodeName=node_name, restartPolicy="Never")
                if name not in budgets:
                    self._make_budget(name, 1, node=node_name)
            elif name in budgets and node_name not in in_use:
                self._api.delete(PDB, budgets[name])

    def is_up(self):
        return all(self._has_healthy(f"{self.name}-{name_of(node)}", 1) for node in self._api.items(NODE))


class VirtualMachine(Operator):
    """Migrates its guest to a second pod when asked to evict the first, which then completes, like KubeVirt."""

    reviews_evictions = True

    def __init__(self, fleet, name):
        super().__init__(fleet, name, {"restartPolicy": "Never"})
        self._numbers = itertools.count()
        self._asked = set()
        self._least = 1
        self.boots = 0
        self._make_budget(name, self._least)

    def review_eviction(self, pod, is_dry_run):
        if uid_of(pod) in self._asked or is_finished(pod):
            return None
        if not is_dry_run:
            self._asked.add(uid_of(pod))
        return Denial(429, "the guest will be migrated")

    def reconcile(self, own, nodes, others):
        running = [pod for pod in own.values() if not is_finished(pod) and not is_deleting(pod)]
        source = next((pod for pod in running if uid_of(pod) in self._asked), None)
        self._protect(2 if source else 1)
        if not running:
            self._make_pod(f"{self.name}-{next(self._numbers)}")
            self.boots += 1
        elif source and len(running) == 1:
            elsewhere = rules.node_affinity(rules.HOST, "NotIn", labels_of(nodes[node_of(source)])[rules.HOST])
            self._make_pod(f"{self.name}-{next(self._numbers)}", **elsewhere)
        elif source and all(map(is_serving, running)):
            self._fleet.annotate(POD, name_of(source), {PREFIX + "exit-code": "0"}, _NAMESPACE)

    def is_up(self):
        return self._has_healthy(self.name, 1)

    def _protect(self, count):
        if count != self._least:
            self._fleet.patch(PDB, self.name, {"spec": {"minAvailable": count}}, _NAMESPACE)
            self._least = count


class Operators:
    """Runs any number of them in one thread."""

    def __init__(self, fleet, folder):
        self._fleet, self._api, self._folder = fleet, fleet.api, folder
        self._running, self._webhooks, self._errors = [], [], []
        crds.install(self._api, [crds.definition(APPLICATION, crds.ANYTHING, crds.ANYTHING, {})])
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def start(self, kind, name, **options):
        """Returns the operator once its pods are Ready and its budgets have counted them."""
        operator = kind(self._fleet, name, **options)
        self._running.append(operator)
        eventually(lambda: self._errors or operator.is_up())
        assert not self._errors
        if operator.reviews_evictions:
            self._webhooks.append(webhook := EvictionWebhook(self._api, operator, self._folder))
            webhook.register(self._fleet.pods(name)[0])
        return operator

    def close(self):
        self._stopping.set()
        self._thread.join()
        for webhook in self._webhooks:
            webhook.close()
        for application in self._api.items(APPLICATION):
            self._api.delete(APPLICATION, application)
        assert not self._errors

    def _run(self):
        try:
            while not self._stopping.wait(_TICK_SECONDS):
                for operator in list(self._running):
                    # The next round sees what had changed.
                    with suppress(Conflict, NotFound):
                        self._reconcile(operator)
        except Exception as error:
            self._errors.append(error)

    def _reconcile(self, operator):
        nodes = {name_of(node): node for node in self._api.items(NODE)}
        pods = self._api.items(POD, _NAMESPACE)
        own = {name_of(pod): pod for pod in pods if labels_of(pod).get("app") == operator.name}
        operator.reconcile(own, nodes, [pod for pod in pods if name_of(pod) not in own])
