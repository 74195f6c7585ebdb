"""Scenarios for Frameworks."""

from collections import defaultdict

from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import annotations_of, name_of
from orchestrator.sandbox.simulation import PREFIX
from tests.conformance.originals.differential import Deliberate, Play
from tests.controllers.framework.player.facts import status_facts
from tests.controllers.framework.player.kubelet import final_status
from tests.support.manifests.frameworks import framework, role
from tests.support.upstream import upstream_documents

_ENDINGS = [
    *[{"exitCode": 0}] * 6,
    *({"exitCode": code} for code in (1, 1, 2, 137, 139, 200, 201, 210)),
    {"exitCode": 137, "reason": "OOMKilled"},
    {"podReason": "Evicted"},
]


def _role(name, dice):
    return role(
        name,
        tasks=dice.choice([0, 1, 1, 2, 2, 3]),
        retries=dice.choice([0, 0, 1, 2, -1, -2]),
        fancy=dice.random() < 0.5,
        min_failed=dice.choice([-1, 1, 1, 2]),
        min_succeeded=dice.choice([-1, -1, 1, 2]),
    )


def _scripted(manifest):
    """Its pods end when a step says so, and need nothing that the sandbox lacks."""
    for each in manifest["spec"]["taskRoles"]:
        pod = each["task"]["pod"]
        pod.setdefault("metadata", {}).setdefault("annotations", {})[PREFIX + "duration"] = "1h"
        for field in ("schedulerName", "serviceAccountName", "priorityClassName", "hostNetwork"):
            pod["spec"].pop(field, None)
    return manifest


def _kept_tasks_that_never_began(difference):
    if difference.theirs.get("state") == "AttemptCreationPending":
        for name, task in difference.theirs["tasks"].items():
            if task["deletionPending"] and name not in difference.ours["tasks"]:
                yield from ("taskNames", "roles", f"tasks.{name}")


def _blamed_pods_that_went_with_the_config_map(difference):
    """Which of the two the original sees go first is a matter of chance."""
    if difference.steps[-1] == ["delete_config_map"]:
        for name, ours in difference.ours["tasks"].items():
            was_not_retried = (
                ours["totalRetriedCount"] == difference.before["tasks"].get(name, ours)["totalRetriedCount"]
            )
            if was_not_retried and (ours["completion"] or {}).get("code") == -220:
                yield from (f"tasks.{name}.{each}" for each in ("completion.*", "attemptId", "*RetriedCount"))


def _made_an_unrecorded_pod_again(difference):
    for name, attempts in difference.theirs["podsCreated"].items():
        is_new = attempts != difference.before.get("podsCreated", {}).get(name)
        if is_new and difference.ours["podsCreated"].get(name) == [*attempts, attempts[-1]]:
            yield f"podsCreated.{name}"


class Frameworks(Play):
    CONTROLLER = "framework"
    KINDS = (FRAMEWORK, POD, CONFIG_MAP)
    DELIBERATE = (
        Deliberate(
            "A task that is scaled away before its attempt begins leaves the status", _kept_tasks_that_never_began
        ),
        Deliberate("Pods that go with a deleted ConfigMap end with -220", _blamed_pods_that_went_with_the_config_map),
    )
    INTERRUPTED = (Deliberate("a pod that the original had not yet recorded", _made_an_unrecorded_pod_again),)

    @staticmethod
    def examples():
        documents = upstream_documents("frameworkcontroller/example/framework/**/*.yaml")
        return [[_scripted(each)] for each in documents if each["kind"] == "Framework"]

    @staticmethod
    def generate(dice):
        roles = [_role(name, dice) for name in "abc"[: dice.randint(1, 3)]]
        policy = {"retries": dice.choice([0, 0, 1, 2, -1, -2]), "fancy": dice.random() < 0.5}
        return [framework(*roles, executionType=dice.choice(["Start"] * 9 + ["Create"]), **policy)]

    @property
    def _framework(self):
        return next(iter(self.view.present(FRAMEWORK)), {})

    def choices(self, dice):
        spec, pods = self._framework["spec"], list(map(name_of, self.running_pods()))
        if self._framework.get("status", {}).get("state") == "Completed":
            return []
        roles, position = spec["taskRoles"], dice.randrange(len(spec["taskRoles"]))
        edits = [
            (3, "add", f"/spec/taskRoles/{position}/taskNumber", dice.randint(0, 4)),
            (0.5, "add", "/spec/executionType", "Stop"),
            (9 * (spec.get("executionType") == "Create"), "add", "/spec/executionType", "Start"),
            (0.7 * all(each["name"] != "z" for each in roles), "add", "/spec/taskRoles/-", _role("z", dice)),
            (0.7 * (len(roles) > 1), "remove", f"/spec/taskRoles/{position}", None),
        ]
        steps = [(weight, ["edit", *edit]) for weight, *edit in edits]
        if pods:
            steps += [(12, ["end_pod", dice.choice(pods), dice.choice(_ENDINGS)]), (0.7, ["delete_config_map"])]
            steps += [(2, ["delete_pod", dice.choice(pods)])]
        return steps

    def edit(self, operation, path, value):
        self.space.patch(FRAMEWORK, name_of(self._framework), [{"op": operation, "path": path, "value": value}])

    def end_pod(self, name, ending):
        self.space.patch(POD, name, {"status": final_status(self.space.get(POD, name), ending)}, "status")

    def delete_pod(self, name):
        self.space.delete(POD, name)

    def delete_config_map(self):
        self.space.delete(CONFIG_MAP, f"{name_of(self._framework)}-attempt")

    def facts(self):
        attempts = defaultdict(list)
        for pod in self.view.ever(POD):
            attempts[name_of(pod)].append(
                "{FC_FRAMEWORK_ATTEMPT_ID}/{FC_TASK_ATTEMPT_ID}".format(**annotations_of(pod))
            )
        return {
            **status_facts(self._framework),
            "podsCreated": attempts,
            "pods": {name_of(each): each["status"]["phase"] for each in self.view.present(POD)},
            "hasConfigMap": any(name_of(each).endswith("-attempt") for each in self.view.present(CONFIG_MAP)),
        }
