"""Registers the framework controller."""

from orchestrator.api.framework import NAME_PATTERN, FrameworkSpec
from orchestrator.controllers.framework import config, news
from orchestrator.controllers.framework.reconcile import STEP, reconcile
from orchestrator.controllers.framework.watches import WATCHES
from orchestrator.engine.ledger import Queue
from orchestrator.engine.outcomes import Backoff
from orchestrator.kube import crds, rivals
from orchestrator.kube.controller import Controller, Permission
from orchestrator.kube.frameworks import FRAMEWORK
from orchestrator.kube.objects import CONFIG_MAP, EVENT, POD, Object


def definition() -> Object:
    outcome = ".status.attemptStatus.completionStatus"
    columns = {
        "State": ".status.state",
        "Attempt": ".status.attemptStatus.id",
        "Code": f"{outcome}.code",
        "Phrase": f"{outcome}.phrase",
    }
    spec = crds.schema_of(FrameworkSpec, strict=True)
    return crds.definition(FRAMEWORK, spec, crds.ANYTHING, columns, name={"pattern": NAME_PATTERN})


CONTROLLER = Controller(
    queue=Queue("framework", (STEP,), Backoff(first=0.5, cap=10)),
    watches=WATCHES,
    reconcile=reconcile,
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
    warnings=lambda api: rivals.warnings(api, FRAMEWORK),
    metrics=news.METRICS,
)
