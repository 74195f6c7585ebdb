"""Scenarios for Workflows. Chaos Mesh's webhooks see every object, whoever runs the workflows."""

from collections import Counter
from datetime import UTC, datetime
from itertools import count

from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW, WORKFLOW_NODE
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import controller_of, is_deleting, labels_of, name_of, timestamp, uid_of
from orchestrator.sandbox.simulation import PREFIX
from tests.conformance.originals.differential import Deliberate, Play
from tests.support.manifests import workflows
from tests.support.upstream import upstream_documents

_FAULTS = {
    "PodChaos": {},
    "NetworkChaos": {"action": "delay", "delay": {"latency": "10ms"}},
    "StressChaos": {"stressors": {"cpu": {"workers": 1}}},
    "TimeChaos": {"timeOffset": "1s"},
}
_MADE = [MADE[name] for name in (*_FAULTS, "Schedule", "StatusCheck")]
_EXPRESSIONS = [
    "exitCode == 0",
    "exitCode != 0",
    "exitCode in 1..3",
    'stdout == "go"',
    'stdout contains "o" and exitCode < 2',
    'not (stdout matches "^g")',
    "len(stdout) > 2 || exitCode % 2 == 1",
]
_ENDED = {"Accomplished", "DeadlineExceed", "Aborted"}


def _scripted(manifest):
    """Its deadlines pass when a step says so."""
    for each in manifest["spec"]["templates"]:
        if "deadline" in each:
            each["deadline"] = "1h"
        if "task" in each:
            each["task"]["container"] = {"name": "main", "image": "simulated"}
        if "statusCheck" in each:
            each["statusCheck"]["http"]["url"] = "http://127.0.0.1:1"
    return manifest


def _true_conditions(obj):
    conditions = obj.get("status", {}).get("conditions") or []
    return {each["type"]: each.get("reason", "") for each in conditions if each["status"] == "True"}


def _their_nodes(difference):
    return difference.theirs.get("nodes", {}).items()


def _called_a_removed_fault_injected(difference):
    return [f"nodes.{path}.conditions.ChaosInjected" for path, node in _their_nodes(difference) if not node["made"]]


def _left_a_deleted_fault_missing(difference):
    """Until something else wakes its node. Ours made it once more for each delete."""
    for path, deletes in Counter(step[1] for step in difference.steps if step[0] == "delete_made").items():
        ours = difference.ours["nodes"].get(path)
        if (
            ours
            and ours["everMade"] == 1 + deletes
            and "ChaosInjected" in difference.before["nodes"][path]["conditions"]
        ):
            yield from (f"nodes.{path}.{each}" for each in ("everMade", "made.*", "conditions.ChaosInjected"))


def _ran_a_lost_pod_again(difference):
    """Ours goes on to the branches, so all that follows differs."""
    verb, path, *_ = [*difference.steps[-1], None]
    if verb != "delete_made" or "Pod" not in difference.theirs["nodes"][path]["made"]:
        return []
    ours = difference.ours["nodes"][path]
    has_gone_on = "Accomplished" in ours["conditions"] or ours["children"][0] > 0
    return ["*"] * (ours["everMade"] == 1 and not ours["made"] and has_gone_on)


def _left_an_ended_tasks_pod_running(difference):
    for path, node in _their_nodes(difference):
        if node["conditions"].keys() & _ENDED and not difference.ours["nodes"].get(path, node)["made"]:
            yield f"nodes.{path}.made.Pod"


def _ignored_an_edit_of_children(difference):
    """Nothing at all followed from it, whereas ours has only children that it names, and has not hung."""
    verb, path, wanted, *_ = [*difference.steps[-1], None, None]
    if verb != "edit_children" or difference.theirs != difference.before:
        return []
    nodes = difference.ours["nodes"]
    children = Counter(each.rpartition("/")[2].rstrip("+") for each in nodes if each.rpartition("/")[0] == path)
    has_gone_on = "Accomplished" in nodes[path]["conditions"] or nodes[path]["children"][0] > 0
    return ["*"] * (children <= Counter(wanted) and has_gone_on)


def _revived_an_aborted_check(difference):
    for path, node in _their_nodes(difference):
        if node["everMade"] > 1 and "Aborted" in difference.ours["nodes"].get(path, node)["conditions"]:
            parents = (path[:end] for end, letter in enumerate(path) if letter == "/" and end)
            yield from (
                f"nodes.{each}.{field}" for each in parents for field in ("children", "conditions.Accomplished")
            )
            yield f"nodes.{path}.*"


class Workflows(Play):
    CONTROLLER = "workflow"
    KINDS = (WORKFLOW, WORKFLOW_NODE, POD, *_MADE)
    DELIBERATE = (
        Deliberate("`ChaosInjected` turns false once the fault is gone", _called_a_removed_fault_injected),
        Deliberate("A fault that is deleted is created again at once", _left_a_deleted_fault_missing),
        Deliberate("A Task's pod never runs twice", _ran_a_lost_pod_again),
        Deliberate("A deadline or an abort deletes a Task's running pod", _left_an_ended_tasks_pod_running),
        Deliberate("Every edit of `spec.children` takes effect", _ignored_an_edit_of_children),
        Deliberate("An aborted StatusCheck node stays aborted", _revived_an_aborted_check),
    )

    @staticmethod
    def examples():
        return [[_scripted(each)] for each in upstream_documents("chaos-mesh/examples/*.yaml")]

    @staticmethod
    def generate(dice):
        templates, numbers = [], count()

        def grow(depth):
            name, deadline = f"t{next(numbers)}", dice.choice([None, None, "1h"])
            inner, leaves = ["serial", "parallel", "task"], ["pause", "chaos", "chaos", "task", "status_check"]
            shape = dice.choice(inner * (depth < 2) + leaves * (depth > 0))
            children = [
                grow(depth + 1) for _ in range(dice.randint(depth == 0, 3) if depth < 2 and shape in inner else 0)
            ]
            if shape == "task":
                branches = {each: dice.choice(_EXPRESSIONS) for each in children}
                templates.append(workflows.task(name, deadline=deadline, **branches))
            elif shape in inner:
                templates.append(getattr(workflows, shape)(*children, name=name, deadline=deadline))
            elif shape == "chaos":
                templates.append(workflows.chaos(name, kind := dice.choice(list(_FAULTS)), **_FAULTS[kind]))
            elif shape == "pause":
                templates.append(workflows.pause(name))
            else:
                templates.append(workflows.status_check(name, abort=dice.random() < 0.5))
            return name

        grow(0)
        return [workflows.workflow(*reversed(templates), annotations={"note": "any"})]

    def _nodes(self):
        """By the names of the templates that lead to each. Chaos Mesh gives nodes random names."""
        nodes = {uid_of(each): each for each in self.view.present(WORKFLOW_NODE)}
        paths, seen = {}, Counter()
        for uid, node in nodes.items():
            path = f"{paths.get(controller_of(node)['uid'], '')}/{node['spec']['templateName']}"
            paths[uid] = path + "+" * seen[path]
            seen[path] += 1
        return {paths[uid]: node for uid, node in nodes.items()}

    def _made_by(self, node, among=None):
        found = ((kind, each) for kind in (POD, *_MADE) for each in (among or self.view.present)(kind))
        return [(kind, each) for kind, each in found if controller_of(each)["uid"] == uid_of(node)]

    def choices(self, dice):
        steps = []
        for path, node in sorted(self._nodes().items()):
            if _true_conditions(node).keys() & _ENDED:
                continue
            kind, children = node["spec"]["type"], node["spec"].get("children")
            if "deadline" in node["spec"]:
                steps.append((1 if kind in ("Serial", "Parallel", "Task", "StatusCheck") else 8, ["expire", path]))
            if kind == "Task" and any(each["status"]["phase"] == "Running" for _, each in self._made_by(node)):
                steps.append((10, ["end_task", path, dice.choice([0, 0, 1, 2]), dice.choice(["", "go", " stop\n"])]))
                steps.append((0.3, ["delete_made", path]))
            elif kind == "StatusCheck":
                steps.append((8, ["end_check", path, dice.random() < 0.6]))
            elif kind in _FAULTS:
                steps.append((1, ["delete_made", path]))
            elif children:
                steps.append((0.4, ["edit_children", path, dice.choice([children[:-1], [*children, children[0]]])]))
        return steps and [*steps, (0.7, ["abort"])]

    def _patch(self, path, spec):
        self.space.patch(WORKFLOW_NODE, name_of(self._nodes()[path]), {"spec": spec})

    def expire(self, path):
        self._patch(path, {"deadline": timestamp(datetime.now(UTC))})

    def edit_children(self, path, children):
        self._patch(path, {"children": children})

    def end_task(self, path, code, output):
        ((_, pod),) = self._made_by(self._nodes()[path])
        knobs = {"exit-code": str(code), "output": output, "duration": "1ms"}
        self.space.patch(POD, name_of(pod), {"metadata": {"annotations": {PREFIX + k: v for k, v in knobs.items()}}})

    def end_check(self, path, passes):
        ((kind, check),) = self._made_by(self._nodes()[path])
        states = {"Completed": True, "SuccessThresholdExceed": passes, "FailureThresholdExceed": not passes}
        now = dict.fromkeys(("lastProbeTime", "lastTransitionTime"), timestamp(datetime.now(UTC)))
        conditions = [{"type": name, "status": str(state), "reason": "", **now} for name, state in states.items()]
        self.space.patch(kind, name_of(check), {"status": {"conditions": conditions}}, "status")

    def delete_made(self, path):
        for kind, each in self._made_by(self._nodes()[path]):
            self.space.delete(kind, name_of(each))

    def abort(self):
        (workflow,) = self.view.present(WORKFLOW)
        annotations = {"workflow.chaos-mesh.org/abort": "true"}
        self.space.patch(WORKFLOW, name_of(workflow), {"metadata": {"annotations": annotations}})

    def facts(self):
        workflow = next(iter(self.view.present(WORKFLOW)), {})
        return {
            "conditions": sorted(_true_conditions(workflow)),
            "has": sorted(workflow.get("status", {}).keys() - {"conditions", "orchestrator"}),
            "created": Counter(each["spec"]["templateName"] for each in self.view.ever(WORKFLOW_NODE)),
            "nodes": {path: self._node(node) for path, node in self._nodes().items()},
        }

    def _node(self, node):
        status = node.get("status", {})
        branches = status.get("conditionalBranchesStatus", {}).get("branches") or []
        return {
            "conditions": _true_conditions(node),
            "children": [len(status.get(each) or []) for each in ("activeChildren", "finishedChildren")],
            "branches": {each["target"]: each["evaluationResult"] for each in branches},
            "everMade": len(self._made_by(node, self.view.ever)),
            "made": {kind.name: self._made(kind, each) for kind, each in self._made_by(node)},
        }

    def _made(self, kind, obj):
        shown = obj["status"]["phase"] if kind is POD else str(obj["spec"]).replace(self.space.name, "NAMESPACE")
        return [shown, sorted(labels_of(obj)), is_deleting(obj)]
