"""A flow's pure decisions, patches, and what cannot run without Volcano."""

from collections import Counter
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from orchestrator import InvalidInput
from orchestrator.api.durations import parse_go_duration
from orchestrator.api.jobflow.spec import RETRIES
from orchestrator.api.jobflow.status import Entry
from orchestrator.cli.views.graph import margins
from orchestrator.controllers.jobflow.as_framework.translate import framework_for
from orchestrator.controllers.jobflow.backends import VOLCANO
from orchestrator.controllers.jobflow.decisions import progress
from orchestrator.controllers.jobflow.decisions.active_steps import ActiveSteps
from orchestrator.controllers.jobflow.decisions.entries import entered, following
from orchestrator.controllers.jobflow.decisions.flow import Flow
from orchestrator.controllers.jobflow.decisions.job import Job
from orchestrator.controllers.jobflow.decisions.patch import patched
from orchestrator.controllers.jobflow.kinds import RUN
from orchestrator.kube.objects.meta import timestamp, uid_of
from orchestrator.runtime.tombstones import PATIENCE
from tests.support.manifests.flows import flow, policy, task

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def job_of(obj, **flags):
    return Job(VOLCANO, VOLCANO.trim(obj), **flags)


class World:
    """Volcano, a user and a worker that may die at any point, acting in random order."""

    def __init__(self, seed):
        self.rng = rng = Random(seed)
        names = [f"s{n}" for n in range(rng.randint(1, 7))]
        self.targets = {name: rng.sample(names[:n], rng.randint(0, min(n, 3))) for n, name in enumerate(names)}
        self.retries = {name: rng.choice([0, 0, 1, 2]) for name in names}
        self.obj = flow(
            dict(rng.sample(list(self.targets.items()), len(names))),
            annotations={RETRIES: ",".join(f"{name}={count}" for name, count in self.retries.items())},
            jobRetainPolicy=rng.choice(["retain", "delete"]),
        )
        self.obj["metadata"] |= {"namespace": "ns", "uid": "flow"}
        self.now, self.jobs, self.tombstones, self.created, self.unreported = NOON, {}, {}, {}, []
        self.completed, self.runs, self.allowed = set(), Counter(), Counter(names)
        self.failures = Counter()
        self.store(None)

    def store(self, status):
        self.obj = {**self.obj, "status": status.document() if status else {}}
        self.flow = Flow.parse(self.obj)
        self.active_steps = ActiveSteps(self.flow)

    def full_pass(self, dies=True):
        jobs = {name: job_of(obj, gone=True) for name, obj in self.tombstones.items()}
        for name, obj in self.created.items():
            if name not in jobs or uid_of(jobs[name].obj) != uid_of(obj):
                jobs[name] = job_of(obj, gone=True, awaits_tombstone=True)
        plan = progress.plan(
            self.flow, jobs | {name: job_of(obj) for name, obj in self.jobs.items()}, self.now, PATIENCE
        )
        self.store(plan.status)
        for job in plan.delete:
            if not (dies and self.rng.random() < 0.3):
                self.remove(job.name)
        self.start(plan.start, dies)

    def quick_pass(self):
        ready = None if self.flow.status.is_final else self.active_steps.advance(self.read_jobs)
        if ready and not any(f"test-{step.name}" in self.created for step in ready):
            self.start(ready, dies=True)

    def read_jobs(self, names):
        return {name: job_of(self.jobs[name]) for name in names if name in self.jobs}

    def start(self, steps, dies):
        for step in steps:
            name = f"test-{step.name}"
            if dies and self.rng.random() < 0.3:
                return
            assert name not in self.jobs and not self.flow.status.is_final
            assert self.completed >= set(self.targets[step.name]), "started before its targets completed"
            self.runs[step.name] += 1
            assert step.name not in self.completed and self.runs[step.name] <= self.allowed[step.name], "ran unasked"
            entry = self.flow.entries.get(name)
            metadata = {
                "name": name,
                "creationTimestamp": timestamp(self.now),
                "annotations": {RUN: str(entry.run if entry else 0)},
                "ownerReferences": [{"uid": "flow", "controller": True}],
            }
            self.jobs[name] = self.created[name] = {"metadata": {**metadata, "uid": str(self.runs[step.name])}}

    def unfinished(self):
        return [name for name, job in self.jobs.items() if VOLCANO.report(job)["phase"] not in ("Completed", "Failed")]

    def volcano(self, phases=("Pending", "Running", "Completed", "Completed", "Failed")):
        if unfinished := self.unfinished():
            name, phase = self.rng.choice(unfinished), self.rng.choice(phases)
            step = name.removeprefix("test-")
            self.jobs[name] = {**self.jobs[name], "status": {"state": {"phase": phase}}}
            if phase == "Completed":
                self.completed.add(step)
            elif phase == "Failed":
                self.failures[step] += 1
                self.allowed[step] += self.failures[step] <= self.retries[step]

    def remove(self, name):
        self.unreported.append(self.jobs.pop(name))

    def watcher(self):
        self.tombstones |= {job["metadata"]["name"]: job for job in self.unreported}
        self.unreported = []

    def wait(self, seconds):
        """The watcher lags, but by less than a flow's patience."""
        if seconds:
            self.watcher()
        self.now += timedelta(seconds=seconds)

    def user_deletes(self):
        if self.jobs:
            name = self.rng.choice(sorted(self.jobs))
            self.allowed[name.removeprefix("test-")] += name in self.unfinished()
            self.remove(name)

    def user_reruns(self):
        if self.flow.status.state.phase == "Failed":
            for name in self.flow.status.failed_jobs:
                step = name.removeprefix("test-")
                self.allowed[step], self.failures[step] = self.runs[step] + 1, 0
            self.store(progress.rerun(self.flow, self.now))


@pytest.mark.parametrize("seeds", [range(150), range(150, 300)])
def test_no_step_starts_before_its_targets_complete_and_none_runs_twice_unasked(seeds):
    reruns = 0
    for seed in seeds:
        world = World(seed)
        acts = [*[world.full_pass, world.quick_pass, world.volcano] * 3, world.user_deletes, world.user_reruns]
        for _ in range(60):
            world.wait(world.rng.choice([0, 0, 0, 1, 6]))
            world.rng.choice(acts)()
        for _ in range(60):
            if world.flow.status.state.phase == "Succeed":
                break
            world.wait(6)
            world.user_reruns()
            world.full_pass(dies=False)
            world.volcano(["Completed"])
        assert (world.flow.status.state.phase, world.completed) == ("Succeed", set(world.targets)), seed
        reruns += world.runs.total() - len(world.targets)
    assert reruns > 100


def test_history_of_a_flapping_job_is_bounded_but_never_forgets_a_run():
    entry = entered(Entry(name="a"), "Retrying", NOON)
    for state in ["Pending", "Running"] * 100:
        entry = entered(entry, state, NOON)

    assert (len(entry.running_histories), entry.run) == (21, 1)


def pod(**spec):
    return {"tasks": [{"name": "t", "template": {"spec": spec}}]}


def container(**fields):
    return pod(containers=[{"name": "c", **fields}])


@pytest.mark.parametrize(
    ("original", "patch", "result"),
    [
        (
            {"queue": "gpu", "maxRetry": 1},
            {"queue": "default", "maxRetry": 3, "minAvailable": 2},
            {"queue": "gpu", "maxRetry": 1, "minAvailable": 2},
        ),
        (
            container(ports=[{"containerPort": 53, "protocol": "UDP"}]),
            container(ports=[{"containerPort": 53, "protocol": "TCP"}]),
            container(ports=[{"containerPort": 53, "protocol": "UDP"}]),
        ),
        ({"queue": "gpu", "policies": [1, 2]}, {"queue": "cpu", "policies": [3]}, {"queue": "cpu", "policies": [3]}),
        ({"plugins": {"env": ["a"], "svc": []}}, {"plugins": {"env": ["b"]}}, {"plugins": {"env": ["b"], "svc": []}}),
        (
            {"volumes": [{"mountPath": "/a", "volumeClaimName": "x"}]},
            {"volumes": [{"mountPath": "/b"}, {"mountPath": "/a", "volumeClaim": {}}]},
            {"volumes": [{"mountPath": "/a", "volumeClaim": {}}, {"mountPath": "/b"}]},
        ),
        (
            {"tasks": [{"replicas": 1, "maxRetry": 1}]},
            {"tasks": [{"replicas": 2}]},
            {"tasks": [{"replicas": 2, "maxRetry": 1}]},
        ),
        (
            pod(affinity={"a": 1}, nodeSelector={"a": "1"}),
            pod(affinity={"b": 2}, nodeSelector={"b": "2"}),
            pod(affinity={"b": 2}, nodeSelector={"a": "1", "b": "2"}),
        ),
        (
            pod(tolerations=[{"key": "a", "value": "1"}]),
            pod(tolerations=[{"operator": "Exists"}, {"key": "a", "value": "2"}]),
            pod(tolerations=[{"key": "a", "value": "2"}, {"operator": "Exists"}]),
        ),
        (
            container(args=["a"], livenessProbe={"exec": {}}),
            container(args=["b"], livenessProbe={"grpc": {}}),
            container(args=["b"], livenessProbe={"grpc": {}}),
        ),
        (
            container(resources={"limits": {"cpu": 1, "memory": 1}}),
            container(resources={"limits": {"cpu": 2}}),
            container(resources={"limits": {"cpu": 2, "memory": 1}}),
        ),
        (
            container(env=[{"name": "A", "valueFrom": {}}, {"name": "B"}]),
            container(env=[{"name": "C"}, {"name": "A", "value": "1"}]),
            container(env=[{"name": "A", "value": "1"}, {"name": "B"}, {"name": "C"}]),
        ),
    ],
)
def test_patch_replaces_or_merges_each_field_and_changes_neither_input(original, patch, result):
    before = deepcopy((original, patch))

    assert patched(original, patch) == result
    assert (original, patch) == before


PROBED = {"containers": [{"name": "c", "readinessProbe": {}}]}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        *(
            ({"plugins": {name: []}}, f"plugins: {name} needs")
            for name in ("ssh", "mpi", "tensorflow", "ray", "hcclrank")
        ),
        ({"networkTopology": {}}, "networkTopology needs Volcano"),
        ({"tasks": [task(partitionPolicy={})]}, r"tasks\[0\]: partitionPolicy needs Volcano"),
        ({"tasks": [task(topologyPolicy="restricted")]}, r"tasks\[0\].topologyPolicy"),
        ({"policies": [policy("PodPending", "AbortJob")]}, r"policies\[0\].event"),
        ({"policies": [{**policy("PodFailed", "AbortJob"), "timeout": "1m"}]}, r"policies\[0\]: timeout"),
        ({"policies": [policy("*", "RestartJob")]}, r"policies\[0\]: RestartJob after TaskCompleted"),
        ({"tasks": [task("a"), task("b", 2, policies=[policy(1, "RestartTask")])]}, r"tasks\[1\].policies\[0\].action"),
        ({"policies": [policy(1, "RestartPod"), policy(2, "RestartJob")]}, "both single pods and the whole job"),
        (
            {"tasks": [task("a", pod=PROBED), task("b", dependsOn={"name": ["a"]})]},
            r"tasks\[1\].dependsOn: waiting for",
        ),
        ({"tasks": [task("a", dependsOn={"name": ["a"]})]}, "tasks wait for each other"),
        ({"tasks": [task(replicas=0)]}, "no task has any replicas"),
        ({"tasks": [task(pod={"containers": "c"})]}, r"tasks\[0\].template.spec.containers: must be a list"),
        (
            {"tasks": [task(pod={"volumes": 1})], "plugins": {"svc": []}},
            r"tasks\[0\].template.spec.volumes: must be a list",
        ),
        ({"minAvailable": 2}, "minAvailable: 2 is more"),
        ({"plugins": {"pytorch": []}}, "no task 'master'"),
        ({"plugins": {"svc": ["--bogus"]}}, "plugins.svc: the argument"),
        ({"minSucess": 1}, "did you mean 'minSuccess'"),
    ],
)
def test_what_a_framework_cannot_do_faithfully_is_refused_by_name(spec, cause):
    with pytest.raises(InvalidInput, match=cause):
        framework_for("job", {"name": "job", "namespace": "ns", "annotations": {}}, {"tasks": [task()], **spec})


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("1.5h", 5400), ("2h45m", 9900), ("-.5s", -0.5), ("2000µs", 0.002)]
)
def test_durations_are_read_as_go_writes_them(text, seconds):
    assert parse_go_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "10", "1d", "1 s", "s", "9999999h"])
def test_what_go_would_not_read_as_a_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"not a duration|out of range"):
        parse_go_duration(text)


def test_graph_keeps_unrelated_lanes_apart_and_gives_up_when_too_wide():
    crossing = {"a": [], "b": [], "c": [], "d": ["a", "c"], "e": ["b", "d"]}
    wide = {**{f"s{n}": [] for n in range(20)}, "z": [f"s{n}" for n in range(20)]}

    assert margins(crossing, {name: name for name in crossing}) == ["a", "│ b", "│ │ c", "d─│─╯", "e─╯"]
    assert margins(wide, dict.fromkeys(wide, "o")) == ["o"] * 21


def test_job_that_volcano_has_ended_but_not_yet_timed_has_an_end_as_under_the_original():
    metadata = {"name": "test-a", "namespace": "ns", "uid": "a", "creationTimestamp": timestamp(NOON)}
    job, ended = job_of({"metadata": metadata, "status": {"state": {"phase": "Completed"}}}), NOON + timedelta(hours=1)

    entry = following(following(None, job, ended), job, ended + timedelta(hours=1))

    assert entry.end_timestamp == ended
