"""A test that takes `machines` runs on Karpenter and on the webhook provider, unless `providers` names others.

One loop moves pods on all of them, so only the first is quick, unless `quick_on` says otherwise.
"""

import itertools
from contextlib import suppress

import pytest

from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.kinds import DAEMON_SET, DEPLOYMENT, JOB, NODE, POD, VOLUME, VOLUME_CLAIM
from orchestrator.kube.objects.meta import (
    annotations_of,
    controller_of,
    is_deleting,
    is_true,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    version_of,
)
from orchestrator.kube.objects.nodes import HOSTNAME
from orchestrator.kube.objects.pods import refusal_of
from orchestrator.sandbox import manifests
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.conftest import site, source  # noqa: F401
from tests.controllers.disruption.providers.groups import NAME
from tests.support.history import History
from tests.support.operators import Operators, is_serving, node_of

RELEASED = "orchestrator.dev/released"
HASH = "pod-template-hash"
START_DELAY = PREFIX + "start-delay"
# Long enough for a move that does not wait for a successor to be caught.
SLOW = {START_DELAY: "400ms"}
SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
VERBS = {"replace": {"launch": True}, "delete": {}, "drain": {"action": "drain"}, "reboot": {"action": "reboot"}}


def pytest_generate_tests(metafunc):
    if "machines" in metafunc.fixturenames:
        names = getattr(metafunc.definition.get_closest_marker("providers"), "args", ("karpenter", "webhook"))
        quick = getattr(metafunc.definition.get_closest_marker("quick_on"), "args", names[:1])
        cases = [
            pytest.param((name, False), id=name, marks=() if name in quick else pytest.mark.thorough) for name in names
        ]
        metafunc.parametrize("source", cases, indirect=True)


@pytest.fixture
def machines(source, site, fleet, stepper):  # noqa: F811
    return Machines(source[0], site, fleet, stepper)


@pytest.fixture
def apps(fleet):
    apps = Apps(fleet)
    yield apps
    apps.close()


@pytest.fixture
def operators(fleet, tmp_path):
    operators = Operators(fleet, tmp_path)
    yield operators
    operators.close()


class Machines:
    """One group of machines at any provider, and the commands that retire them."""

    def __init__(self, provider, source_of_machines, fleet, stepper):
        self.site, self._fleet, self._stepper = source_of_machines, fleet, stepper
        # The other providers are found from the node.
        self.naming = {"provider": provider} if provider == "webhook" else {}

    def start(self, size=1):
        self.site.add_group(NAME, size)
        names = self._await_nodes(size)
        # Karpenter's machines are counted as they are seen.
        assert self.launched() == size
        return names

    def add(self):
        """Pods that were made before this stay on the earlier nodes."""
        before = self.names()
        self.site.scale(NAME, len(before) + 1)
        (new,) = set(self._await_nodes(len(before) + 1)) - set(before)
        return new

    def names(self):
        return sorted(map(name_of, self._fleet.api.items(NODE)))

    def launched(self):
        return self.site.launched(NAME)

    def command(self, verb, *nodes, **fields):
        return {"candidates": list(nodes), **VERBS[verb], **self.naming, **fields}

    def begin(self, verb, *nodes, command_id="c", **fields):
        return self._stepper.start(command_id, **self.command(verb, *nodes, **fields))

    def run(self, verb, *nodes, command_id="c", **fields):
        self.begin(verb, *nodes, command_id=command_id, **fields)
        return self._stepper.finish(command_id)

    def refusal(self, verb, *nodes, command_id="refused", **fields):
        return self._stepper.refusal(command_id, **self.command(verb, *nodes, **fields))

    def plan(self, verb, *nodes, **fields):
        return self._stepper.plan(**self.command(verb, *nodes, **fields)).plan

    def rollout(self, action="replace", max_parallel=1, **command):
        """The spec of one over the whole group."""
        spec = {"selector": GROUP_LABEL, "action": action, "maxParallel": max_parallel}
        return spec | {"command": self.naming | command}

    def until(self, reached, command_id="c"):
        """Fails at once if the command ends instead."""

        def check(status):
            found = reached(status)
            assert found or not status.phase.is_final, f"{status.phase}: {status.message}"
            return found

        return self._stepper.until(check, command_id)

    def outwait(self, command_id="c", **by):
        """Lets that much time pass for a command that is stuck, and returns how it ends."""
        self._stepper.settle(command_id)
        self._stepper.advance(**by)
        return self._stepper.finish(command_id)

    def finish_without_room(self):
        """Skips each wait for room, once the scheduler has said that there is none."""

        def has_ended(status):
            if not status.phase.is_final and any(map(refusal_of, self._fleet.placeholders())):
                self._stepper.advance(seconds=31)
            return status.phase.is_final

        return self._stepper.until(has_ended)

    def assert_in_service(self, *nodes):
        """The group has just these machines, and nothing of a command is left on them or on any pod."""
        fleet = self._fleet
        eventually(lambda: self.names() == sorted(nodes))
        eventually(lambda: len(self.site.machines(NAME)) == self.site.size(NAME) == len(nodes))
        eventually(lambda: (fleet.marked(), fleet.cordoned(), fleet.placeholders()) == ([], [], []))
        assert [pod for pod in fleet.api.items(POD) if RELEASED in annotations_of(pod) and not is_deleting(pod)] == []
        assert self._stepper.claims() == {}

    def _await_nodes(self, count):
        def are_usable():
            nodes = self._fleet.api.items(NODE)
            return len(nodes) == count and all(
                is_true(node, "Ready") and not node["spec"].get("taints") for node in nodes
            )

        eventually(are_usable)
        return self.names()


class Apps:
    """Makes workloads, each with its name as the `app` label, and records every change of every pod."""

    def __init__(self, fleet):
        self._fleet, self._api = fleet, fleet.api
        self._history = History(self._api, POD)
        self._made = []

    def create(self, kind, name, namespace="default", **fields):
        """For the kinds that the fleet does not wipe."""
        self._made.append(
            (kind, made := self._api.create(kind, kind.new({"name": name, "namespace": namespace}, **fields)))
        )
        return made

    def run(
        self,
        name,
        replicas=1,
        kind=DEPLOYMENT,
        annotations=None,
        labels=None,
        pod=None,
        cpu="100m",
        namespace="default",
        wait=True,
        **spec,
    ):
        """Returns its pods, once they are Ready."""
        obj = manifests.deployment(name, replicas, annotations) | {"kind": kind.name}
        obj["metadata"]["namespace"] = namespace
        obj["spec"] |= spec
        if kind is DAEMON_SET:
            del obj["spec"]["replicas"]
        template = obj["spec"]["template"]
        template["metadata"]["labels"] = {"app": name, **(labels or {})}
        template["spec"] |= pod or {}
        # Without a probe, a successor has to stay Ready for some seconds before it counts.
        probe = {"exec": {"command": ["true"]}}
        template["spec"]["containers"][0] |= {"readinessProbe": probe, "resources": {"requests": {"cpu": cpu}}}
        self._api.create(kind, obj)
        return self.await_ready(name, replicas) if wait else None

    def run_held(self, name, replicas=1, **more):
        """Like `run`, but any later pod starts only after `let_start`."""
        self.run(name, replicas, annotations={START_DELAY: "1h"}, wait=False, **more)
        eventually(lambda: len(self._fleet.pods(name)) == replicas)
        self.let_start(name)
        return self.await_ready(name, replicas)

    def let_start(self, app):
        for pod in self._fleet.pods(app):
            with suppress(NotFound):
                self._fleet.annotate(POD, name_of(pod), {START_DELAY: None}, namespace_of(pod))

    def job(self, name, annotations=None, labels=None, pod=None, **spec):
        """Returns its pod, which runs until `complete`."""
        container = {"name": "main", "image": "simulated"}
        template = {
            "metadata": {"labels": {"app": name, **(labels or {})}, "annotations": annotations},
            "spec": {"restartPolicy": "Never", "containers": [container], **(pod or {})},
        }
        self._api.create(JOB, JOB.new({"name": name, "namespace": "default"}, spec={"template": template, **spec}))
        return self.await_ready(name, 1)[0]

    def complete(self, pod):
        self._fleet.annotate(POD, name_of(pod), {PREFIX + "exit-code": "0"}, namespace_of(pod))
        eventually(lambda: self._api.get(POD, name_of(pod), namespace_of(pod))["status"]["phase"] == "Succeeded")

    def local_disk(self, name, node, namespace="default"):
        """Returns the part of a pod's spec that mounts it."""
        host = labels_of(self._fleet.node(node))[HOSTNAME]
        return self._disk(name, namespace, {"local": {"path": "/simulated"}}, {HOSTNAME: host})

    def network_disk(self, name, within=None, namespace="default"):
        """One that outlives any machine, and can be attached to those with the labels `within`."""
        return self._disk(name, namespace, {"csi": {"driver": "disks.example.com", "volumeHandle": name}}, within)

    def await_ready(self, app, count):
        """Until it has just that many pods, all Ready. Returns them."""

        def ready():
            pods = self._fleet.pods(app)
            return len(pods) == count and all(map(is_serving, pods)) and [pods]

        return eventually(ready)[0]

    def changes(self, *names):
        """Each state of these apps' pods up to now, and whether it was the pod's removal."""

        def caught_up():
            present = self._api.items(POD, labelSelector=f"app in ({','.join(names)})")
            seen = [(pod, gone) for pod, gone in list(self._history.changes) if labels_of(pod).get("app") in names]
            last = {uid_of(pod): None if gone else version_of(pod) for pod, gone in seen}
            return set(filter(None, last.values())) == set(map(version_of, present)) and [seen]

        return eventually(caught_up)[0]

    def least_ready(self, app, of):
        """The fewest of its pods that were Ready at any instant, once there had been that many."""
        ready, counts = set(), []
        for pod, gone in self.changes(app):
            if is_serving(pod) and not gone:
                ready.add(uid_of(pod))
            else:
                ready.discard(uid_of(pod))
            if counts or len(ready) >= of:
                counts.append(len(ready))
        return min(counts)

    def homes_ever(self, app):
        """The node of each pod that it has had, oldest first."""
        return list({uid_of(pod): node_of(pod) for pod, _ in self.changes(app)}.values())

    def assert_untouched(self, *pods):
        """They have served all along, and have the controllers and labels that they had."""
        for pod in pods:
            app = labels_of(pod)["app"]
            states = [(each, gone) for each, gone in self.changes(app) if uid_of(each) == uid_of(pod)]
            assert not any(gone or is_deleting(each) for each, gone in states), f"{name_of(pod)} was evicted"
            eventually(lambda pod=pod: controller_of(self._read(pod)) == controller_of(pod))
            assert is_serving(self._read(pod)) and labels_of(self._read(pod)) == labels_of(pod)

    def close(self):
        self._history.watch.stop()
        for kind, obj in self._made:
            with suppress(NotFound):
                self._api.request("DELETE", kind.path_of(obj))

    def _read(self, pod):
        return self._api.get(POD, name_of(pod), namespace_of(pod))

    def _disk(self, name, namespace, origin, within):
        shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        spec = shared | origin | {"capacity": {"storage": "1Gi"}}
        if within:
            term = {"matchExpressions": [manifests.one_of(key, value) for key, value in within.items()]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        self._api.create(VOLUME, VOLUME.new({"name": name}, spec=spec))
        claim = shared | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
        self._api.create(VOLUME_CLAIM, VOLUME_CLAIM.new({"name": name, "namespace": namespace}, spec=claim))
        nudges = itertools.count()

        def is_bound():
            if self._api.get(VOLUME_CLAIM, name, namespace)["status"]["phase"] == "Bound":
                return True
            # After a conflict, the controller tries again only when the claim changes, or at its next round in 15 s.
            self._fleet.annotate(VOLUME_CLAIM, name, {"example.com/nudge": str(next(nudges))}, namespace)
            return False

        eventually(is_bound, interval=0.2)
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


def assert_succeeded(status):
    assert status.phase == "Succeeded", f"{status.reason}: {status.message}"


def names_in(texts, name):
    return any(name in each for each in texts or [])
