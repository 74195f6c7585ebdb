"""Nodes that keep one of Chaos Mesh's objects for as long as they live: a fault, a Schedule or a StatusCheck."""

from datetime import datetime

from orchestrator.api.workflow import NodeSpec
from orchestrator.controllers.workflow import ancestors, manifests
from orchestrator.controllers.workflow.conditions import (
    ABORTED,
    ACCOMPLISHED,
    CHECK_FAILED,
    INJECTED,
    is_finished,
    set_condition,
)
from orchestrator.controllers.workflow.kinds import GROUP, MADE
from orchestrator.controllers.workflow.node_types.arrangement import oldest_first
from orchestrator.controllers.workflow.scope import Scope
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import condition, is_deleting, is_true, name_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cluster import BACKGROUND

_ONE_SHOT_ACTIONS = ("pod-kill", "container-kill")


def is_one_shot(spec: Object) -> bool:
    """Without a deadline nothing else would ever end such a node."""
    action = (spec.get("podChaos") or {}).get("action")
    return spec["type"] == "PodChaos" and action in _ONE_SHOT_ACTIONS and not spec.get("deadline")


def has_failed(spec: Object, check: Object) -> bool:
    """A continuous check that ends on its duration has not failed just because its last probe did."""
    if (spec.get("statusCheck") or {}).get("mode") == "Continuous":
        return is_true(check, "FailureThresholdExceed")
    return bool(condition(check, "SuccessThresholdExceed")) and not is_true(check, "SuccessThresholdExceed")


class Keeper:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._spec = scope, scope.obj["spec"]
        self._kind = MADE[self._spec["type"]]
        self._is_check = self._spec["type"] == "StatusCheck"
        self._recorded = scope.status.get("chaosResource", {}).get("name")

    def tend(self, _: NodeSpec) -> None:
        scope = self._scope
        found = self._find(live=False)
        if is_finished(scope.draft):
            self._show(found)
            return
        found = found or self._find(live=True)
        self._show(found)
        if last := found[0] if found else scope.last_word(self._recorded or manifests.made_name(scope.obj)):
            self._judge(last)
        if found:
            self._delete(found[1:])
        elif not is_finished(scope.draft) and self._may_make_again():
            ancestors.clear(scope)
            failure = "StatusCheckCreatedFailed" if self._is_check else "ChaosCRCreateFailed"
            make = scope.make_once if is_one_shot(self._spec) else scope.make
            made, is_new = make(self._kind, manifests.made_by(scope.obj), failure)
            self._show([made])
            if is_new:
                scope.announce(self._reason("Created"), f"created {self._kind.name} {name_of(made)}")

    def judge_check_by(self, deadline: datetime) -> bool:
        """A check that completed in time counts, however late a worker comes to look. Returns whether one did."""
        for check in self._find(live=True)[:1] if self._is_check else []:
            completed = condition(check, "Completed").get("lastTransitionTime")
            if completed and datetime.fromisoformat(completed) < deadline:
                self._judge(check)
        return is_finished(self._scope.draft)

    def clean_up(self, live: bool) -> None:
        self._delete(self._find(live))

    def _find(self, live: bool) -> list[Object]:
        """The one to keep comes first."""
        expected = [*filter(None, [self._recorded]), *([manifests.made_name(self._scope.obj)] if live else [])]
        return sorted(oldest_first(self._scope.owned(self._kind, expected, live).values()), key=is_deleting)

    def _may_make_again(self) -> bool:
        """A one-shot fault that vanished may already have struck."""
        return not (self._recorded and is_one_shot(self._spec)) or self._scope.has_been_heard_out(self._recorded)

    def _show(self, found: list[Object]) -> None:
        status = self._scope.status
        if self._is_check:
            if not is_true(self._scope.draft, ACCOMPLISHED):
                set_condition(status, ACCOMPLISHED, False)
            return
        set_condition(status, INJECTED, bool(found), "ChaosCRCreated" if found else "ChaosCRNotExists")
        if found:
            status["chaosResource"] = {"apiGroup": GROUP, "kind": self._kind.name, "name": name_of(found[0])}
        elif is_finished(self._scope.draft):
            status.pop("chaosResource", None)

    def _judge(self, made: Object) -> None:
        scope = self._scope
        if is_one_shot(self._spec) and is_true(made, "AllInjected"):
            set_condition(scope.status, ACCOMPLISHED, True)
        elif self._is_check and is_true(made, "Completed"):
            if self._spec.get("abortWithStatusCheck") and has_failed(self._spec, made):
                # The workflow first: once this node is seen to be finished, a Serial parent would go on.
                if workflow := ancestors.own_workflow(scope):
                    scope.abort(workflow)
                set_condition(scope.status, ABORTED, True, CHECK_FAILED.reason)
            set_condition(scope.status, ACCOMPLISHED, True, "StatusCheckCompleted")

    def _delete(self, objects: list[Object]) -> None:
        for obj in objects:
            called = f"{self._kind.name} {name_of(obj)}"
            try:
                if not is_deleting(obj) and self._scope.cluster.delete(self._kind, obj, **BACKGROUND):
                    self._scope.announce(self._reason("Deleted"), f"deleted {called}")
            except KubeError as error:
                reason = "StatusCheckDeletedFailed" if self._is_check else "ChaosCRDeleteFailed"
                self._scope.announce(reason, f"cannot delete {called}: {error.cause}", warning=True)
                raise

    def _reason(self, what: str) -> str:
        return ("StatusCheck" if self._is_check else "ChaosCR") + what
