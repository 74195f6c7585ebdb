"""The review of a WorkloadSpread itself."""

from collections.abc import Callable
from contextlib import suppress

from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.controllers.spread import spreads, workloads
from orchestrator.controllers.spread.spreads import SPREAD, Spread
from orchestrator.controllers.spread.validation import check_rules
from orchestrator.controllers.spread.webhook.dry_run import DRY_RUN, try_patches
from orchestrator.controllers.spread.workloads import Catalogue
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.webhook.admission import Denied

_PROBE, _PROBED = "orchestrator.dev/probe", "the probe has arrived"


def is_called(api: KubeApi, namespace: str) -> bool:
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "orchestrator-probe"}
    probe = SPREAD.new(
        {"generateName": "probe-", "annotations": {_PROBE: ""}}, spec={"targetRef": target, "subsets": [{"name": "a"}]}
    )
    try:
        api.request("POST", SPREAD.path(namespace=namespace), probe, DRY_RUN)
    except KubeError as error:
        if _PROBED in error.answer:
            return True
        raise
    return False


def unlisted(spread: Spread) -> InvalidInput:
    group, kind, _ = spread.spec.target_ref.identity
    for known in workloads.CACHED:
        if known.name.lower() == kind.lower() and "." not in group:
            return InvalidInput(f"targetRef: write it as apiVersion {known.api_version} and kind {known.name}")
    return InvalidInput(
        f"targetRef: {kind} of {group!r} is not built in, nor listed in the ConfigMap {workloads.CONFIGURATION}"
    )


class SpreadReviews:
    def __init__(
        self, api: KubeApi, catalogue: Catalogue, recovery_seconds: int, note_change: Callable[[str], None]
    ) -> None:
        self._api, self._catalogue = api, catalogue
        self._recovery_seconds, self._note_change = recovery_seconds, note_change

    def review(self, request: Object) -> None:
        new, old = request["object"], request.get("oldObject")
        if _PROBE in annotations_of(new):
            raise Denied(_PROBED)
        # Whatever is wrong with one that exists, its labels and finalizers must stay editable.
        if old and old.get("spec") == new.get("spec"):
            return
        try:
            spread = Spread.parse(new)
            check_rules(spread.spec, self._recovery_seconds)
            self._check_target(spread, old)
            try_patches(self._api, spread)
        except InvalidInput as error:
            raise Denied(f"spec.{error}") from None
        if not request.get("dryRun"):
            with suppress(Unavailable):
                self._note_change(spread.namespace)

    def _check_target(self, spread: Spread, old: Object | None) -> None:
        identity = spread.spec.target_ref.identity
        if not self._catalogue.allows(identity[:2]):
            raise unlisted(spread)
        if any(before.spec.target_ref.identity != identity for before in spreads.in_force([old] if old else [])):
            raise InvalidInput("targetRef: its group, kind and name cannot be changed")
        for other in spreads.in_force(self._api.items(SPREAD, spread.namespace)):
            if other.name != spread.name and other.spec.target_ref.identity == identity:
                raise InvalidInput(f"targetRef: the WorkloadSpread {other.name} already has this target")
