"""No pod is evicted unless its successor has a place, under any verb."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_POOL
from orchestrator.kube.objects.kinds import STATEFUL_SET
from orchestrator.sandbox.karpenter.pools import PROVISION
from tests.controllers.disruption.eviction.conftest import assert_succeeded, names_in
from tests.controllers.disruption.providers.groups import NAME
from tests.support.manifests import rules
from tests.support.operators import node_of

REDIS_LABELS = {
    "app.kubernetes.io/name": "orchestrator",
    "app.kubernetes.io/instance": "orchestrator",
    "app.kubernetes.io/component": "redis",
    "app.kubernetes.io/managed-by": "Helm",
}
EVERY_FLAG = {"force": True, "delete_emptydir_data": True, "override": ["local-data", "job", "do-not-disrupt", "pdb"]}


@pytest.mark.parametrize("verb", ["drain", "delete"])
def test_nothing_is_evicted_where_the_other_nodes_are_full(machines, apps, proxy, verb):
    nodes = machines.start(2)
    pods = apps.run("web", 2, cpu="3")

    machines.begin(verb, nodes[0])
    status = machines.finish_without_room()

    assert status.phase in (Phase.REFUSED, Phase.FAILED) and status.reason == "NoPlace"
    assert "default/web-" in status.message and proxy.evictions() == []
    apps.assert_untouched(*pods)
    machines.assert_in_service(*nodes)


@pytest.mark.providers("karpenter", "autoscaler")
@pytest.mark.quick_on("karpenter", "autoscaler")
def test_drain_has_an_autoscaler_add_room_first(fleet, machines, apps, source):
    (old,) = machines.start()
    apps.run("db", kind=STATEFUL_SET, cpu="3", wait=False)
    apps.run("web")
    apps.await_ready("db", 1)
    if source[0] == "karpenter":
        fleet.annotate(NODE_POOL, NAME, {PROVISION: "true"})

    machines.begin("drain", old)
    machines.until(lambda status: status.committed_at)
    (new,) = set(machines.names()) - {old}

    assert_succeeded(machines.until(lambda status: status.phase.is_final))
    assert (fleet.homes("db"), fleet.homes("web"), machines.launched()) == ([new], [new], 2)
    assert apps.least_ready("web", of=1) == 1


def test_pods_that_must_share_a_node_with_each_other_keep_it(machines, apps, proxy):
    (old,) = machines.start()
    pods = apps.run("pack", 2, pod=rules.near("pack"))

    reason, message = machines.refusal("replace", old)

    assert reason == "NoPlace" and "pack" in message
    apps.assert_untouched(*pods)
    assert machines.launched() == 1


def test_pod_on_a_local_volume_waits_for_its_node_to_reboot(machines, apps):
    (old,) = machines.start()
    apps.run("db", kind=STATEFUL_SET, pod=apps.local_disk("ledger", old))

    status = machines.run("reboot", old)

    assert_succeeded(status)
    assert names_in(status.outages, "db") and not status.destroyed
    assert list(map(node_of, apps.await_ready("db", 1))) == [old]
    machines.assert_in_service(old)


def run_our_redis(apps, disk):
    return apps.run("orchestrator-redis", 1, STATEFUL_SET, labels=REDIS_LABELS, pod=disk, namespace="kube-system")


def test_node_whose_disk_holds_our_own_redis_is_refused_whatever_the_flags(machines, apps):
    (old,) = machines.start()
    (redis,) = run_our_redis(apps, apps.local_disk("queue", old, "kube-system"))
    machines.add()

    for verb in ("drain", "delete", "replace", "reboot"):
        for name, flags in {"plain": {}, "forced": EVERY_FLAG, "unplaced": EVERY_FLAG | {"placement": False}}.items():
            _, message = machines.refusal(verb, old, command_id=f"{verb}-{name}", **flags)
            assert "redis" in message.lower(), message

    apps.assert_untouched(redis)


def test_our_own_redis_moves_only_with_proof_that_it_has_a_place(fleet, machines, apps):
    (old,) = machines.start()
    run_our_redis(apps, apps.network_disk("queue", namespace="kube-system"))
    spare = machines.add()

    assert "redis" in machines.refusal("drain", old, placement=False, **EVERY_FLAG)[1].lower()

    assert_succeeded(machines.run("drain", old))
    assert fleet.homes("orchestrator-redis") == [spare]
