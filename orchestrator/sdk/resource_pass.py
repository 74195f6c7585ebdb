"""A pass over an object of a `Resource`: parse it, hold its finalizer, call the reconciler, and save the status."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import orjson
from pydantic import ValidationError

from orchestrator.api.errors import Unreadable
from orchestrator.api.model import explain
from orchestrator.engine.outcomes import Done, Outcome, Retry
from orchestrator.engine.work_queue import Fenced
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound
from orchestrator.kube.objects.meta import condition, full_name_of, is_deleting
from orchestrator.kube.objects.shapes import JsonObject, Patch, Unstructured
from orchestrator.sdk.context import Context
from orchestrator.sdk.resource import CONDITIONS, OBSERVED_GENERATION, Object, Resource, with_condition

# Flux and other tools that follow the kstatus convention take this condition for a failure.
STALLED, INVALID_SPEC, FAILED = "Stalled", "InvalidSpec", "ReconcileFailed"
_FAILURES_BEFORE_STALLING = 3

Handler = Callable[[Object[Any, Any], Context], Outcome]


@dataclass
class ResourcePass:
    resource: Resource[Any, Any]
    finalizer: str
    reconcile: Handler | None = None
    finalize: Handler | None = None

    def __call__(self, obj: Unstructured, context: Context) -> Outcome:
        try:
            outcome = self._run(obj, context)
        except Exception as error:
            outcome = Retry(error)
            self._note_raising(obj, context, error)
        if isinstance(outcome, Retry) and not isinstance(outcome.error, Conflict | Fenced):
            context.event(FAILED, _shown(outcome.error), warning=True)
        return outcome

    def _note_raising(self, obj: Unstructured, context: Context, error: Exception) -> None:
        """Only once, since the writes of a pass that fails wake its key."""
        is_lasting = context.failures >= _FAILURES_BEFORE_STALLING and not isinstance(error, Unreadable | Fenced)
        if is_lasting and condition(obj, STALLED).get("reason") != FAILED:
            with suppress(KubeError):
                self._stall(obj, context, FAILED, _shown(error))

    def _run(self, obj: Unstructured, context: Context) -> Outcome:
        is_held = self.finalizer in obj["metadata"].get("finalizers", [])
        if is_deleting(obj) and not (is_held and self.finalize):
            # An earlier version of the controller may have had a finalizer.
            return self._release(obj, context)
        try:
            spec = self.resource.spec.model_validate_json(orjson.dumps(obj.get("spec") or {}))
        except ValidationError as error:
            self._stall(obj, context, INVALID_SPEC, cause := explain(error, self.resource.spec))
            context.event(INVALID_SPEC, cause, warning=True)
            return Done()
        if self.finalize and not is_held:
            finalizers = [*obj["metadata"].get("finalizers", []), self.finalizer]
            obj = context.cluster.merge(self.resource.kind, obj, {"metadata": {"finalizers": finalizers}})

        stored = obj.get("status") or {}
        conditions = [each for each in stored.get(CONDITIONS) or [] if not _is_our_stall(each)]
        given = Object(obj["metadata"], spec, self._parse_status(obj, stored), conditions, context.now())
        handle = cast(Handler, self.finalize if is_deleting(obj) else self.reconcile)
        outcome = handle(given, context)
        if not isinstance(outcome, Outcome):
            raise TypeError(f"{handle.__name__} must return Done(), Wait(), Poll(), Next() or Retry()")
        if (until := getattr(outcome, "until", None)) is not None and not getattr(until, "tzinfo", None):
            raise TypeError("`until` must be a datetime with a time zone, such as context.now() plus a timedelta")
        if is_deleting(obj) and isinstance(outcome, Done):
            return self._release(obj, context)
        self._save(obj, context, self._status_of(given, stored))
        return outcome

    def _parse_status(self, obj: Unstructured, stored: JsonObject) -> Any:
        own = {name: value for name, value in stored.items() if name in self.resource.status_fields}
        try:
            return self.resource.status.model_validate_json(orjson.dumps(own))
        except ValidationError as error:
            cause = explain(error, self.resource.status)
            raise Unreadable(f"the status of {self.resource.name} {full_name_of(obj)} is faulty: {cause}") from None

    def _status_of(self, given: Object[Any, Any], stored: JsonObject) -> JsonObject:
        """Fields that the model lacks are kept, since a newer version of the controller may have written them."""
        text = given.status.model_dump_json(by_alias=True, warnings=False)
        try:
            self.resource.status.model_validate_json(text)
        except ValidationError as error:
            raise TypeError(f"no pass could read this status: {explain(error, self.resource.status)}") from None
        # A null is stored only where it differs from the default, since leaving it out would bring that back.
        optional, known = self.resource.null_by_default, self.resource.status_fields
        own = {name: value for name, value in orjson.loads(text).items() if value is not None or name not in optional}
        others = {name: value for name, value in stored.items() if name not in known and name != CONDITIONS}
        conditions = {CONDITIONS: given.conditions} if given.conditions else {}
        return {**others, **own, **conditions, OBSERVED_GENERATION: given.generation}

    def _stall(self, obj: Unstructured, context: Context, reason: str, cause: str) -> None:
        stored, generation = obj.get("status") or {}, obj["metadata"]["generation"]
        before = stored.get(CONDITIONS) or []
        conditions = with_condition(before, STALLED, True, reason, cause, generation, context.now())
        self._save(obj, context, {**stored, CONDITIONS: conditions, OBSERVED_GENERATION: generation})

    def _save(self, obj: Unstructured, context: Context, status: JsonObject) -> None:
        if status != obj.get("status"):
            with suppress(NotFound):
                context.cluster.replace_status(self.resource.kind, obj, status)

    def _release(self, obj: Unstructured, context: Context) -> Outcome:
        def without_ours(current: Unstructured) -> Patch | None:
            finalizers = current["metadata"].get("finalizers", [])
            if self.finalizer not in finalizers:
                return None
            return {"metadata": {"finalizers": [each for each in finalizers if each != self.finalizer]}}

        context.cluster.edit(self.resource.kind, obj, without_ours)
        return Done()


def _is_our_stall(found: JsonObject) -> bool:
    return found.get("type") == STALLED and found.get("reason") in (INVALID_SPEC, FAILED)


def _shown(error: Exception) -> str:
    """Whoever reads Events may not know the controller's secrets, and any other error's text may hold one."""
    if isinstance(error, KubeError):
        return error.quoted
    return str(error) if isinstance(error, Unreadable) else f"{type(error).__name__}; the worker's log says more"
