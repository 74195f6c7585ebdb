"""A plan's forecast in words, which the command line and the dashboard share."""

import math
from datetime import timedelta

from orchestrator.api.disruption.plan import ExpectedOutage, Plan
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import counted

_HOUR = 3600


def summary(plan: Plan) -> list[tuple[str, list[str]]]:
    """Each label with its lines. Empty for a plan that a worker of an earlier release made."""
    if (forecast := plan.forecast) is None:
        return []
    bound = "at least" if forecast.unmeasured else "about"
    hours, blockers = forecast.extra_machine_hours, sum(not each.overridden for each in plan.blockers)
    amount = f"{hours:.2g}" if hours < 10 else f"{hours:.0f}"
    rows = [
        ("Duration", [f"{bound} {_rounded(forecast.seconds)}"]),
        ("Extra machines", [f"{bound} {amount} machine-hours" if hours else "none"]),
        ("Outages", [_outages(forecast.outages)]),
        ("Blockers", [f"{blockers}, which the forecast takes to be cleared"] if blockers else []),
        ("Based on", forecast.measured or ["no measurement of this cluster"]),
        ("Not measured", forecast.unmeasured),
    ]
    return [(label, lines) for label, lines in rows if lines]


def length_of(outage: ExpectedOutage) -> str:
    if outage.seconds is None:
        return "a time that is not measured"
    return f"{'at least' if outage.is_lower_bound else 'about'} {_rounded(outage.seconds)}"


def _outages(outages: list[ExpectedOutage]) -> str:
    if not outages:
        return "none expected"
    longest = max(outages, key=lambda each: each.seconds or 0)
    if len(outages) == 1:
        return f"{longest.workload}, for {length_of(longest)}"
    if longest.seconds is None:
        return f"{counted(len(outages), 'workload')}, for times that are not measured"
    return f"{counted(len(outages), 'workload')}; the longest is {longest.workload}, for {length_of(longest)}"


def _rounded(seconds: float) -> str:
    unit = 60 if seconds >= _HOUR else 1
    return format_duration(timedelta(seconds=math.floor(seconds / unit + 0.5) * unit or 1))
