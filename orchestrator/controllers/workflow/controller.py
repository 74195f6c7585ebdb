"""Registers the workflow controller."""

from dataclasses import replace

from orchestrator.controllers.workflow import node, root, watches
from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.outline import draw
from orchestrator.controllers.workflow.scope import Scope
from orchestrator.controllers.workflow.validation import lint
from orchestrator.kube import coexistence
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import EVENT, POD
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Backoff, Context, Controller, Outcome, Permission


def definitions() -> list[JsonObject]:
    def condition_path(name: str, field: str = "status") -> str:
        return f'.status.conditions[?(@.type=="{name}")].{field}'

    workflow = {
        "Entry": ".spec.entry",
        "Accomplished": condition_path("Accomplished"),
        "Reason": condition_path("Accomplished", "reason"),
    }
    editable = {
        "deadline": {"type": "string", "format": "date-time"},
        "children": {"type": "array", "items": {"type": "string"}},
    }
    nodes = {"Workflow": ".spec.workflowName", "Type": ".spec.type", "Deadline": ".spec.deadline"}
    return [
        crds.definition(WORKFLOW, crds.ANYTHING, crds.ANYTHING, workflow, short_names=["wf"]),
        crds.definition(
            WORKFLOW_NODE, crds.ANYTHING | {"properties": editable}, crds.ANYTHING, nodes, short_names=["wfn"]
        ),
    ]


def warnings(api: KubeApi) -> list[str]:
    found = coexistence.warnings(api, ORIGINAL, WORKFLOW, WORKFLOW_NODE)
    if not api.serves(MADE["PodChaos"]):
        found.append("Chaos Mesh is not installed, so only Serial, Parallel, Suspend and Task templates can run")
    return found


ORIGINAL = coexistence.Original(
    "chaos-mesh",
    "give Chaos Mesh the enabledControllers that docs/controllers/workflow.md lists",
    lambda _, variables: not {"*", "workflow"} & set(variables.get("ENABLED_CONTROLLERS", "*").split(",")),
)


CONTROLLER = Controller("workflow", Backoff(first=0.25, cap=10))


@CONTROLLER.reconciler(watches.WORKFLOW_WATCH, owns=[watches.NODE_WATCH], prefix=watches.WORKFLOW_KEY)
def reconcile_workflow(workflow: Unstructured, context: Context) -> Outcome:
    return root.reconcile(Scope(context, WORKFLOW, workflow))


@CONTROLLER.reconciler(watches.NODE_WATCH, owns=[watches.NODE_WATCH, *watches.MADE_WATCHES], prefix=watches.NODE_KEY)
def reconcile_node(obj: Unstructured, context: Context) -> Outcome:
    return node.reconcile(Scope(context, WORKFLOW_NODE, obj))


CONTROLLER.install(definitions)
CONTROLLER.allow(
    Permission(WORKFLOW, "get patch"),
    Permission(WORKFLOW_NODE, "get create patch delete"),
    *(Permission(kind, "patch", "status") for kind in (WORKFLOW, WORKFLOW_NODE)),
    *(Permission(kind, "update", "finalizers") for kind in (WORKFLOW, WORKFLOW_NODE)),
    *(Permission(kind, "get create delete") for kind in MADE.values()),
    # At any write, Chaos Mesh's security webhook asks for `create` on the kind's name, which is not these plurals.
    *(Permission(replace(kind, plural=kind.name.lower()), "create") for kind in (MADE["Schedule"], WORKFLOW)),
    Permission(POD, "get", "log"),
    Permission(EVENT, "create"),
)
CONTROLLER.page("Workflows", WORKFLOW, draw, children=(WORKFLOW_NODE, watches.BY_WORKFLOW))
CONTROLLER.validators[WORKFLOW] = lint
CONTROLLER.check(warnings)
CONTROLLER.export(root.FINISHED, node.FINISHED)
