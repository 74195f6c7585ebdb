"""`orchestrator abort`, `resubmit` and `logs`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from orchestrator.api.errors import InvalidInput, Refused, Unavailable
from orchestrator.cli.flags.common import Context, Namespace
from orchestrator.cli.views.output import one_line

if TYPE_CHECKING:
    from orchestrator.cli.views.screen import Target

Workflow = Annotated[list[str], Argument(metavar="workflow NAME", help="The word `workflow` may be left out.")]
_LOG_BYTES = 16 * 1024 * 1024


def abort(words: Workflow, namespace: Namespace = None, context: Context = None) -> None:
    """Abort a Workflow: end its nodes, and delete its faults and running pods."""
    from orchestrator.controllers.workflow.conditions import ACCOMPLISHED
    from orchestrator.controllers.workflow.kinds import ABORT
    from orchestrator.kube.objects.meta import condition, is_true

    target, _ = _target(words, "NAME", namespace, context)
    workflow = target.read()
    if is_true(workflow, ACCOMPLISHED):
        raise Refused(f"{target.name} has already ended")
    target.annotate(workflow, ABORT, "true")
    if condition(workflow, "Scheduled").get("status") == "False":
        typer.echo(f"{target.name} has not begun, and is marked so that it never will")
    elif target.wait_until(lambda current: is_true(current, ACCOMPLISHED)):
        typer.echo(f"{target.name} is aborted, and its faults are being deleted")
    else:
        raise Unavailable(
            "the request is stored, but no workflow controller has taken it up; see `orchestrator doctor`"
        )


def resubmit(
    words: Workflow,
    name: Annotated[str | None, Option(metavar="NAME", help="The copy's name.  [default: generated]")] = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Run a Workflow that has ended again, as a new one. Prints the new name."""
    from orchestrator.controllers.workflow.conditions import ACCOMPLISHED
    from orchestrator.controllers.workflow.kinds import ABORT, WORKFLOW
    from orchestrator.controllers.workflow.validation import validate
    from orchestrator.kube.client.errors import KubeError
    from orchestrator.kube.objects.meta import annotations_of, is_true, labels_of, name_of

    target, _ = _target(words, "NAME", namespace, context)
    workflow = target.read()
    if not is_true(workflow, ACCOMPLISHED):
        raise Refused(f"{target.name} has not ended, and a copy would inject its faults twice; abort it first")
    left_out = (ABORT, "kubectl.kubernetes.io/last-applied-configuration")
    metadata = {
        **({"name": name} if name else {"generateName": f"{target.name[:57].rstrip('.-')}-"}),
        "namespace": target.namespace,
        # With this label a Schedule would take the copy for one of its own runs.
        "labels": {key: value for key, value in labels_of(workflow).items() if key != "managed-by"},
        "annotations": {key: value for key, value in annotations_of(workflow).items() if key not in left_out},
    }
    copy = WORKFLOW.new(metadata, spec=workflow["spec"])
    validate(copy)
    try:
        typer.echo(name_of(target.api.create(WORKFLOW, copy)))
    except KubeError as error:
        raise (Refused(error.answer) if error.status in (403, 409, 422) else error) from None


def logs(
    words: Annotated[list[str], Argument(metavar="workflow NAME STEP", help="A Task's template, or its node's name.")],
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print the log of a Workflow's Task. Of a template that ran several times, the latest."""
    from orchestrator.cli.views.workflow import nodes_of
    from orchestrator.controllers.workflow.kinds import PARENT_LABEL
    from orchestrator.kube.client.errors import KubeError
    from orchestrator.kube.objects.kinds import POD
    from orchestrator.kube.objects.meta import is_controlled_by, name_of, uid_of

    target, (step,) = _target(words, "NAME STEP", namespace, context)
    nodes = [node for _, node in nodes_of(target.api, target.read()) if not isinstance(node, str)]
    tasks = [node for node in nodes if node["spec"]["type"] == "Task"]
    named = [node for node in tasks if step in (name_of(node), node["spec"]["templateName"])]
    if not named:
        begun = ", ".join(dict.fromkeys(node["spec"]["templateName"] for node in tasks)) or "none"
        raise Refused(f"no Task {step!r} has begun in {target.name}; those that have are: {begun}")
    node = max(reversed(named), key=lambda each: each["metadata"]["creationTimestamp"])
    pods = target.api.items(POD, target.namespace, labelSelector=f"{PARENT_LABEL}={name_of(node)}")
    if (pod := next((each for each in pods if is_controlled_by(each, uid_of(node))), None)) is None:
        raise Refused(f"node {name_of(node)} has no pod; it was deleted, or could not be created")
    try:
        log = target.api.log(pod, node["spec"]["task"]["container"]["name"], _LOG_BYTES)
    except KubeError as error:
        raise (Refused(error.answer) if error.status == 400 else error) from None
    for line in log.splitlines():
        typer.echo("\t".join(map(one_line, line.split("\t"))))


def _target(words: list[str], usage: str, namespace: str | None, context: str | None) -> tuple["Target", list[str]]:
    from orchestrator.cli.views.screen import Target
    from orchestrator.controllers.workflow.kinds import WORKFLOW

    count = len(usage.split())
    if len(words) < count or words[:-count] not in ([], ["workflow"], ["wf"]):
        raise InvalidInput(f"expected: workflow {usage}")
    name, *rest = words[-count:]
    return Target(WORKFLOW, name, namespace, context), rest
