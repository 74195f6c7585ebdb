"""Registers a controller that has yet to be written in the SDK's own terms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.engine.backoff import Backoff
from orchestrator.engine.outcomes import Outcome
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.cluster import Cluster
from orchestrator.sdk.context import Context
from orchestrator.sdk.controller import Controller, Reconciler


def from_fields(
    name: str,
    backoff: Backoff,
    watches: Sequence[Watch[Any, Any]],
    reconcile: Callable[[Context, Cluster], Outcome],
    steps: tuple[str, ...] = ("sync",),
    **fields: Any,
) -> Controller:
    made = Controller(name, backoff)
    kind = fields.pop("primary", watches[0].kind)
    made.reconcilers[""] = Reconciler("", kind, steps, lambda _, context: reconcile(context, context.cluster))
    made.watch(*(replace(each, wakes_writer=name != "framework") for each in watches))
    made.allow(*fields.pop("permissions"))
    made.install(fields.pop("crds"))
    made.install(fields.pop("policies", list))
    classes = fields.pop("priority_classes", ())
    made.install(lambda: list(classes))
    made.export(*fields.pop("metrics"))
    made.metrics |= fields.pop("gauges", {})
    made.check(fields.pop("warnings"))
    made.check(fields.pop("facts", lambda _: []), is_warning=False)
    made.await_installed = fields.pop("await_policies", made.await_installed)
    if page := fields.pop("page", None):
        made.page(*page)
    vars(made).update(fields)
    return made
