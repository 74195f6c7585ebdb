"""Each drop-in controller against its original, in turns on one sandbox. An original that is not given is left out."""

import os
import socket
import time
from contextlib import closing, contextmanager, redirect_stdout, suppress
from io import StringIO
from statistics import median, quantiles
from urllib.parse import urlsplit

import pytest

from benchmarks.support.rig import ROUNDS, Observer, cpu_seconds, spread, verdict
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_NODE
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import is_true, name_of
from orchestrator.kube.objects.spreads import mark_of
from orchestrator.processes import free_ports
from orchestrator.sandbox.peers.relay import forward
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.originals import programs
from tests.conformance.originals.contest import ours_instead_of
from tests.controllers.spread.site import OF_JOB, Site
from tests.support.fleet import Fleet
from tests.support.manifests import flows, workflows
from tests.support.manifests.frameworks import framework, role
from tests.support.servers.proxy import Proxy
from tests.support.space import Space

OBJECTS, PODS = 200, 1000


def seconds_until_all(space, kind, make, has_ended):
    ended = Observer(space.api, kind, lambda obj, _: obj["metadata"]["namespace"] == space.name and has_ended(obj))
    began = time.monotonic()
    in_parallel(lambda number: space.create(kind, make(f"o{number}")), range(OBJECTS))
    eventually(lambda: len(ended.times) == OBJECTS, 900)
    ended.close()
    return {"seconds": max(ended.times.values()) - began}


def frameworks(space):
    """Their pods name a node, or the scheduler's limit on requests would set the pace."""
    task = role(sim={"duration": "1ms"}, nodeName="n")
    return seconds_until_all(
        space,
        FRAMEWORK,
        lambda name: framework(task, name=name, executionType="Start"),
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


RACES = {
    "framework": (programs.FrameworkController, frameworks),
    "jobflow": (programs.VolcanoWithoutJobs, jobflows),
    "workflow": (programs.ChaosMesh, serial_workflows),
    "spread": (programs.Kruise, admissions),
}
TARGETS = {"framework": 2}
MOST_WRITES = 12


@contextmanager
def theirs(original, _):
    with original.running():
        yield [original.plane.process(original.VARIABLE)]


@contextmanager
def relayed(port):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        forward(listener, socket.socket, port)
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@contextmanager
def ours(original, name):
    """Through relays like those that lead into and out of the original's network, which cost time."""
    plane, (webhook_port,) = original.plane, free_ports(1)
    with relayed(urlsplit(plane.api.host).port) as server, relayed(webhook_port) as webhook:
        kubeconfig = plane.folder / "relayed-kubeconfig"
        kubeconfig.write_text(plane.kubeconfig.read_text().replace(plane.api.host, server))
        env = {"ORCHESTRATOR_WEBHOOK_PORT": str(webhook_port), "ORCHESTRATOR_WEBHOOK_URL": webhook}
        with ours_instead_of(original, name, kubeconfig, **env) as stack:
            yield stack.processes()


@contextmanager
def emptied(fleet):
    with redirect_stdout(StringIO()):
        yield (space := Space(fleet))
    space.wipe()
    eventually(lambda: not any(map(space.items, (POD, WORKFLOW_NODE))), 600, 1)


def one_round(side, original, name, fleet):
    control_plane = list(map(original.plane.process, ("kube-apiserver", "etcd", "kube-controller-manager")))
    with emptied(fleet) as space, side(original, name) as controller:
        before = cpu_seconds(controller), cpu_seconds(control_plane)
        figures = RACES[name][1](space)
        return figures | {
            "CPU seconds of the controller": cpu_seconds(controller) - before[0],
            "CPU seconds of the control plane": cpu_seconds(control_plane) - before[1],
        }


def our_writes(original, name, fleet):
    """In a round of its own, since the proxy that counts them is slow."""
    proxy = Proxy(original.plane, original.plane.folder)
    with closing(proxy), emptied(fleet) as space, ours_instead_of(original, name, proxy.kubeconfig):
        before = len(proxy.writes())
        RACES[name][1](space)
        return (len(proxy.writes()) - before) / OBJECTS


def race(name, original):
    fleet = Fleet(original.plane)
    fleet.plain("n", capacity={"pods": "2000"})
    rounds = [{side: one_round(side, original, name, fleet) for side in (theirs, ours)} for _ in range(ROUNDS)]
    for measure in rounds[0][ours]:
        sides = {side: [each[side][measure] for each in rounds] for side in (theirs, ours)}
        shown = ", ".join(f"{s.__name__} {spread(of)}" for s, of in sides.items())
        if measure.startswith("CPU"):
            print(f"{name}, {measure}: {shown}")
        else:
            # FrameworkController's time varies several times over, so it is given its best round.
            typical = min if name == "framework" else median
            ratio, target = typical(sides[theirs]) / typical(sides[ours]), TARGETS.get(name, 1)
            verdict(f"{name}, {measure}", f"{shown}: {ratio:.2f} times as fast", ratio >= target, target)
    if name == "framework":
        writes = our_writes(original, name, fleet)
        verdict(f"{name}, our writes for each", f"{writes:.1f}", writes <= MOST_WRITES, MOST_WRITES)


def main():
    for name in os.environ.get("BENCH_ORIGINALS", " ".join(RACES)).split():
        try:
            with RACES[name][0].sandbox() as original:
                race(name, original)
        except pytest.skip.Exception as reason:
            print(f"{name}: not run, because {reason}")


if __name__ == "__main__":
    main()
