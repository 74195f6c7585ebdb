"""The review of a WorkloadSpread itself."""

from collections.abc import Callable
from contextlib import suppress

from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.controllers.spread.validation import check_kind, check_rules, check_target_is_free
from orchestrator.controllers.spread.webhook.dry_run import DRY_RUN, try_patches
from orchestrator.controllers.spread.workload_kinds import WorkloadKinds
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects import spreads
from orchestrator.kube.objects.admission import AdmissionRequest, Denied
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.kube.objects.spreads import SPREAD, Spread

_PROBE_ANNOTATION = "orchestrator.dev/probe"
_PROBE_DENIAL = "the probe has arrived"


def is_called(api: KubeApi, namespace: str) -> bool:
    """Whether the API server calls this webhook, found by a dry run of a spread that the webhook always denies."""
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "orchestrator-probe"}
    probe = SPREAD.new(
        {"generateName": "probe-", "annotations": {_PROBE_ANNOTATION: ""}},
        spec={"targetRef": target, "subsets": [{"name": "a"}]},
    )
    try:
        api.request("POST", SPREAD.path(namespace=namespace), probe, DRY_RUN)
    except KubeError as error:
        if _is_probe_denial(error):
            return True
        raise
    return False


def _is_probe_denial(error: KubeError) -> bool:
    """The API server passes on only a denial's code and message, and ours shares its code with every invalid object."""
    return _PROBE_DENIAL in error.answer


class SpreadReviews:
    def __init__(
        self, api: KubeApi, kinds: WorkloadKinds, recovery_seconds: int, note_change: Callable[[str], None]
    ) -> None:
        self._api, self._kinds = api, kinds
        self._recovery_seconds, self._note_change = recovery_seconds, note_change

    def review(self, request: AdmissionRequest[Unstructured, Unstructured | None]) -> None:
        new, old = request["object"], request.get("oldObject")
        if _PROBE_ANNOTATION in annotations_of(new):
            raise Denied(_PROBE_DENIAL)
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

    def _check_target(self, spread: Spread, old: Unstructured | None) -> None:
        identity = spread.spec.target_ref.identity
        check_kind(spread, self._kinds)
        if any(before.spec.target_ref.identity != identity for before in spreads.in_force([old] if old else [])):
            raise InvalidInput("targetRef: its group, kind and name cannot be changed")
        check_target_is_free(spread, self._api.items(SPREAD, spread.namespace))
