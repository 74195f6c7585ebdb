"""Each drop-in controller against its original, in turns on one sandbox. An original that is not given is left out."""

import os
import time
from contextlib import redirect_stdout, suppress
from io import StringIO
from statistics import median, quantiles

import pytest

from benchmarks.support.rig import ROUNDS, Observer, verdict
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_NODE
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import is_true, name_of
from orchestrator.kube.objects.spreads import mark_of
from tests.conformance.originals.contest import CONTESTS, ours_instead_of
from tests.controllers.spread.site import OF_JOB, Site
from tests.support.fleet import Fleet
from tests.support.manifests import flows, workflows
from tests.support.manifests.frameworks import framework, role
from tests.support.space import Space
from tests.support.waiting import eventually

OBJECTS, PODS = 200, 1000


def seconds_until_all(space, kind, make, has_ended):
    ended = Observer(space.api, kind, lambda obj, _: obj["metadata"]["namespace"] == space.name and has_ended(obj))
    began = time.monotonic()
    in_parallel(lambda number: space.create(kind, make(f"o{number}")), range(OBJECTS))
    eventually(lambda: len(ended.times) == OBJECTS, 600)
    ended.close()
    return {"seconds": max(ended.times.values()) - began}


def frameworks(space):
    """Their pods name a node, or the scheduler's limit on requests would set the pace."""
    task = role(sim={"duration": "1ms"}, nodeName="n")
    return seconds_until_all(
        space,
        FRAMEWORK,
        lambda name: framework(task, name=name),
        lambda o: o.get("status", {}).get("state") == "Completed",
    )


def jobflows(space):
    """Each Job completes as soon as it is seen."""

    def complete(job, is_deleted):
        if not is_deleted and "status" not in job:
            with suppress(NotFound):
                space.patch(VOLCANO_JOB, name_of(job), {"status": {"state": {"phase": "Completed"}}}, "status")

    steps = {"a": [], "b": ["a"], "c": ["b"]}
    for name in steps:
        space.create(JOB_TEMPLATE, flows.template(name))
    space.also_wipe(VOLCANO_JOB)
    jobs = Observer(space.api, VOLCANO_JOB, complete)
    try:
        return seconds_until_all(
            space,
            JOB_FLOW,
            lambda name: flows.flow(steps, name),
            lambda flow: flow.get("status", {}).get("state", {}).get("phase") == "Succeed",
        )
    finally:
        jobs.close()


def serial_workflows(space):
    steps = [workflows.serial("a", "b", "c"), *(workflows.template(name, "Suspend", "1ms") for name in "abc")]
    space.also_wipe(WORKFLOW_NODE)
    return seconds_until_all(
        space, WORKFLOW, lambda name: workflows.workflow(*steps, name=name), lambda each: is_true(each, "Accomplished")
    )


def admissions(space):
    """One pod at a time. Half of them fill a cap."""
    site, took = Site(space), []
    site.job()
    site.spread(PODS // 2, None, **OF_JOB)
    eventually(site.status)
    for _ in range(PODS):
        began = time.monotonic()
        assert mark_of(site.pod(schedulerName="none"))
        took.append((time.monotonic() - began) * 1000)
    return {"ms, median": median(took), "ms, 99th percentile": quantiles(took, n=100)[-1]}


RACES = {"framework": frameworks, "jobflow": jobflows, "workflow": serial_workflows, "spread": admissions}
TARGETS = {"framework": 2}


def race(name, original):
    original.runs_jobs = False
    fleet, figures = Fleet(original.plane), {}
    fleet.plain("n", capacity={"pods": "2000"})
    for _ in range(ROUNDS):
        for side, running in (("theirs", original.running()), ("ours", ours_instead_of(original, name))):
            with redirect_stdout(StringIO()), running:
                for measure, figure in RACES[name](space := Space(fleet)).items():
                    figures.setdefault(measure, {}).setdefault(side, []).append(figure)
            space.wipe()
            eventually(lambda space=space: not any(map(space.items, (POD, WORKFLOW_NODE))), 600, 1)
    for measure, sides in figures.items():
        ratio = median(sides["theirs"]) / median(sides["ours"])
        shown = ", ".join(f"{side} {median(of):.1f} ({min(of):.1f} to {max(of):.1f})" for side, of in sides.items())
        target = TARGETS.get(name, 1)
        verdict(f"{name}, {measure}", f"{shown}: {ratio:.2f} times as fast", ratio >= target, target)


def main():
    for name in os.environ.get("BENCH_ORIGINALS", " ".join(RACES)).split():
        try:
            with CONTESTS[name][0].sandbox() as original:
                race(name, original)
        except pytest.skip.Exception as reason:
            print(f"{name}: not run, because {reason}")


if __name__ == "__main__":
    main()
