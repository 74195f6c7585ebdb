"""What Redis alone tells of nodes and commands."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.api.disruption.filters import CommandFilter
from orchestrator.api.disruption.status import Phase
from orchestrator.controllers.disruption.checks import unmanaged
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.fleet import pdbs
from orchestrator.controllers.disruption.fleet.listing import Fleet
from orchestrator.controllers.disruption.nodes.autoscalers import SAFE_TO_EVICT
from orchestrator.controllers.disruption.pods import cached_pods, jobs
from orchestrator.controllers.disruption.pods.evidence import OWN_REDIS
from orchestrator.controllers.disruption.pods.marks import DRAIN_LABEL
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_POOL
from orchestrator.controllers.disruption.storage import feed
from orchestrator.controllers.disruption.storage.search import CommandIndex
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.kube.objects.kinds import (
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    NODE,
    PDB,
    POD,
    STATEFUL_SET,
    VOLUME,
    VOLUME_CLAIM,
)
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.nodes import HOSTNAME
from orchestrator.kube.objects.pods import is_ready
from orchestrator.runtime.cache import Cache
from orchestrator.sandbox import manifests
from orchestrator.sdk.testing.waiting import eventually
from tests.support.stack import cli

GUARD = "karpenter.sh/do-not-disrupt"


def blockers_of(stepper, view, *budgets):
    stepper.sync()
    for name in budgets:
        stepper.rest(f"pdb/default/{name}")
    return {node.name: node.blockers for node in view.nodes()}


def label(fleet, app, labels):
    for pod in fleet.pods(app):
        fleet.patch(POD, name_of(pod), {"metadata": {"labels": labels}}, "default")


def add_pdb(fleet, name, selector):
    fleet.api.create(PDB, PDB.new({"name": name, "namespace": "default"}, spec={"selector": selector}))


def run_job(fleet, name, node, **spec):
    container = {"name": "main", "image": "simulated", "command": ["sh", "-c", "sleep 3600"]}
    pod = {"nodeName": node, "restartPolicy": "Never", "containers": [container]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    fleet.api.create(JOB, JOB.new({"name": name, "namespace": "default"}, spec={"template": template, **spec}))
    eventually(lambda: any(map(is_ready, fleet.pods(name))))


def add_own_redis(fleet, node):
    namespace, term = settings().namespace, {"key": HOSTNAME, "operator": "In", "values": [node]}
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}
    source = {"capacity": {"storage": "1Gi"}, "local": {"path": "/simulated"}, "nodeAffinity": affinity}
    fleet.api.create(VOLUME, VOLUME.new({"name": "redis"}, spec=shared | source))
    eventually(lambda: fleet.api.get(VOLUME, "redis")["status"]["phase"] == "Available")
    claim = shared | {"volumeName": "redis", "resources": {"requests": {"storage": "1Gi"}}}
    fleet.api.create(VOLUME_CLAIM, VOLUME_CLAIM.new({"name": "redis", "namespace": namespace}, spec=claim))
    eventually(lambda: fleet.api.get(VOLUME, "redis")["status"]["phase"] == "Bound")
    redis = manifests.deployment("redis", 1)
    redis["metadata"]["namespace"] = namespace
    template = redis["spec"]["template"]
    template["metadata"]["labels"] = {"app": "redis", **OWN_REDIS}
    template["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "redis"}}]
    fleet.api.create(DEPLOYMENT, redis)
    eventually(lambda: any(map(is_ready, fleet.pods("redis"))))


def test_each_node_shows_what_holds_it_and_what_would_block_it(fleet, stepper, redis_server):
    def nodes(**filters):
        return {each.name: each for each in stepper.client.nodes(**filters)}

    def blockers():
        stepper.sync()
        return {name: node.blockers for name, node in nodes(only="blocked").items()}

    fleet.nodes("db")
    fleet.workload("db")
    fleet.pdb("db", minAvailable=1)
    fleet.nodes("guarded", "free", "sick")
    fleet.nodes("old", pool="other")
    fleet.plain("plain", rack="r1")
    fleet.annotate(NODE, "guarded", {GUARD: "true"})
    fleet.set_condition("sick", "KernelDeadlock")
    fleet.set_condition("free", "KernelDeadlock", "False")
    fleet.patch(NODE_POOL, "other", {"spec": {"template": {"metadata": {"labels": {"new": "label"}}}}})
    stepper.start("c", candidates=["free"], wait_for_nodes=["never"])
    expected = {
        "guarded": [f"node guarded has {GUARD}; remove that annotation"],
        "plain": [unmanaged.refusal(fleet.node("plain"))],
    }

    eventually(lambda: blockers() == expected and list(nodes(only="drifted")) == ["old"])
    assert {name: node.command for name, node in nodes(only="held").items()} == {"free": "c"}
    assert {name: node.condition for name, node in nodes(only="unhealthy").items()} == {"sick": "Ready, KernelDeadlock"}
    assert (list(nodes(selector="rack in (r1, r2)")), list(nodes(provider="none")), list(nodes(q="SIC"))) == (
        ["plain"],
        ["plain"],
        ["sick"],
    )
    assert (list(nodes(pool="other", older_than="1ms")), nodes(older_than="1d")) == (["old"], {})
    heading, row = cli("nodes", "--only=held", "--redis-url", redis_server.url).stdout.splitlines()
    assert "HELD BY" in heading and row.split()[:2] == ["free", "default"] and "command c" in row
    env = {"ORCHESTRATOR_REDIS_URL": redis_server.url, "_ORCHESTRATOR_COMPLETE": "complete_bash", "COMP_CWORD": "2"}
    assert cli(env=env | {"COMP_WORDS": "orchestrator replace gu"}).stdout.split() == ["guarded"]


def test_nodes_and_a_dry_run_give_the_same_blockers(fleet, stepper):
    def on(node, **spec):
        return {"nodeSelector": {HOSTNAME: node}, **spec}

    scratch = [{"name": "scratch", "emptyDir": {}}]
    words = {
        "bare": ["no controller"],
        "scratch": ["emptyDir"],
        "guarded": [f"node guarded has {GUARD}", f"{GUARD}: true", f"{GUARD}: 1h"],
        "marked": [f"{SAFE_TO_EVICT}: false", "wait-completed"],
        "job": ["backoffLimit of 0"],
        "volume": ["local volume unused"],
        "redis": ["own Redis", "local volume redis"],
        "twice": ["PodDisruptionBudgets one and two", "PodDisruptionBudgets one and two", "emptyDir"],
        "dead": ["local volume lost"],
        "harmless": [],
    }
    fleet.nodes(*words)
    fleet.pod("bare", "bare")
    fleet.workload("scratch", pod=on("scratch", volumes=scratch))
    fleet.annotate(NODE, "guarded", {GUARD: "true"})
    fleet.workload("agent", kind=DAEMON_SET, annotations={GUARD: "true"}, pod=on("guarded"))
    fleet.workload("training", annotations={GUARD: "1h"}, pod=on("guarded"))
    fleet.workload("kept", annotations={SAFE_TO_EVICT: "false"}, pod=on("marked"))
    fleet.workload("late", pod=on("marked"))
    label(fleet, "late", {DRAIN_LABEL: "wait-completed"})
    run_job(fleet, "once", "job", backoffLimit=0)
    fleet.volume("unused", HOSTNAME, "volume")
    add_own_redis(fleet, "redis")
    fleet.workload("covered", pod=on("twice"))
    fleet.workload("covered-too", pod=on("twice", volumes=scratch))
    label(fleet, "covered", {"tier": "front"})
    label(fleet, "covered-too", {"tier": "front"})
    add_pdb(fleet, "one", {"matchLabels": {"tier": "front"}})
    add_pdb(fleet, "two", {"matchExpressions": [{"key": "tier", "operator": "Exists"}]})
    fleet.volume("lost", HOSTNAME, "dead")
    fleet.pod("down", "dead")
    fleet.set_ready("dead", "Unknown")
    fleet.workload("db", kind=STATEFUL_SET, pod=on("harmless"))
    fleet.pdb("db", minAvailable=1)
    fleet.workload("lapsed", annotations={GUARD: "1ms"}, pod=on("harmless"))
    fleet.workload("memory", pod=on("harmless", volumes=[{"name": "shm", "emptyDir": {"medium": "Memory"}}]))
    fleet.workload("declared", annotations={SAFE_TO_EVICT: "true"}, pod=on("harmless", volumes=scratch))
    fleet.workload("logs", kind=DAEMON_SET, pod=on("harmless", volumes=scratch))
    fleet.pod("skipped", "harmless", labels={DRAIN_LABEL: "skip"})
    run_job(fleet, "retried", "harmless", backoffLimit=3)

    listed = blockers_of(stepper, Fleet(stepper.redis), "one", "two", "db")

    for node, expected in words.items():
        plan = stepper.plan(candidates=[node], launch=True).plan
        assert listed[node] == [each.message for each in plan.blockers if each.reason == "Blocked"]
        assert len(listed[node]) == len(expected), listed[node]
        assert all(word in message for word, message in zip(expected, listed[node], strict=True)), listed[node]
    cached = {name.split("/")[1].split("-")[0] for name in Cache(stepper.work_queue, cached_pods.WATCH).all_names()}
    assert not cached & {"db", "memory", "declared", "logs"}


def test_unreachable_node_without_a_provider_is_listed_in_the_words_of_a_dry_run(fleet, stepper):
    fleet.plain("plain")
    fleet.set_ready("plain", "Unknown")

    listed = blockers_of(stepper, Fleet(stepper.redis))["plain"]

    plan = stepper.plan(candidates=["plain"], launch=True).plan
    assert [each.check for each in plan.blockers] == [None, "unreachable"]
    assert listed == [each.message for each in plan.blockers]


def test_a_server_that_has_listed_a_blocker_sees_it_go(fleet, stepper):
    def listed():
        return blockers_of(stepper, view, "one", "two")["a"]

    view = Fleet(stepper.redis)
    fleet.nodes("a")
    fleet.workload("web", annotations={GUARD: "1h"})
    fleet.pdb("one", "web", minAvailable=1)
    fleet.pdb("two", "web", minAvailable=1)
    run_job(fleet, "once", "a", backoffLimit=0)
    assert len(listed()) == 3

    fleet.patch(JOB, "once", {"spec": {"backoffLimit": 1}}, "default")
    assert len(listed()) == 2
    fleet.api.delete(PDB, fleet.api.get(PDB, "two", "default"))
    assert len(listed()) == 1
    stepper.advance(hours=2)
    assert view.nodes()[0].blockers == []


def test_local_volume_that_goes_with_its_pod_is_no_blocker(fleet, stepper):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    fleet.nodes("a")
    fleet.volume("db-0-tmp", HOSTNAME, "a")
    assert len(blockers_of(stepper, Fleet(stepper.redis))["a"]) == 1
    volumes = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]
    fleet.workload("db", kind=STATEFUL_SET, pod={"nodeName": "a", "volumes": volumes}, wait=False)
    eventually(lambda: fleet.pods("db"))

    assert blockers_of(stepper, Fleet(stepper.redis))["a"] == []


def test_budgets_that_cannot_overlap_cost_no_request(fleet, stepper, proxy):
    fleet.pdb("one", minAvailable=1)
    fleet.pdb("two", minAvailable=1)
    stepper.sync()
    proxy.requests.clear()

    stepper.rest("pdb/default/one")

    assert proxy.seen("") == []


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (None, False),
        ({}, True),
        ({"matchLabels": {"app": "db"}}, False),
        ({"matchLabels": {"tier": "front"}}, True),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["db", "web"]}]}, True),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}, False),
        ({"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}, True),
    ],
)
def test_selectors_overlap_if_some_labels_match_both(other, expected):
    assert pdbs.could_overlap({"matchLabels": {"app": "web"}}, other) == expected


def test_only_our_own_jobs_wake_anything(fleet):
    fleet.nodes("a")
    run_job(fleet, "theirs", "a")
    fleet.annotate(JOB, "theirs", {"orchestrator.dev/for": "c"}, "default")
    theirs = fleet.api.get(JOB, "theirs", "default")
    ours = {**theirs, "metadata": {**theirs["metadata"], "labels": {jobs.LABEL: "gate"}}}

    assert [list(jobs.WATCH.keys([jobs.WATCH.cached.trim(each)], None)) for each in (theirs, ours)] == [[], ["c"]]


def test_search_follows_changes_and_its_pages_lead_both_ways(stepper):
    def found(limit=100, after=None, before=None, **filters):
        page = index.find(CommandFilter.parse(filters), limit, after, before)
        return [each.id for each in page.items], page

    redis, commands = stepper.work_queue.redis, CommandStore(stepper.store)
    index, template = CommandIndex(redis), stepper.client.submit(id="c-0", candidates=["gone"])
    for number in range(1, 7):
        submitted_at = datetime.now(UTC) + timedelta(seconds=number // 2)
        commands.submit(
            template.model_copy(update={"id": f"c-{number}", "submitted_at": submitted_at, "candidates": ["a"]})
        )
    first, page = found(3)
    second, page = found(3, after=page.older)
    last, end = found(3, after=page.older)

    assert (first + second + last, end.older, end.total) == ([f"c-{n}" for n in reversed(range(7))], None, 7)
    assert (found(3, before=end.newer)[0], found(3, before=page.newer)[0], found(3)[1].newer) == (second, first, None)
    assert found(phase=Phase.REFUSED)[0] == []
    stepper.settle("c-0")
    assert found(phase=Phase.REFUSED)[0] == found(node="node/gone")[0] == found(q=" UNKNOWN  c-0 ")[0] == ["c-0"]
    stepper.settle("c-1")
    redis.delete(feed.KEY)
    assert (found(phase=Phase.REFUSED)[0], found(open=True)[1].total) == (["c-1", "c-0"], 5)
    redis.flushall()
    assert found()[1].total == 0
