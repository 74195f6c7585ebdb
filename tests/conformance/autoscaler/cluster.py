"""Pods for an autoscaler to act on, and ways to see what it did."""

from contextlib import suppress
from itertools import count

from orchestrator.kube.client.errors import Conflict, KubeError, NotFound
from orchestrator.kube.objects.kinds import NODE, POD, PRIORITY_CLASS
from orchestrator.kube.objects.pods import refusal_of
from orchestrator.sandbox.providers.autoscaler.stand_in import NO_SCALE_DOWN
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DISRUPTING = "orchestrator.dev/disrupting"


class Cluster:
    def __init__(self, fleet, site):
        self.api = fleet.api
        self._fleet = fleet
        self._site = site
        self._classes = []
        self._numbers = count()

    def pod(self, name, group=None, cpu="3", priority=0, metadata=None, image="simulated", **spec):
        """By default it takes most of a node."""
        spec["containers"] = [{"name": "main", "image": image, "resources": {"requests": {"cpu": cpu}}}]
        spec |= {"nodeSelector": {GROUP_LABEL: group}} if group else {}
        spec |= {"priorityClassName": self._priority_class(priority)} if priority else {}
        manifest = POD.new({"name": name, "namespace": "default", **(metadata or {})}, spec=spec)
        return eventually(lambda: self._try_create(manifest))

    def home(self, pod):
        return eventually(lambda: self._current(pod)["spec"].get("nodeName"))

    def await_refusal(self, *pods):
        eventually(lambda: all(refusal_of(self._current(pod)) for pod in pods))

    def await_removal(self, *nodes):
        eventually(lambda: not any(map(self._fleet.node, nodes)))

    def await_scale_up(self):
        """Returns once the autoscaler has served a later pod, and so has decided on every earlier one."""
        name = f"witness-{next(self._numbers)}"
        self._site.add_group(name, 0)
        # The real program grows one group a scan, and last the one whose new node would be the least used.
        self.home(self.pod(name, name, cpu="1m"))

    def await_scale_down(self):
        """Returns once the autoscaler has removed a node that became empty later than any other."""
        name = f"witness-{next(self._numbers)}"
        self._site.add_group(name, 0)
        self._site.scale(name, 1)
        eventually(lambda: self._site.launched(name) and not self._site.machines(name))

    def guard(self, node, value="true"):
        self._fleet.annotate(NODE, node, {NO_SCALE_DOWN: value})

    def change_spec(self, node, change):
        """Tries again if the autoscaler wrote in between."""

        def try_change():
            current = self._fleet.node(node)
            with suppress(Conflict):
                return self.api.merge(NODE, current, {"spec": change(current["spec"])})

        eventually(try_change)

    def taint(self, node, key):
        taint = {"key": key, "effect": "NoSchedule"}
        self.change_spec(node, lambda spec: {"taints": [*spec.get("taints", []), taint]})

    def cordon(self, node):
        self.change_spec(node, lambda _: {"unschedulable": True})

    def age(self, node):
        """As if it had long been Ready, which makes it the pattern of its group's next node."""
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        self._fleet.patch(NODE, node, {"status": {"conditions": [ready]}}, None, "status")

    def close(self):
        for each in self._classes:
            with suppress(NotFound):
                self.api.delete(PRIORITY_CLASS, each)

    def _current(self, pod):
        return self.api.request("GET", POD.path_of(pod))

    def _try_create(self, manifest):
        try:
            return self.api.create(POD, manifest)
        except KubeError as error:
            # Admission learns of a new class a moment late.
            if "no PriorityClass" not in str(error):
                raise

    def _priority_class(self, value):
        name = f"autoscaler-test{value}"
        with suppress(Conflict):
            manifest = PRIORITY_CLASS.new({"name": name}, value=value, preemptionPolicy="Never")
            self._classes.append(self.api.create(PRIORITY_CLASS, manifest))
        return name
