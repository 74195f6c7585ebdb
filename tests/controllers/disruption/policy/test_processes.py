"""Policies on real workers."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.storage.policies import NODE_POLICY
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.controllers.disruption.storage.store import store_in
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.kinds import JOB, NODE, POD
from orchestrator.kube.objects.meta import cached_labels, is_true, labels_of, name_of, uid_of
from orchestrator.sdk.testing.passes import metric
from orchestrator.sdk.testing.waiting import eventually
from tests.support.examples import apply, example


@pytest.mark.parametrize("ending", ["Succeeded", pytest.param("Failed", marks=pytest.mark.thorough)])
def test_nightly_run_survives_a_killed_worker_and_an_emptied_redis(fleet, stack, receiver, record_changes, ending):
    fleet.nodes("a", "b", labels={"generation": "old"})
    fleet.workload("web", 2)
    fleet.secret("chat", urls=f"# The team's channel\njson://127.0.0.1:{receiver.server_port}/\n")
    stack.start()
    pods, jobs = record_changes(POD), record_changes(JOB)
    # No node can be made 14 days old, so a label tells the old ones from their replacements.
    text = example(
        "nightly",
        age=("14d", "1s"),
        selector=("nodepool=default", "nodepool=default,generation=old"),
        schedule=('"0 2 * * *"', '"* * * * *"'),
        checkpoint=("saving; sleep 1", "saving; sleep 4"),
        validation=("checking; sleep 1", f"checking; sleep 2; exit {int(ending == 'Failed')}"),
    )
    apply(fleet.api, text)
    # As if it had been applied a minute ago, so that its time has come.
    earlier = {"scheduledAt": (datetime.now(UTC) - timedelta(minutes=2)).isoformat()}
    eventually(lambda: fleet.api.get(NODE_POLICY, "nightly").get("status"))
    if not fleet.api.items(NODE_ROLLOUT):
        fleet.patch(NODE_POLICY, "nightly", {"status": earlier}, None, "status")

    def runs_of(gate):
        return {uid_of(pod) for pod in pods if labels_of(pod).get("job-name", "").startswith(gate)}

    eventually(lambda: runs_of("checkpoint"))
    assert all(map(fleet.is_alive, "ab"))
    stack.workers[0].kill()
    stack.redis.flushall()
    eventually(lambda: runs_of("validation"), 120)
    assert not fleet.node("a") and not fleet.node("b")
    stack.redis.flushall()

    (message,) = eventually(receiver.accepted, 90)
    (rollout,) = fleet.api.items(NODE_ROLLOUT)
    assert message["title"].partition("] ")[2] == f"Rollout {name_of(rollout)} has ended: {ending}"
    assert (len(runs_of("checkpoint")), len(runs_of("validation")), len(set(map(uid_of, jobs)))) == (1, 1, 2)
    assert [is_true(pod, "Ready") for pod in fleet.pods("web")] == [True, True]
    report = json.loads(stack.cli("report", name_of(rollout), "-o", "json").stdout)
    assert (report["requestedBy"], report["progress"], len(receiver.requests)) == ("NodePolicy nightly", "2/2", 1)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("plane", "policies", "nodes"),
    [("sandbox_crds", 10, 50), pytest.param("own_sandbox", 100, 5000, marks=pytest.mark.thorough)],
    indirect=["plane"],
)
def test_idle_policies_send_the_api_server_no_request(fleet, proxy, stack, report, policies, nodes):
    def create(number):
        fleet.api.create(NODE, NODE.new({"name": f"n{number}", "labels": {"rack": f"r{number % policies}"}}))

    def passes():
        return metric(stack.redis, "orchestrator_passes", step="policy")

    def are_at_rest():
        load = stack.work_queue.load()
        return not (load.running or load.overdue or load.messages)

    for start in range(0, nodes, 100):
        in_parallel(create, range(start, min(nodes, start + 100)))
    rules = [{"olderThan": "14d"}, {"conditions": [{"type": "KernelDeadlock", "for": "5m"}]}, {"drifted": True}]
    for number in range(policies):
        spec = {"selector": "rack" if number % 2 else f"rack=r{number}", "when": rules[number % 3]}
        fleet.api.create(NODE_POLICY, NODE_POLICY.new({"name": f"p{number}"}, spec=spec))
    stack.start(workers=1)
    eventually(lambda: all(each.get("status") for each in fleet.api.items(NODE_POLICY)), 300)
    eventually(are_at_rest, 300)
    requests, before = len(proxy.requests), passes()

    # What changes no node's standing wakes nothing, and a policy that is woken all the same asks nobody.
    fleet.patch(NODE, "n0", {"metadata": {"labels": {"colour": "blue"}}})
    eventually(lambda: any("colour" in cached_labels(each) for each in store_in(stack.redis).cache(NODES).stored()))
    stack.wake(f"policy/p{number}" for number in range(policies))
    eventually(lambda: passes() >= before + policies and are_at_rest(), 300)

    sent = [line for line in proxy.requests[requests:] if "/leases" not in line and "watch=" not in line]
    assert sent == []
    report(f"{policies} idle policies over {nodes} nodes: {passes() - before:.0f} passes, {len(sent)} requests")
