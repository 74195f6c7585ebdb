"""Budgets, limits and blockers: at admission, before the commit, overridden, and in a dry run."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_POOL
from orchestrator.engine import store
from orchestrator.kube.objects.kinds import NODE, PDB, SERVICE, STATEFUL_SET
from orchestrator.sdk.testing.waiting import eventually

pytestmark = pytest.mark.both_crds

GUARD = {DO_NOT_DISRUPT: "true"}


def guard_node(fleet):
    fleet.annotate(NODE, "a", GUARD)


def guard_pod(fleet):
    fleet.pod("precious", "a", GUARD)


def overlap_pdbs(fleet):
    fleet.pod("precious", "a", labels={"app": "db"})
    fleet.pdb("db", minAvailable=0)
    fleet.pdb("db-too", app="db", minAvailable=0)


def close_budget(fleet):
    fleet.patch(NODE_POOL, "default", {"spec": {"disruption": {"budgets": [{"nodes": "100%"}, {"nodes": "0"}]}}})


OBSTACLES = [
    (guard_node, "do-not-disrupt", "node a has"),
    (guard_pod, "do-not-disrupt", "pod default/precious on a"),
    (overlap_pdbs, "pdb", "db and db-too"),
    (close_budget, "budget", "(nodes: 0) of NodePool default"),
]


@pytest.mark.parametrize(("obstruct", "check", "cause"), OBSTACLES)
def test_refusal_names_the_cause_and_only_its_own_override_gets_past_it_on_the_record(
    fleet, stepper, obstruct, check, cause
):
    fleet.nodes("a")
    obstruct(fleet)

    _, message = stepper.refusal(candidates=["a"], force=True, override=["limits"])
    assert cause in message
    assert f"override `{check}`" in message

    assert stepper.start(candidates=["a"], force=True, override=[check]).committed_at
    noted = [entry["message"] for entry in fleet.record("c")["status"]["history"] if entry["reason"] == "Overridden"]
    assert noted[0] == f"overrides: {check}"
    assert len(noted) == 2
    assert cause in noted[1]


@pytest.mark.parametrize(("obstruct", "check", "cause"), OBSTACLES[1:])
def test_blocker_that_appears_while_waiting_prevents_the_commit_until_the_timeout(
    fleet, stepper, obstruct, check, cause
):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    stepper.start(candidates=["a"], replacements=["b-claim"], force=True)
    obstruct(fleet)
    fleet.initialize("b-claim")

    status = stepper.settle("c")
    assert status.phase is Phase.WAITING
    assert cause in status.message

    stepper.advance(minutes=11)
    assert stepper.settle("c").reason == ("BudgetExceeded" if check == "budget" else "Blocked")
    assert fleet.is_alive("a")
    assert fleet.marked() == []


def test_command_commits_once_a_passing_blocker_has_passed(fleet, stepper):
    fleet.nodes("a")
    stepper.client.submit(id="c", candidates=["a"], force=True)
    stepper.step("c")
    overlap_pdbs(fleet)
    assert stepper.settle("c").message.startswith("not committing")

    fleet.api.delete(PDB, fleet.api.get(PDB, "db", "default"))

    assert stepper.finish().phase is Phase.SUCCEEDED


def test_ten_percent_of_eleven_nodes_with_one_not_ready_admits_one_more_also_after_redis_is_emptied(fleet, stepper):
    fleet.pool(launch="stall", budgets=[{"nodes": "10%"}])
    fleet.nodes(*(f"n{index}" for index in range(11)))
    fleet.set_ready("n0", "False")

    assert stepper.start(candidates=["n1"], launch=True).phase is Phase.WAITING
    stepper.redis.flushall()
    stepper.rebuild()
    reason, message = stepper.refusal(candidates=["n2"])
    assert reason == "BudgetExceeded"
    assert "allows 2 of its 11 nodes" in message
    assert "command c holds a share" in message

    stepper.settle("c")
    stepper.client.cancel("c", timeout=0)
    stepper.finish()
    assert not stepper.redis.exists(store.key("disruption", "reserved"))
    assert stepper.start("next", candidates=["n2"]).committed_at


def test_when_a_budget_shrinks_under_two_waiting_commands_one_commits_and_the_other_follows(fleet, stepper):
    fleet.nodes("a", "b")
    fleet.block_drain("a")
    for name in "ab":
        stepper.client.submit(id=name, candidates=[name])
        stepper.step(name)
    fleet.patch(NODE_POOL, "default", {"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}})

    assert [stepper.settle(name).phase for name in "ab"] == [Phase.TERMINATING, Phase.WAITING]

    fleet.unblock_drain("a")
    assert [stepper.finish(name).phase for name in "ab"] == [Phase.SUCCEEDED] * 2


@pytest.mark.parametrize("launch", ["stall", "hold"])
def test_replacement_counts_against_the_limits_once_whether_or_not_it_has_launched(fleet, stepper, launch):
    enough = {"cpu": "16", "nodes": "4", "memory": "64Gi"}
    fleet.pool(launch=launch, limits=enough)
    fleet.nodes("a", "b")
    replacement = stepper.start(candidates=["a"], launch=True).nodes[1].name
    if launch == "hold":
        fleet.await_stage(replacement, "Registered")

    for resource, limit in {"cpu": "15", "nodes": "3", "memory": "48Gi"}.items():
        fleet.patch(NODE_POOL, "default", {"spec": {"limits": enough | {resource: limit}}})
        reason, message = stepper.refusal(resource, candidates=["b"], launch=True)
        assert reason == "LimitExceeded" and f"limit of {limit}" in message

    fleet.patch(NODE_POOL, "default", {"spec": {"limits": enough}})
    assert stepper.start("fits", candidates=["b"], launch=True).phase is Phase.WAITING


def test_usage_that_only_the_pool_reports_counts_too(fleet, stepper):
    fleet.pool(launch="stall", limits={"cpu": "100"})
    fleet.nodes("a")
    fleet.patch(NODE_POOL, "default", {"status": {"resources": {"cpu": "98"}}}, subresource="status")

    assert stepper.refusal(candidates=["a"], launch=True)[0] == "LimitExceeded"
    assert stepper.start(candidates=["a"], launch=True, override=["limits"]).phase is Phase.WAITING


def test_static_pool_whose_size_a_gitops_tool_would_put_back_is_not_raised_unless_overridden(fleet, stepper):
    def write(manager, **spec):
        path, query = NODE_POOL.path("default"), {"fieldManager": manager}
        fleet.api.request("PATCH", path, {"spec": spec}, query, "application/merge-patch+json")

    def blockers():
        return [each.message for each in stepper.plan(candidates=["a"], launch=True).plan.blockers]

    fleet.pool(launch="stall")
    fleet.nodes("a")
    write("kubectl", replicas=1)
    write("kustomize-controller", limits={"cpu": "100"})
    assert blockers() == []

    write("kustomize-controller", limits={"nodes": "5"})
    assert "Flux would put back the size of NodePool default" in blockers()[0]

    write("kubectl", limits=None, replicas=None)
    write("argocd-controller", replicas=1)
    reason, message = stepper.refusal(candidates=["a"], launch=True)
    assert reason == "CannotLaunch" and "have Argo CD ignore spec.replicas" in message
    assert fleet.api.get(NODE_POOL, "default")["spec"]["replicas"] == 1
    assert stepper.start(candidates=["a"], launch=True, override=["static-pool"]).phase is Phase.WAITING


def test_dry_run_shows_the_whole_plan_and_every_blocker_and_writes_nothing(fleet, proxy, stepper):
    fleet.nodes("a")
    fleet.workload("solo")
    fleet.workload("pair", replicas=2)
    fleet.workload("rigid", strategy={"type": "Recreate"})
    fleet.pod("scratch", "a", GUARD, volumes=[{"name": "tmp", "emptyDir": {}}])
    close_budget(fleet)
    spec = {"selector": {"app": "rigid"}, "clusterIP": "None"}
    service = fleet.api.create(SERVICE, SERVICE.new({"name": "front", "namespace": "default"}, spec=spec))

    status = stepper.plan(candidates=["a"], launch=True, surge=True, override=["budget"])

    fleet.api.delete(SERVICE, service)
    (claim,) = status.plan.node_claims
    assert (claim.replaces, claim.instance_types, claim.requests) == ("a", ["medium"], {})
    assert claim.otherwise == ["any type on-demand in zone-a", "any type in zone-a", "any type in any zone"]
    assert {pod.destination for pod in status.plan.pods if pod.owner} == {"the replacement of a"}
    assert {pod.owner: pod.fate for pod in status.plan.pods} == {
        "Deployment solo": "moves, new pod first",
        "Deployment pair": "moves, new pod first",
        "Deployment rigid": "evicted, old pod first, since its strategy is Recreate",
        None: "evicted, losing pod default/scratch, losing emptyDir tmp of pod default/scratch",
    }
    assert status.plan.outages == ["Service front in default", "Deployment rigid in default"]
    assert [(each.check, each.overridden) for each in status.plan.blockers] == [
        ("do-not-disrupt", False),
        (None, False),
        (None, False),
        ("surge", False),
        ("budget", True),
    ]
    assert status.phase is Phase.REFUSED
    assert (proxy.writes(), stepper.claims(), stepper.client.list()) == ([], {}, [])
    assert stepper.metric("disruption_commands") == 0


def test_dry_run_that_nothing_blocks_still_does_nothing(fleet, proxy, stepper):
    fleet.nodes("a")

    assert stepper.plan(candidates=["a"]).reason == "DryRun"
    assert (proxy.writes(), stepper.claims()) == ([], {})
    assert not stepper.redis.exists(store.key("disruption", "reserved"))


def test_not_ready_node_is_repaired_although_it_alone_exhausts_the_budget(fleet, stepper):
    fleet.pool(budgets=[{"nodes": "1"}])
    fleet.nodes("sick")
    fleet.workload("web")
    fleet.nodes("healthy")
    fleet.set_ready("sick", "Unknown")

    assert stepper.refusal(candidates=["healthy"])[0] == "BudgetExceeded"
    stepper.start(candidates=["sick"], launch=True)

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert fleet.node("sick") is None


def test_repair_stops_when_too_much_of_a_pool_is_unhealthy(fleet, stepper):
    fleet.nodes("a", "b", "c", "d", "e")
    for name in "ab":
        fleet.set_ready(name, "False")

    reason, message = stepper.refusal(candidates=["a"])

    assert (reason, message[:18]) == ("TooManyUnhealthy", "2 of the 5 nodes o")
    assert stepper.start(candidates=["a"], override=["unhealthy"]).committed_at


@pytest.mark.parametrize("stage", ["stall", "hold"])
def test_uninitialized_machine_is_retired_only_on_purpose_and_costs_no_budget(fleet, stepper, stage):
    fleet.pool(budgets=[{"nodes": "0"}])
    fleet.nodes("a", launch=stage)

    assert "has not initialized" in stepper.refusal(candidates=["a-claim"])[1]
    stepper.start(candidates=["a-claim"], override=["uninitialized"])

    assert stepper.finish().phase is Phase.SUCCEEDED
    eventually(lambda: fleet.claim("a") is None)


def test_dry_run_names_a_service_that_selects_only_the_member_that_is_evicted(fleet, stepper):
    fleet.nodes("a")
    fleet.workload("db", 2, STATEFUL_SET)
    selectors = {"primary": {"statefulset.kubernetes.io/pod-name": "db-0"}, "any": {"app": "db"}}
    services = [
        fleet.api.create(
            SERVICE,
            SERVICE.new({"name": name, "namespace": "default"}, spec={"selector": selector, "clusterIP": "None"}),
        )
        for name, selector in selectors.items()
    ]

    status = stepper.plan(candidates=["a"], launch=True)

    for each in services:
        fleet.api.delete(SERVICE, each)
    assert status.plan.outages == ["Service primary in default"]
