"""One Framework, driven a pass at a time."""

from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.waiting import eventually


class Job:
    def __init__(self, space, passes, manifest):
        self._space, self._passes = space, passes
        self.made = space.create(FRAMEWORK, manifest)
        self.name = name_of(self.made)

    def step(self):
        return self._passes.step(self._space.key(self.name)).outcome

    def rest(self):
        return self._passes.rest(self._space.key(self.name))

    def finish(self):
        eventually(lambda: self.rest() and self.status.state == "Completed")
        return self.status

    def edit(self, path, value):
        self._space.patch(FRAMEWORK, self.name, [{"op": "add", "path": path, "value": value}])

    @property
    def stored(self):
        return self._space.get(FRAMEWORK, self.name)

    @property
    def status(self):
        return frameworks.status_of(self.stored)

    @property
    def tasks(self):
        return [task for _, task in self.status.tasks()]
