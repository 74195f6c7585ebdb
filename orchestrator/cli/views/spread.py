"""A WorkloadSpread as a bar for each subset."""

from math import ceil

from orchestrator.api.errors import InvalidInput
from orchestrator.api.spread import Subset
from orchestrator.cli.output import table_lines
from orchestrator.cli.views.screen import Picture
from orchestrator.controllers.spread.spreads import Spread
from orchestrator.controllers.spread.workloads import BUILT_IN, MIRRORED
from orchestrator.kube.api import KubeApi
from orchestrator.kube.objects import Object, full_name_of

_BAR = 20


def picture(api: KubeApi, obj: Object) -> Picture:
    facts = [("WorkloadSpread:", full_name_of(obj))]
    try:
        spread = Spread.parse(obj)
    except InvalidInput as error:
        return Picture(table_lines([*facts, ("Invalid:", str(error))]), is_final=True)
    spec, status = spread.spec, obj.get("status", {})
    strategy = "Fixed"
    if spec.patience:
        strategy = f"Adaptive: a pod that cannot be scheduled for {spec.patience} s moves on"
    elif spec.schedule_strategy.type == "Adaptive":
        strategy = "Fixed, because Adaptive needs adaptive.rescheduleCriticalSeconds"
    target = spec.target_ref
    kind = BUILT_IN.get(target.identity[:2])
    is_missing = kind is not None and kind in MIRRORED and api.get(kind, target.name, spread.namespace) is None
    facts += [("Target:", f"{target.kind} {target.name}" + " (not found)" * is_missing), ("Strategy:", strategy)]
    if status.get("observedGeneration") != obj["metadata"]["generation"]:
        facts.append(("Status:", "behind the spec; is `orchestrator up --controllers spread` running?"))
    counted = {each["name"]: each for each in status.get("subsetStatuses") or []}
    longest = max((each["replicas"] + max(each["missingReplicas"], 0) for each in counted.values()), default=0)
    rows = [_row(spread, subset, counted.get(subset.name), min(1, _BAR / max(longest, 1))) for subset in spec.subsets]
    lines = [*table_lines(facts), "", *table_lines([("SUBSET", "PODS", "CAP", "", "STATE"), *rows])]
    if len(versions := status.get("versionedSubsetStatuses") or {}) > 1:
        names = [subset.name for subset in spec.subsets]
        held = {version: {each["name"]: each["replicas"] for each in listed} for version, listed in versions.items()}
        by_version = [(version, *(str(pods.get(name, 0)) for name in names)) for version, pods in held.items()]
        lines += ["", *table_lines([("VERSION", *names), *by_version])]
    return Picture(lines, is_final=False)


def _row(spread: Spread, subset: Subset, counted: Object | None, scale: float) -> tuple[str, ...]:
    cap = "none" if subset.max_replicas is None else str(subset.max_replicas)
    if counted is None:
        return subset.name, "-", cap, "", ""
    pods, free = counted["replicas"], counted["missingReplicas"]
    bar = "█" * ceil(pods * scale) + "░" * ceil(max(free, 0) * scale)
    states = ["open" if free < 0 else f"{free} free" if free else "full"]
    if subset.name in spread.closed:
        states = [f"unschedulable since {spread.conditions[subset.name].get('lastTransitionTime')}"]
    states += [
        f"{len(counted[f'{doing}Pods'])} {doing}" for doing in ("creating", "deleting") if counted.get(f"{doing}Pods")
    ]
    return subset.name, str(pods), cap, bar, ", ".join(states)
