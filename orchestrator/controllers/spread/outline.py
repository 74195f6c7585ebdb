"""A WorkloadSpread as a bar for each subset."""

from collections.abc import Sequence

from orchestrator.api.sketch import Bar, Sketch, Tone
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.kube.objects.spreads import Spread, SubsetStatus


def bars_of(spread: Spread) -> list[Bar]:
    """One without a state has not been counted yet."""
    counted = {each["name"]: each for each in spread.subset_statuses}
    return [
        _bar(spread, counted[subset.name]) if subset.name in counted else Bar(subset.name, "", "idle")
        for subset in spread.spec.subsets
    ]


def _bar(spread: Spread, counted: SubsetStatus) -> Bar:
    name, pods, free = counted["name"], counted["replicas"], counted["missingReplicas"]
    states = ["open" if free < 0 else f"{free} free" if free else "full"]
    tone: Tone = "busy" if free else "good"
    if name in spread.closed:
        states, tone = [f"unschedulable since {spread.conditions[name].get('lastTransitionTime')}"], "bad"
    pending = {"creating": counted.get("creatingPods"), "deleting": counted.get("deletingPods")}
    states += [f"{len(names)} {doing}" for doing, names in pending.items() if names]
    return Bar(name, ", ".join(states), tone, filled=pods, size=None if free < 0 else pods + free)


def draw(obj: Unstructured, _: Sequence[object]) -> Sketch:
    spread = Spread.parse(obj)
    bars, target = bars_of(spread), spread.spec.target_ref
    state = f"{sum(bar.filled for bar in bars)} pods"
    return Sketch(state, "warn" if spread.closed else "good", f"{target.kind} {target.name}", bars=bars)
