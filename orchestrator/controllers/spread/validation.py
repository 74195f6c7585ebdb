"""The rules that a WorkloadSpread must keep, beyond being readable."""

from collections.abc import Iterable

from orchestrator.api.errors import InvalidInput
from orchestrator.api.spread import SpreadSpec
from orchestrator.controllers.spread.workload_kinds import CONFIGURATION, WorkloadKinds
from orchestrator.controllers.spread.workloads import CACHED, has_ordinals
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.kube.objects.spread_injection import injected
from orchestrator.kube.objects.spreads import Mark, Spread, in_force

# Left for the last pod to be deleted and made again before the first subset recovers.
_MARGIN_SECONDS = 5


def check_rules(spec: SpreadSpec, recovery_seconds: int) -> None:
    """Those that need no cluster. Raises InvalidInput, naming the field."""
    _check_caps(spec)
    _check_strategy(spec, recovery_seconds)
    pods_from({"metadata": {}, "spec": {}}, spec)


def check_kind(spread: Spread, kinds: WorkloadKinds) -> None:
    """Raises InvalidInput unless a spread may target this kind of workload."""
    group, kind = spread.spec.target_ref.group_kind
    if kinds.allows((group, kind)):
        return
    for known in CACHED:
        if known.name.lower() == kind.lower() and "." not in group:
            raise InvalidInput(f"targetRef: write it as apiVersion {known.api_version} and kind {known.name}")
    raise InvalidInput(f"targetRef: {kind} of {group!r} is not built in, nor listed in the ConfigMap {CONFIGURATION}")


def check_target_is_free(spread: Spread, in_namespace: Iterable[Unstructured]) -> None:
    """Raises InvalidInput if another spread is in force for the same workload."""
    for other in in_force(in_namespace):
        if other.name != spread.name and other.spec.target_ref.identity == spread.spec.target_ref.identity:
            raise InvalidInput(f"targetRef: the WorkloadSpread {other.name} already has this target")


def pods_from(template: JsonObject, spec: SpreadSpec) -> list[JsonObject]:
    """What each subset would make of the template. Raises InvalidInput."""
    pods = []
    for index, subset in enumerate(spec.subsets):
        try:
            for part in subset.patch.keys() & {"metadata", "spec"}:
                if not isinstance(subset.patch[part], dict):
                    raise InvalidInput(f"{part}: must be a mapping")
            for field in ("labels", "annotations"):
                values = subset.patch.get("metadata", {}).get(field) or {}
                if not isinstance(values, dict) or not all(isinstance(each, str | None) for each in values.values()):
                    raise InvalidInput(f"metadata.{field}: each value must be text; put it in quotes")
            pods.append(injected(template, subset, Mark("", subset.name)))
        except InvalidInput as error:
            raise InvalidInput(f"subsets[{index}].patch.{error}") from None
    return pods


def _check_caps(spec: SpreadSpec) -> None:
    capped = [(index, subset) for index, subset in enumerate(spec.subsets) if subset.max_replicas is not None]
    for index, subset in capped:
        if (subset.percentage is None) != (capped[0][1].percentage is None):
            raise InvalidInput(f"subsets[{index}].maxReplicas: caps are all numbers or all percentages")
        if subset.percentage is not None and has_ordinals(spec.target_ref):
            raise InvalidInput(f"subsets[{index}].maxReplicas: a StatefulSet takes no percentage")
    share = sum(subset.percentage or 0 for subset in spec.subsets)
    if share > 100:
        raise InvalidInput(f"subsets: the percentages add up to {share}, which is over 100")
    if spec.subsets[-1].percentage is not None and share != 100:
        raise InvalidInput(f"subsets: the percentages add up to {share}; make that 100, or leave the last uncapped")


def _check_strategy(spec: SpreadSpec, recovery_seconds: int) -> None:
    strategy, moves = spec.schedule_strategy, len(spec.subsets) - 1
    if strategy.adaptive is None:
        return
    if strategy.type != "Adaptive":
        raise InvalidInput("scheduleStrategy.adaptive: it needs the type Adaptive")
    if moves and spec.subsets[-1].max_replicas is not None:
        raise InvalidInput(f"subsets[{moves}].maxReplicas: under Adaptive the last subset must take any number")
    if moves and spec.patience > (limit := (recovery_seconds - _MARGIN_SECONDS) // moves):
        raise InvalidInput(
            f"scheduleStrategy.adaptive.rescheduleCriticalSeconds: at most {limit} with {moves + 1} subsets, so that a "
            f"pod reaches the last before the first recovers; raise ORCHESTRATOR_SPREAD_RECOVERY_SECONDS for more"
        )
