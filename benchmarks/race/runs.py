"""One entrant replaces one fleet."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.race.clusters import add_workloads
from benchmarks.race.observer import Observer, watching
from benchmarks.support.rig import cpu_seconds

_CHECK_SECONDS = 5


def add_options(parser, patience):
    parser.add_argument("--timeline", action="store_true", help="print when each node reached each stage")
    parser.add_argument("--log", type=Path, metavar="FILE", help="append our processes' logs to this file")
    parser.add_argument(
        "--patience", type=float, default=patience, metavar="SECONDS", help="give a run up after this long"
    )


def run(entrant_class, fleet, extra, seed, options):
    """Returns the figures. `failure` says why, if they are those of a rotation that did not end."""
    # The control plane shares its cores with the entrant, and takes less of them with fewer collections.
    os.environ.setdefault("GOGC", "400")
    with entrant_class.new_cluster(fleet, extra) as cluster:
        add_workloads(cluster, seed)
        entrant = entrant_class(cluster)
        with entrant.installed(), ExitStack() as stack:
            forecasts = entrant.forecasts()
            observer = Observer(fleet.workloads(), cluster.old_nodes)
            lock = stack.enter_context(watching(cluster.api, observer.notes(cluster.machine_kind)))
            processes = entrant.processes | cluster.plane.processes_by_name()
            before = _cpu(processes)
            with lock:
                observer.begin(time.monotonic())
            entrant.start()
            failure = _await_end(entrant, observer, options.patience)
            spent = {name: round(seconds - before[name], 1) for name, seconds in _cpu(processes).items()}
            with lock:
                figures = observer.figures(time.monotonic())
                if options.timeline:
                    print("\n".join(observer.timeline()))
            if options.log:
                with options.log.open("a") as file:
                    file.write(entrant.log())
    return {"machines": cluster.source, **figures, **forecasts, "failure": failure, "cpu": spent}


def _await_end(entrant, observer, patience):
    began = checked = time.monotonic()
    while observer.ended is None:
        time.sleep(0.1)
        if time.monotonic() > began + patience:
            return f"not done after {patience:.0f} s"
        if time.monotonic() > checked + _CHECK_SECONDS:
            checked = time.monotonic()
            entrant.cluster.plane.check_alive()
            if failure := entrant.failure():
                return failure
    return None


def _cpu(processes):
    own = os.times()
    return {
        **{name: cpu_seconds([each]) for name, each in processes.items()},
        "command lines": own.children_user + own.children_system,
        "simulation and observer": own.user + own.system,
    }


def describe(result):
    text = (
        f"{result['seconds']:.1f} s; outage {result['outage_doubled']:.1f} s of workloads that can be doubled and "
        f"{result['outage_other']:.1f} s of others; {result['moves_per_pod']:.2f} moves per pod; "
        f"{result['machine_seconds']:.0f} extra machine-seconds, {result['peak_extra']} machines at most"
    )
    if result.get("forecast_seconds"):
        text += f"; forecast {result['forecast_seconds']:.0f} s, and {result['first_forecast_seconds']:.0f} s at first"
    if result["peak_extra"] > result["extra"]:
        text += f"; OVER ITS ALLOWANCE of {result['extra']}"
    if result["failure"]:
        text += f"; UNFINISHED: {result['failure']}"
    return text


def describe_cpu(result):
    spent = ", ".join(f"{name} {seconds:.1f}" for name, seconds in result["cpu"].items())
    return f"CPU seconds: {spent}; {sum(result['cpu'].values()) / result['seconds']:.2f} cores in all"
