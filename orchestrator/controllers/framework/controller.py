"""Registers the framework controller."""

import re

from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework.spec import NAME_PATTERN, FrameworkSpec
from orchestrator.controllers.framework import config, events
from orchestrator.controllers.framework.outline import draw
from orchestrator.controllers.framework.reconcile import reconcile
from orchestrator.controllers.framework.watches import CONFIG_MAP_WATCH, FRAMEWORK_WATCH, POD_WATCH
from orchestrator.kube import coexistence
from orchestrator.kube.install import crds
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, EVENT, POD
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Backoff, Controller, Permission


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


CONTROLLER = Controller("framework", Backoff(first=0.5, cap=10))
CONTROLLER.reconciler(FRAMEWORK_WATCH)(reconcile)
CONTROLLER.watch(CONFIG_MAP_WATCH, POD_WATCH)
CONTROLLER.configure = lambda: config.current().address
CONTROLLER.install(lambda: [definition()])
CONTROLLER.allow(
    Permission(FRAMEWORK, "get patch delete"),
    *(Permission(kind, "get create delete") for kind in (CONFIG_MAP, POD)),
    *(Permission(kind, "update", "finalizers") for kind in (FRAMEWORK, CONFIG_MAP)),
    Permission(POD, "get", "log"),
    Permission(EVENT, "create"),
)
CONTROLLER.page("Frameworks", FRAMEWORK, draw)
CONTROLLER.validators[FRAMEWORK] = validate
CONTROLLER.check(lambda api: coexistence.warnings(api, ORIGINAL, FRAMEWORK))
CONTROLLER.export(*events.METRICS)
