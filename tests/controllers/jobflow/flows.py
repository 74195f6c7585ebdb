"""Flows, driven a pass at a time."""

from orchestrator.controllers.framework.controller import CONTROLLER as FRAMEWORKS
from orchestrator.controllers.jobflow import backends
from orchestrator.controllers.jobflow.controller import CONTROLLER
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import is_deleting, name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.flows import flow, template
from tests.support.stepper import Passes

CREATE = "^POST .*/(jobs|frameworks)$"


class Flows:
    """Passes of the jobflow controller, and what runs its Jobs: the test as Volcano, or the framework controller."""

    def __init__(self, space, proxy, redis_server):
        self.space = space
        self.passes = Passes(CONTROLLER, proxy, redis_server)
        self.frameworks = Passes(FRAMEWORKS, proxy, redis_server)
        self.on_volcano = space.api.serves(VOLCANO_JOB)
        self.backend = backends.VOLCANO if self.on_volcano else backends.FRAMEWORKS

    def start(self, steps, rest=True, **fields):
        """Makes a plain template for each step that has none."""
        for step in steps.keys() - self.space.names(JOB_TEMPLATE):
            self.space.create(JOB_TEMPLATE, template(step))
        made = self.space.create(JOB_FLOW, flow(steps, **fields))
        if rest:
            self.rest(name_of(made))
        return made

    def key(self, name="test"):
        return f"flow/{self.space.key(name)}"

    def step(self, name="test"):
        return self.passes.step(self.key(name)).outcome

    def rest(self, name="test"):
        """Twice, since a flow looks at a new Job in a later pass."""
        self.passes.rest(self.key(name))
        return self.passes.rest(self.key(name))

    def status(self, name="test"):
        return self.space.get(JOB_FLOW, name).get("status", {})

    def phase(self, name="test"):
        return self.status(name)["state"]["phase"]

    def entry(self, job, name="test"):
        return next(each for each in self.status(name)["jobStatusList"] if each["name"] == job)

    def job(self, name):
        return self.space.get(self.backend.kind, self.backend.object_name(name))

    def jobs(self):
        found = self.space.items(self.backend.kind)
        return sorted(self.backend.report(obj)["name"] for obj in found if not is_deleting(obj))

    def delete(self, name):
        self.space.delete(self.backend.kind, self.backend.object_name(name))

    def run_frameworks(self):
        for name in self.space.names(FRAMEWORK):
            self.frameworks.rest(self.space.key(name))

    def until(self, job, phase, name="test"):
        def reached():
            self.run_frameworks()
            self.rest(name)
            return self.entry(job, name)["state"] == phase

        eventually(reached)

    def set(self, job, phase, **status):
        """Brings a Job to a phase, without running a pass of its flow."""
        if self.on_volcano:
            self.space.patch(VOLCANO_JOB, job, {"status": {"state": {"phase": phase}, **status}}, "status")
            return
        pod = f"{job}-main-0"
        eventually(lambda: self.run_frameworks() or self.backend.report(self.job(job))["taskStatusCount"])
        if phase == "Terminated":
            self.space.patch(FRAMEWORK, name_of(self.job(job)), {"spec": {"executionType": "Stop"}})
        elif phase == "Running":
            self.space.run_pod(pod)
        else:
            self.space.end_pod(pod, int(phase == "Failed"))
        eventually(lambda: self.run_frameworks() or self.backend.report(self.job(job))["phase"] == phase)

    def bring(self, job, phase, name="test", **status):
        self.set(job, phase, **status)
        self.rest(name)

    def pods(self):
        return self.space.names(POD)


def messages(flows, made, reason):
    return [event["message"] for event in flows.space.events(made, reason)]
