"""A WorkloadSpread as a bar for each subset."""

from math import ceil

from orchestrator.api.errors import InvalidInput
from orchestrator.api.sketch import Bar
from orchestrator.api.spread import Subset
from orchestrator.cli.views.output import table_lines
from orchestrator.cli.views.screen import Description
from orchestrator.controllers.spread.outline import bars_of
from orchestrator.controllers.spread.workloads import BUILT_IN, CACHED
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.kube.objects.spreads import Spread

_BAR = 20


def describe(api: KubeApi, obj: Unstructured) -> Description:
    facts = [("WorkloadSpread:", full_name_of(obj))]
    try:
        spread = Spread.parse(obj)
    except InvalidInput as error:
        return Description(table_lines([*facts, ("Invalid:", str(error))]), is_final=True)
    spec, status = spread.spec, obj.get("status") or {}
    strategy = "Fixed"
    if spec.patience:
        strategy = f"Adaptive: a pod that cannot be scheduled for {spec.patience} s moves on"
    elif spec.schedule_strategy.type == "Adaptive":
        strategy = "Fixed, because Adaptive needs adaptive.rescheduleCriticalSeconds"
    target = spec.target_ref
    kind = BUILT_IN.get(target.identity[:2])
    is_missing = kind is not None and kind in CACHED and api.get(kind, target.name, spread.namespace) is None
    facts += [("Target:", f"{target.kind} {target.name}" + " (not found)" * is_missing), ("Strategy:", strategy)]
    if status.get("observedGeneration") != obj["metadata"]["generation"]:
        facts.append(("Status:", "behind the spec; is `orchestrator up --controllers spread` running?"))
    bars = bars_of(spread)
    scale = min(1, _BAR / max((bar.size or bar.filled or 1 for bar in bars), default=1))
    rows = [_row(subset, bar, scale) for subset, bar in zip(spec.subsets, bars, strict=True)]
    lines = [*table_lines(facts), "", *table_lines([("SUBSET", "PODS", "CAP", "", "STATE"), *rows])]
    if len(versions := status.get("versionedSubsetStatuses") or {}) > 1:
        names = [subset.name for subset in spec.subsets]
        held = {version: {each["name"]: each["replicas"] for each in listed} for version, listed in versions.items()}
        by_version = [(version, *(str(pods.get(name, 0)) for name in names)) for version, pods in held.items()]
        lines += ["", *table_lines([("VERSION", *names), *by_version])]
    return Description(lines, is_final=False)


def _row(subset: Subset, bar: Bar, scale: float) -> tuple[str, ...]:
    cap = "none" if subset.max_replicas is None else str(subset.max_replicas)
    drawn = "█" * ceil(bar.filled * scale) + "░" * ceil(((bar.size or bar.filled) - bar.filled) * scale)
    return subset.name, str(bar.filled) if bar.state else "-", cap, drawn, bar.state
