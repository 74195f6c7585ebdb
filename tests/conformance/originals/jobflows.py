"""Scenarios for JobFlows. Volcano's own Job controller runs the Jobs, whoever runs the flows."""

from collections import Counter
from contextlib import suppress

from orchestrator.api.jobflow.status import FINAL
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.kube.client.errors import Conflict, NotFound
from orchestrator.kube.objects.kinds import POD, Kind
from orchestrator.kube.objects.meta import annotations_of, controller_of, labels_of, name_of
from orchestrator.sandbox.simulation import PREFIX
from tests.conformance.originals.differential import Deliberate, Play, without_empties
from tests.support.manifests.flows import flow, policy, task, template
from tests.support.upstream import upstream_documents

POD_GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
_LISTS = ("pendingJobs", "runningJobs", "failedJobs", "completedJobs", "terminatedJobs", "unKnowJobs")


def runnable(manifest):
    """With the defaults of Volcano's webhook, for the default scheduler, and with pods that a step ends."""
    if manifest["kind"] == JOB_TEMPLATE.name:
        spec = manifest["spec"]
        spec |= {"schedulerName": "default-scheduler", "queue": "default", "maxRetry": spec.get("maxRetry", 3)}
        spec.setdefault("minAvailable", sum(each["replicas"] for each in spec["tasks"]))
        for each in spec["tasks"]:
            each.setdefault("minAvailable", each["replicas"])
            each["template"].setdefault("metadata", {})["annotations"] = {PREFIX + "duration": "1h"}
    return manifest


def admit(api, groups):
    """As Volcano's scheduler does, after which the Job controller creates pods. True if any was waiting."""
    waiting = [each for each in groups if each.get("status", {}).get("phase") in (None, "Pending")]
    for each in waiting:
        with suppress(Conflict, NotFound):
            api.merge(POD_GROUP, each, {"status": {"phase": "Inqueue"}})
    return bool(waiting)


def _listed_jobs_that_are_gone(difference):
    theirs, ours = difference.theirs, difference.ours
    kept = {name: [job for job in jobs if job in ours["jobs"]] for name, jobs in theirs["templates"].items()}
    return [f"templates.{name}" for name, jobs in kept.items() if jobs == ours["templates"][name]]


def _missed_the_end_time(difference):
    for name, (state, restarts, has_end) in difference.theirs["entries"].items():
        if state in FINAL and not has_end and difference.ours["entries"].get(name) == [state, restarts, True]:
            yield f"entries.{name}"


def _ran_on_after_a_terminated_job(difference):
    phases = difference.theirs["phase"], difference.ours["phase"]
    return ["phase"] * (phases == ("Running", "Failed") and "terminatedJobs" in difference.theirs["lists"])


def _froze_a_failed_status(difference):
    """Ours must then match the Jobs themselves."""
    theirs, ours = difference.theirs, difference.ours
    is_true = all(ours["entries"][name][0] == job["phase"] for name, job in ours["jobs"].items())
    return ["conditions.*", "entries.*", "lists.*"] * (theirs["phase"] == ours["phase"] == "Failed" and is_true)


def _handled_a_deleted_job_otherwise(difference):
    """The original notices only when another Job changes, and then runs even a finished Job again."""
    verb, kind, name, *_ = [*difference.steps[-1], None]
    if (verb, kind) != ("delete", "Job"):
        return []
    before = difference.before
    is_due_again = before["entries"][name][0] not in FINAL and before["phase"] != "Failed"
    if difference.ours["created"][name] != before["created"][name] + is_due_again:
        return []
    return [*(f"{field}.{name}" for field in ("conditions", "entries", "created", "jobs")), "lists.*", "runningPods"]


class JobFlows(Play):
    CONTROLLER = "jobflow"
    KINDS = (JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB, POD_GROUP, POD)
    DELIBERATE = (
        Deliberate("A JobTemplate lists only Jobs that exist", _listed_jobs_that_are_gone),
        Deliberate("A Job that has ended always has an `endTimestamp`", _missed_the_end_time),
        Deliberate("A `Terminated` Job fails a running flow", _ran_on_after_a_terminated_job),
        Deliberate("The status of a failed flow still follows its Jobs", _froze_a_failed_status),
        Deliberate(
            "A deleted Job is created again at once, and only if it had not ended", _handled_a_deleted_job_otherwise
        ),
    )

    @staticmethod
    def examples():
        documents = map(runnable, upstream_documents("volcano/examples/*.yaml"))
        return [sorted(documents, key=lambda each: each["kind"] == JOB_FLOW.name)]

    @staticmethod
    def generate(dice):
        names = list("abcde"[: dice.randint(1, 5)])
        steps = {name: [each for each in names[:n] if dice.random() < 0.5] for n, name in enumerate(names)}
        reactions = [[]] * 3 + [[policy("PodFailed", each)] for each in ("RestartJob", "AbortJob", "TerminateJob")]
        reactions += [[policy("TaskCompleted", "CompleteJob")]]
        templates = [
            template(name, task(replicas=dice.choice([1, 1, 1, 2])), policies=dice.choice(reactions)) for name in names
        ]
        shuffled = dict(dice.sample(list(steps.items()), len(steps)))
        return [*map(runnable, templates), flow(shuffled, jobRetainPolicy=dice.choice(["retain", "delete"]))]

    def attend(self):
        return admit(self.api, self.view.present(POD_GROUP))

    def choices(self, dice):
        pods, jobs = list(map(name_of, self.running_pods())), sorted(map(name_of, self.view.present(VOLCANO_JOB)))
        if not pods:
            return []
        return [
            (30, ["end_pod", dice.choice(pods), 0]),
            (4, ["end_pod", dice.choice(pods), 1]),
            (3, ["delete", "Pod", dice.choice(pods)]),
            (2, ["scale", dice.choice(pods).rsplit("-", 2)[0], 3]),
            (1, ["delete", "Job", dice.choice(jobs)]),
        ]

    def end_pod(self, name, code):
        self.space.end_pod(name, code)

    def delete(self, kind, name):
        self.space.delete(POD if kind == POD.name else VOLCANO_JOB, name)

    def scale(self, job, replicas):
        self.space.patch(VOLCANO_JOB, job, [{"op": "add", "path": "/spec/tasks/0/replicas", "value": replicas}])

    def facts(self):
        status = next(iter(self.view.present(JOB_FLOW)), {}).get("status", {})
        return {
            "phase": status.get("state", {}).get("phase"),
            "lists": {each: sorted(status[each]) for each in _LISTS if status.get(each)},
            "conditions": {
                # Volcano writes a Job's last phase twice, first with the counts and then without.
                name: [each.get("phase"), each.get("phase") not in FINAL and each.get("taskStatusCount")]
                for name, each in status.get("conditions", {}).items()
            },
            "entries": {
                each["name"]: [each.get("state"), each.get("restartCount", 0), bool(each.get("endTimestamp"))]
                for each in status.get("jobStatusList", [])
            },
            "created": Counter(map(name_of, self.view.ever(VOLCANO_JOB))),
            "jobs": {name_of(each): self._job(each) for each in self.view.present(VOLCANO_JOB)},
            "templates": {
                name_of(each): each.get("status", {}).get("jobDependsOnList") or []
                for each in self.view.present(JOB_TEMPLATE)
            },
            "runningPods": list(map(name_of, self.running_pods())),
        }

    def _job(self, job):
        def masked(fields):
            return {key: value.replace(self.space.name, "NAMESPACE") for key, value in fields.items()}

        return {
            "phase": job.get("status", {}).get("state", {}).get("phase"),
            "labels": masked(labels_of(job)),
            "annotations": masked(annotations_of(job)),
            "owner": controller_of(job) | {"uid": None},
            "spec": without_empties(job["spec"]),
        }
