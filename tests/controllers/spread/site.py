"""One namespace with a spread and its workload, as a user sees them."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from orchestrator.controllers.spread.pods import COST, is_unschedulable
from orchestrator.kube.objects.kinds import DEPLOYMENT, JOB, POD, Kind
from orchestrator.kube.objects.meta import annotations_of, timestamp
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.spreads import SPREAD, mark_of
from orchestrator.sandbox import manifests
from orchestrator.sdk.testing import waiting
from tests.support.manifests.spreads import spread

TRAINING = Kind("example.com/v1", "Training", "trainings")
CONTAINERS = [{"name": "main", "image": "simulated"}]
OF_JOB = {"kind": "Job", "api_version": "batch/v1"}
RELABEL = {"metadata": {"labels": {"app": "else"}}}


def eventually(check):
    """Many of these poll at once."""
    return waiting.eventually(check, timeout=150, interval=0.3)


class Site:
    def __init__(self, space):
        self.space, self.api = space, space.api

    def spread(self, *subsets, **spec):
        self.made = self.space.create(SPREAD, spread(*subsets, **spec))

    def deploy(self, replicas, kind=DEPLOYMENT, pod=None, **spec):
        workload = manifests.deployment("web", replicas) | {"apiVersion": kind.api_version, "kind": kind.name}
        workload["spec"]["template"]["spec"] = {"containers": CONTAINERS, **(pod or {})}
        workload["spec"] |= spec
        return self.space.create(kind, workload)

    def scale(self, replicas, kind=DEPLOYMENT):
        self.space.patch(kind, "web", {"spec": {"replicas": replicas}})

    def job(self):
        """A target that makes no pods itself, so that the scenario can."""
        template = {"spec": {"restartPolicy": "Never", "containers": CONTAINERS}}
        self.owner = (
            JOB,
            self.space.create(
                JOB, JOB.new({"name": "web"}, spec={"managedBy": "example.com/nobody", "template": template})
            ),
        )

    def pod(self, name="", labels=None, query=None, **spec):
        metadata = self.owner[0].child_metadata(self.owner[1], name) | {"generateName": "p-", "labels": labels}
        return self.api.request(
            "POST",
            POD.path(namespace=self.space.name),
            POD.new(metadata, spec={"containers": CONTAINERS, **spec}),
            query,
        )

    def pods(self):
        return [pod for pod in self.space.items(POD) if is_active(pod)]

    def tally(self, fact=lambda _: None):
        """Pods by their subset, and by some other fact if one is asked for."""
        pairs = (((mark := mark_of(pod)) and mark.subset, fact(pod)) for pod in self.pods())
        return dict(Counter(name if other is None else (name, other) for name, other in pairs))

    def holds(self, expected, fact=lambda _: None):
        with suppress(AssertionError):
            eventually(lambda: self.tally(fact) == expected)
        assert self.tally(fact) == expected

    def status(self):
        return self.space.get(SPREAD, "ws").get("status", {})

    def counted(self, name):
        return next((each for each in self.status().get("subsetStatuses", []) if each["name"] == name), {})

    def condition(self, name):
        return next(iter(self.counted(name).get("conditions", [])), {})

    def close(self, name, ago):
        """Makes a subset unschedulable since then."""
        eventually(lambda: self.condition(name))
        since = timestamp(datetime.now(UTC) - ago)
        closed = {"type": "Schedulable", "status": "False", "reason": "PodUnschedulable", "lastTransitionTime": since}
        self.space.patch(
            SPREAD, "ws", [{"op": "add", "path": "/status/subsetStatuses/0/conditions", "value": [closed]}], "status"
        )
        # The controller has then heard of it, and so has the webhook, which reads the same cache.
        self.space.patch(SPREAD, "ws", [{"op": "add", "path": "/status/observedGeneration", "value": 0}], "status")
        eventually(lambda: self.status()["observedGeneration"])
        return since

    def warned(self, reason):
        return eventually(lambda: self.space.events(self.made, reason))


def cost(pod):
    return int(annotations_of(pod).get(COST, 0))


def node(pod):
    return pod["spec"].get("nodeName", "") if pod["status"]["phase"] == "Running" else "waiting" * is_unschedulable(pod)
