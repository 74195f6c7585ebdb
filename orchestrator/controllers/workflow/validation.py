"""Whether a Workflow can be run, judged before any node exists."""

from graphlib import CycleError, TopologicalSorter

from orchestrator.api.errors import InvalidInput
from orchestrator.api.workflow import Template, WorkflowSpec
from orchestrator.controllers.workflow.expressions import syntax
from orchestrator.controllers.workflow.kinds import LONGEST_NAME
from orchestrator.kube.objects import Object


def validate(workflow: Object) -> None:
    """Raises InvalidInput, naming the field."""
    if len(workflow["metadata"].get("name", "")) > LONGEST_NAME:
        raise InvalidInput(f"metadata.name: it becomes a label's value, so it has at most {LONGEST_NAME} characters")
    spec = WorkflowSpec.parse(workflow.get("spec") or {})
    names: set[str] = set()
    for index, template in enumerate(spec.templates):
        if template.name in names:
            raise InvalidInput(f"templates[{index}].name: {template.name!r} appears twice")
        names.add(template.name)
    if spec.entry not in names:
        raise InvalidInput(f"entry: there is no template {spec.entry!r:.70}")
    for index, template in enumerate(spec.templates):
        _check_references(f"templates[{index}]", template, names)
    try:
        TopologicalSorter({each.name: _started_at_once(each) for each in spec.templates}).prepare()
    except CycleError as error:
        raise InvalidInput(
            f"templates: these start each other without end: {' -> '.join(error.args[1][::-1])}"
        ) from None


def template_of(workflow: Object, name: str) -> Template:
    """Judges only this one, so that a slip elsewhere does not stop a running workflow. Raises InvalidInput."""
    templates = workflow.get("spec", {}).get("templates")
    for given in templates if isinstance(templates, list) else []:
        if isinstance(given, dict) and given.get("name") == name:
            try:
                return Template.parse(given)
            except InvalidInput as error:
                raise InvalidInput(f"template {name!r}: {error}") from None
    raise InvalidInput(f"there is no template {name!r:.70}")


def _check_references(path: str, template: Template, names: set[str]) -> None:
    for index, child in enumerate(template.children):
        if child not in names:
            raise InvalidInput(f"{path}.children[{index}]: there is no template {child!r:.70}")
    for index, branch in enumerate(template.conditional_branches):
        if branch.target not in names:
            raise InvalidInput(
                f"{path}.conditionalBranches[{index}].target: there is no template {branch.target!r:.70}"
            )
        try:
            syntax.parse(branch.expression.strip() or "true")
        except syntax.ExpressionError as error:
            raise InvalidInput(f"{path}.conditionalBranches[{index}].expression: {error}") from None


def _started_at_once(template: Template) -> list[str]:
    return template.children[:1] if template.template_type == "Serial" else template.children
