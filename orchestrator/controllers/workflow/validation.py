"""Whether a Workflow can be run, checked before any node exists."""

from datetime import timedelta
from graphlib import CycleError, TopologicalSorter

from orchestrator.api.durations import parse_go_duration
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import LONGEST_NAME
from orchestrator.api.workflow import Template, WorkflowSpec
from orchestrator.controllers.workflow.expressions import syntax
from orchestrator.controllers.workflow.expressions.evaluation import holds
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

_MAX_SEARCHES = 100
_NAMES = {"exitCode", "stdout", "true", "false", "nil"}


def validate(workflow: Unstructured | JsonObject) -> None:
    """It may be a manifest that has not been created yet. Raises InvalidInput, naming the field."""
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
    branches = (branch for template in spec.templates for branch in template.conditional_branches)
    if sum(branch.expression.count("matches") for branch in branches) > _MAX_SEARCHES:
        raise InvalidInput(f"templates: their expressions have more than {_MAX_SEARCHES} matches in all")
    for index, template in enumerate(spec.templates):
        _check_references(f"templates[{index}]", template, names)
    try:
        TopologicalSorter({each.name: _started_at_once(each) for each in spec.templates}).prepare()
    except CycleError as error:
        raise InvalidInput(
            f"templates: these start each other without end: {' -> '.join(error.args[1][::-1])}"
        ) from None


def lint(workflow: Unstructured) -> str | None:
    """Also returns a warning, about something that is allowed but hardly meant."""
    validate(workflow)
    for index, template in enumerate(WorkflowSpec.parse(workflow["spec"]).templates):
        if template.deadline and parse_go_duration(template.deadline) <= timedelta(0):
            return f"templates[{index}].deadline: it has passed before the node begins"
        for number, branch in enumerate(template.conditional_branches):
            path = f"templates[{index}].conditionalBranches[{number}].expression"
            if unknown := syntax.names_in(syntax.parse(branch.expression.strip() or "true")) - _NAMES:
                return f"{path}: {min(unknown)} is always nil; the variables are exitCode and stdout"
            try:
                holds(branch.expression, {"exitCode": 0, "stdout": "x" * 100})
            except syntax.ExpressionError as error:
                return f"{path}: after exit code 0 it would count as false: {error}"
    return None


def template_of(workflow: Unstructured, name: str) -> Template:
    """Checks only this one, so that a mistake elsewhere does not stop a running workflow. Raises InvalidInput."""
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
