"""Registers the framework controller."""

import re

from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework.spec import NAME_PATTERN, FrameworkSpec
from orchestrator.controllers.framework import config, events
from orchestrator.controllers.framework.outline import draw
from orchestrator.controllers.framework.reconcile import reconcile
from orchestrator.controllers.framework.watches import WATCHES
from orchestrator.kube import coexistence
from orchestrator.kube.install import crds
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, EVENT, POD
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Backoff
from orchestrator.sdk.fields import from_fields


def definition() -> JsonObject:
    outcome = ".status.attemptStatus.completionStatus"
    columns = {
        "State": ".status.state",
        "Attempt": ".status.attemptStatus.id",
        "Code": f"{outcome}.code",
        "Phrase": f"{outcome}.phrase",
    }
    spec = crds.schema_of(FrameworkSpec, strict=True)
    return crds.definition(FRAMEWORK, spec, crds.ANYTHING, columns, name={"pattern": NAME_PATTERN})


def validate(framework: Unstructured) -> str | None:
    if not re.fullmatch(NAME_PATTERN, framework["metadata"].get("name") or framework["metadata"]["generateName"]):
        raise InvalidInput("metadata.name: use only lower-case letters and digits, and at most 63")
    frameworks.options_of(framework)
    for index, role in enumerate(FrameworkSpec.parse(framework["spec"], strict=True).task_roles):
        if (role.task.pod.get("spec") or {}).get("restartPolicy", "Always") == "Always":
            return f"taskRoles[{index}].task.pod.spec: with restartPolicy Always, the default, the task never ends"
    return None


ORIGINAL = coexistence.Original("frameworkcontroller", "scale FrameworkController to 0 replicas")

CONTROLLER = from_fields(
    name="framework",
    backoff=Backoff(first=0.5, cap=10),
    watches=WATCHES,
    reconcile=reconcile,
    primary=FRAMEWORK,
    crds=lambda: [definition()],
    configure=lambda: config.current().address,
    permissions=(
        Permission(FRAMEWORK, "get list watch patch delete"),
        Permission(FRAMEWORK, "update", "finalizers"),
        Permission(CONFIG_MAP, "get list watch create delete"),
        Permission(CONFIG_MAP, "update", "finalizers"),
        Permission(POD, "get list watch create delete"),
        Permission(POD, "get", "log"),
        Permission(EVENT, "create"),
    ),
    page=("Frameworks", frameworks.FRAMEWORK, draw),
    validators={FRAMEWORK: validate},
    warnings=lambda api: coexistence.warnings(api, ORIGINAL, FRAMEWORK),
    metrics=events.METRICS,
)
