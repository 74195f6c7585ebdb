"""What the webhook adds to the time of a pod's create."""

import statistics
import time

from benchmarks.support.rig import rig
from orchestrator.controllers.spread.controller import definitions
from orchestrator.controllers.spread.watches import has_just_changed
from orchestrator.kube.objects.kinds import DEPLOYMENT, NAMESPACE, REPLICA_SET
from orchestrator.kube.objects.spreads import SPREAD, mark_of
from orchestrator.sandbox import sandbox
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.spread.site import Site
from tests.support.manifests.spreads import spread
from tests.support.space import Space

CREATES = 150
# So that the figure is a create's latency, and not the length of a queue.
PAUSE_SECONDS = 0.05
CASES = {"webhook not called": None, "no spread": None, "caps in numbers": 10_000, "caps in percent": "100%"}


def prepare(fleet, cap):
    """A Deployment's ReplicaSet as the owner. The pods lack its labels, so it lets each go and deletes none."""
    site = Site(Space(fleet))
    site.deploy(0)
    (owner,) = eventually(lambda: site.space.items(REPLICA_SET))
    site.space.patch(DEPLOYMENT, "web", {"spec": {"paused": True}})
    site.owner = REPLICA_SET, owner
    if cap:
        wanted = {"replicasPathList": ["spec.progressDeadlineSeconds"]}
        site.space.create(SPREAD, spread(cap, None, **({"targetFilter": wanted} if cap == "100%" else {})))
    return site


def main():
    with sandbox.running(other_crds=definitions()) as plane, rig(plane) as (fleet, _, _, stack):
        stack.env["KUBECONFIG"] = str(plane.kubeconfig)
        stack.serve("spread")
        stack.hook()
        sites = {label: prepare(fleet, cap) for label, cap in CASES.items()}
        fleet.patch(NAMESPACE, sites["webhook not called"].space.name, {"metadata": {"labels": {"control-plane": ""}}})
        eventually(lambda: not any(has_just_changed(stack.redis, site.space.name) for site in sites.values()))
        seconds = {label: [] for label in CASES}
        for _ in range(CREATES):
            for label, site in sites.items():
                time.sleep(PAUSE_SECONDS)
                started = time.monotonic()
                pod = site.pod(schedulerName="none")
                seconds[label].append(time.monotonic() - started)
                assert bool(mark_of(pod) and mark_of(pod).reservation_id) == bool(CASES[label])

    floor = statistics.median(seconds["webhook not called"])
    print(f"{'pod create':<20}{'median ms':>10}{'added':>7}{'p95':>7}")
    for label, times in seconds.items():
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"{label:<20}{median * 1000:>10.1f}{(median - floor) * 1000:>7.1f}{slow * 1000:>7.1f}")


if __name__ == "__main__":
    main()
