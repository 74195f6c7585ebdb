"""A namespace of a test's own, as its user and its kubelet would act on it."""

import uuid
from contextlib import suppress

from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.kinds import DEPLOYMENT, EVENT, NAMESPACE, POD, REPLICA_SET, Kind
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.sdk.testing.waiting import eventually

SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")


class Space:
    def __init__(self, fleet):
        self.api = fleet.api
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self._fleet = fleet
        self._kinds = set()
        self.api.create(NAMESPACE, NAMESPACE.new({"name": self.name}))
        eventually(lambda: self.get(SERVICE_ACCOUNT, "default"))

    def key(self, name):
        return f"{self.name}/{name}"

    def create(self, kind, obj):
        self._kinds.add(kind)
        return self.api.create(kind, {**obj, "metadata": {**obj["metadata"], "namespace": self.name}})

    def also_wipe(self, kind):
        self._kinds.add(kind)

    def get(self, kind, name):
        return self.api.get(kind, name, self.name)

    def items(self, kind):
        return self.api.items(kind, self.name)

    def names(self, kind):
        return sorted(map(name_of, self.items(kind)))

    def patch(self, kind, name, patch, subresource=None):
        """A JSON patch if it is a list, and otherwise a merge patch."""
        style = "json" if isinstance(patch, list) else "merge"
        path = kind.path(name, self.name, subresource)
        return self.api.request("PATCH", path, patch, content_type=f"application/{style}-patch+json")

    def delete(self, kind, name, **options):
        self.api.request("DELETE", kind.path(name, self.name), options)

    def run_pod(self, name, ip="192.0.2.10"):
        self.patch(POD, name, {"status": {"phase": "Running", "podIP": ip}}, "status")

    def end_pod(self, name, exit_code=0, **terminated):
        containers = [
            {
                "name": each["name"],
                "image": each["image"],
                "imageID": "",
                "ready": False,
                "restartCount": 0,
                "state": {"terminated": {"exitCode": exit_code, **terminated}},
            }
            for each in self.get(POD, name)["spec"]["containers"]
        ]
        status = {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": containers}
        self.patch(POD, name, {"status": status}, "status")

    def events(self, obj, reason=None):
        """Our events about an object, in the order they were sent."""
        selector = f"involvedObject.uid={uid_of(obj)},source=orchestrator" + (f",reason={reason}" if reason else "")
        found = self.api.items(EVENT, self.name, fieldSelector=selector)
        return sorted(found, key=lambda each: int(each["metadata"]["resourceVersion"]))

    def reasons(self, obj):
        return [event["reason"] for event in self.events(obj)]

    def wipe(self):
        """The namespace itself stays: finishing it would keep the controller manager busy for seconds."""
        for kind in (*self._kinds - {SERVICE_ACCOUNT}, *[REPLICA_SET] * (DEPLOYMENT in self._kinds), POD):
            with suppress(NotFound):
                # The API server deletes them one by one, each past any webhook, and only then answers.
                options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
                self.api.open("DELETE", kind.path(namespace=self.name), options, timeout=120).read()
