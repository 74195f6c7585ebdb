"""Nodes that keep one of Chaos Mesh's objects for as long as they live: a fault, a Schedule or a StatusCheck."""

from collections.abc import Sequence
from datetime import datetime

from orchestrator.api.workflow import NodeSpec
from orchestrator.controllers.workflow import ancestors, manifests
from orchestrator.controllers.workflow.cached import RESOURCES, CachedResource
from orchestrator.controllers.workflow.conditions import (
    ABORTED,
    ACCOMPLISHED,
    INJECTED,
    Ending,
    is_finished,
    oldest_first,
    set_condition,
)
from orchestrator.controllers.workflow.kinds import GROUP
from orchestrator.controllers.workflow.scope import Scope
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.deletion import BACKGROUND
from orchestrator.kube.objects.meta import condition, is_deleting, is_true, name_of
from orchestrator.kube.objects.shapes import HasConditions, JsonObject, Named, Unstructured

_ONE_SHOT_ACTIONS = ("pod-kill", "container-kill")


def is_one_shot(spec: JsonObject) -> bool:
    """Without a deadline nothing else would ever end such a node."""
    action = (spec.get("podChaos") or {}).get("action")
    return spec["type"] == "PodChaos" and action in _ONE_SHOT_ACTIONS and not spec.get("deadline")


def has_failed(spec: JsonObject, check: HasConditions) -> bool:
    """A continuous check that ends on its duration has not failed just because its last probe did."""
    if (spec.get("statusCheck") or {}).get("mode") == "Continuous":
        return is_true(check, "FailureThresholdExceed")
    return bool(condition(check, "SuccessThresholdExceed")) and not is_true(check, "SuccessThresholdExceed")


class ChaosResource:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._spec = scope, scope.obj["spec"]
        self._cached = RESOURCES[self._spec["type"]]
        self._kind = self._cached.kind
        self._is_check = self._spec["type"] == "StatusCheck"
        self._recorded: str | None = scope.status.get("chaosResource", {}).get("name")

    def sync(self, _: NodeSpec) -> None:
        scope = self._scope
        found: Sequence[CachedResource] = self._find_cached()
        if is_finished(scope.desired):
            self._set_status(found)
            return
        found = found or self._find_live()
        self._set_status(found)
        name = self._recorded or manifests.resource_name(scope.obj)
        last_seen: HasConditions | None = found[0] if found else scope.tombstone_of(name)
        if last_seen:
            self._finish_if_complete(last_seen)
        if found:
            self._delete(found[1:])
        elif not is_finished(scope.desired) and self._may_create():
            ancestors.confirm_running(scope)
            failure = "StatusCheckCreatedFailed" if self._is_check else "ChaosCRCreateFailed"
            create = scope.create_once if is_one_shot(self._spec) else scope.create
            resource, is_new = create(self._kind, manifests.resource_of(scope.obj), failure)
            self._set_status([resource])
            if is_new:
                scope.announce(self._reason("Created"), f"created {self._kind.name} {name_of(resource)}")

    def finish_if_checked_by(self, deadline: datetime) -> bool:
        """A check that completed in time counts, however late a worker comes to look. Returns whether one did."""
        # The cache drops the times of conditions.
        for check in self._find_live()[:1] if self._is_check else []:
            completed = condition(check, "Completed").get("lastTransitionTime")
            if completed and datetime.fromisoformat(completed) < deadline:
                self._finish_if_complete(check)
        return is_finished(self._scope.desired)

    def clean_up(self, live: bool) -> None:
        self._delete(self._find_live() if live else self._find_cached())

    def _find_cached(self) -> list[CachedResource]:
        """The one to keep comes first."""
        found = self._scope.owned(self._cached, filter(None, [self._recorded]))
        return sorted(oldest_first(found.values()), key=is_deleting)

    def _find_live(self) -> list[Unstructured]:
        found = self._scope.owned_live(
            self._kind, filter(None, [self._recorded, manifests.resource_name(self._scope.obj)])
        )
        return sorted(oldest_first(found.values()), key=is_deleting)

    def _may_create(self) -> bool:
        """A one-shot fault that vanished may already have been injected."""
        return not (self._recorded and is_one_shot(self._spec)) or self._scope.is_confirmed_gone(self._recorded)

    def _set_status(self, found: Sequence[Named]) -> None:
        status = self._scope.status
        if self._is_check:
            if not is_true(self._scope.desired, ACCOMPLISHED):
                set_condition(status, ACCOMPLISHED, False)
            return
        set_condition(status, INJECTED, bool(found), "ChaosCRCreated" if found else "ChaosCRNotExists")
        if found:
            status["chaosResource"] = {"apiGroup": GROUP, "kind": self._kind.name, "name": name_of(found[0])}
        elif is_finished(self._scope.desired):
            status.pop("chaosResource", None)

    def _finish_if_complete(self, resource: HasConditions) -> None:
        scope = self._scope
        if is_one_shot(self._spec) and is_true(resource, "AllInjected"):
            set_condition(scope.status, ACCOMPLISHED, True)
        elif self._is_check and is_true(resource, "Completed"):
            if self._spec.get("abortWithStatusCheck") and has_failed(self._spec, resource):
                # The workflow first: once this node is seen to be finished, a Serial parent would go on.
                if workflow := ancestors.own_workflow(scope):
                    scope.abort(workflow)
                set_condition(scope.status, ABORTED, True, Ending.CHECK_FAILED.reason)
            set_condition(scope.status, ACCOMPLISHED, True, "StatusCheckCompleted")

    def _delete(self, objects: Sequence[Named]) -> None:
        for obj in objects:
            described = f"{self._kind.name} {name_of(obj)}"
            try:
                if not is_deleting(obj) and self._scope.cluster.delete(self._kind, obj, **BACKGROUND):
                    self._scope.announce(self._reason("Deleted"), f"deleted {described}")
            except KubeError as error:
                reason = "StatusCheckDeletedFailed" if self._is_check else "ChaosCRDeleteFailed"
                self._scope.announce(reason, f"cannot delete {described}: {error.cause}", warning=True)
                raise

    def _reason(self, what: str) -> str:
        return ("StatusCheck" if self._is_check else "ChaosCR") + what
