"""What is decided about one pod: whether it can be doubled, what is lost with it, and when its successor has come."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.api.disruption.moves import Move, Workload
from orchestrator.api.disruption.options import Options
from orchestrator.controllers.disruption.eviction import successors, surge
from orchestrator.controllers.disruption.eviction.successors import Shortfall
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT, SAFE_TO_EVICT, SAFE_VOLUMES
from orchestrator.controllers.disruption.pods import evidence, losses, marks
from orchestrator.controllers.disruption.pods.marks import DRAIN_LABEL, SKIP, WAIT, DrainRule
from orchestrator.controllers.disruption.pods.workloads import TEMPLATE_HASH, Group, error_of, release_of, workload_of
from orchestrator.kube.objects.meta import name_of
from tests.support.manifests import rules

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
REPLICA_SET = {
    "apiVersion": "apps/v1",
    "kind": "ReplicaSet",
    "name": "web-abc",
    "uid": "set",
    "controller": True,
    "blockOwnerDeletion": True,
}
JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "name": "train",
    "uid": "job",
    "controller": True,
    "blockOwnerDeletion": True,
}
HASHED = {TEMPLATE_HASH: "abc"}


def pod(name="p", owner=REPLICA_SET, ready=True, labels=None, annotations=None, status=None, **spec):
    metadata = {
        "name": name,
        "namespace": "default",
        "uid": name,
        "labels": {"app": "web", **HASHED, **(labels or {})},
        "annotations": annotations or {},
        "ownerReferences": [owner] if owner else [],
    }
    container = {"name": "main", "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}}
    return {
        "metadata": metadata,
        "spec": {"nodeName": "n", "containers": [container], **spec},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}], **(status or {})},
    }


def rolling(max_surge):
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": max_surge, "maxUnavailable": 1}}


def deployment(**spec):
    spec = {"replicas": 1, "strategy": rolling("25%"), "template": {"spec": {}}} | spec
    return {"metadata": {"name": "web", "uid": "deployment"}, "spec": spec}


def named(**spec):
    return [{"metadata": {"name": "it"}, "spec": spec}]


def obstacle(own=None, owner=None, **around):
    subject = pod(**own or {})
    nothing = {"claims": [], "services": [], "pdbs": [], "quotas": [], "pods": [subject]}
    return surge.obstacle(subject, deployment(**owner or {}), surge.Surroundings(**nothing | around))


def in_class(name):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [name]}]}


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ({"owner": {"strategy": {"type": "Recreate"}}}, "Recreate"),
        ({"owner": {"strategy": rolling("0%")}}, "maxSurge is 0"),
        ({"owner": {"template": {"spec": {"nodeName": "n"}}}}, "same node"),
        ({"own": rules.apart_from("web", "zone")}, "out of the old one's zone"),
        ({"own": rules.near("web")}, "on the old one's node"),
        ({"claims": named(accessModes=["ReadWriteOnce"])}, "volume it"),
        ({"claims": named(accessModes=["ReadWriteOncePod"])}, "volume it"),
        ({"services": named(selector=HASHED)}, "Service it"),
        ({"pdbs": named(selector={"matchLabels": HASHED})}, "PodDisruptionBudget it"),
        ({"quotas": named(hard={"pods": "1"})}, "ResourceQuota it has no pods left"),
        ({"quotas": named(hard={"requests.cpu": "1500m"})}, "no requests.cpu left"),
        ({"quotas": named(hard={"limits.cpu": "3"}, scopes=["NotBestEffort"])}, "no limits.cpu left"),
        (
            {"own": {"priorityClassName": "high"}, "quotas": named(hard={"cpu": "1"}, scopeSelector=in_class("high"))},
            "no cpu left",
        ),
    ],
)
def test_what_keeps_a_pod_from_being_doubled_is_named(case, why):
    assert why in obstacle(**case)


@pytest.mark.parametrize(
    "case",
    [
        {"owner": {"paused": True}},
        {"own": {"tolerations": [{"operator": "Exists"}]}},
        {"own": rules.apart_from("web")},
        {"own": rules.apart_from("db", "zone")},
        {"own": rules.near("db")},
        {"claims": named(accessModes=["ReadWriteMany"])},
        {"services": named(selector={"app": "web"})},
        {"services": named(selector={TEMPLATE_HASH: "other"})},
        {"pdbs": named(selector={"matchLabels": {"app": "web"}})},
        {"quotas": named(hard={"cpu": "2", "services": "0"})},
        {"quotas": named(hard={"pods": "1"}, scopes=["BestEffort"])},
        {"quotas": named(hard={"cpu": "1"}, scopeSelector=in_class("high"))},
    ],
)
def test_what_only_looks_like_an_obstacle_is_none(case):
    assert obstacle(**case) is None


def patched(subject, patch):
    metadata = subject["metadata"] | patch["metadata"]
    for field in ("labels", "annotations"):
        merged = subject["metadata"][field] | patch["metadata"][field]
        metadata[field] = {key: value for key, value in merged.items() if value is not None}
    return subject | {"metadata": metadata}


def test_released_pod_belongs_to_its_deployment_and_only_its_own_command_puts_it_back():
    released = patched(pod(), surge.release(pod(), deployment(), "c"))

    (owner,) = released["metadata"]["ownerReferences"]
    assert (owner["kind"], bool(owner.get("controller"))) == ("Deployment", False)
    assert released["metadata"]["labels"] == {"app": "web"}
    assert (workload_of(released), release_of(released).command) == (workload_of(pod()), "c")
    assert (surge.release(released, deployment(), "other"), surge.put_back(released, "other")) == (None, None)
    assert patched(released, surge.put_back(released, "c")) == pod()


def lost(subject, orphans=(), **options):
    found = losses.of_pods([subject], Options(**options), {}, orphans)
    return [(each.what, each.is_accepted) for each in found.get("p", [])]


@pytest.mark.parametrize(
    ("source", "is_read_only", "holds_data"),
    [
        ({"path": "/srv/ledger"}, False, True),
        ({"path": "/var/logistics"}, False, True),
        ({"path": "/srv/ledger"}, True, False),
        ({"path": "/var/log/pods"}, False, False),
        ({"path": "/"}, False, False),
        ({"path": "/opt/agent.sock", "type": "Socket"}, False, False),
    ],
)
def test_host_path_holds_data_if_it_can_be_written_and_is_not_the_system_s(source, is_read_only, holds_data):
    container = {"name": "main", "volumeMounts": [{"name": "v", "readOnly": is_read_only}]}
    subject = pod()
    subject["spec"] |= {"containers": [container], "volumes": [{"name": "v", "hostPath": source}]}

    for each in (subject, evidence.of_pod(subject)):
        assert bool(losses.of_pods([each], Options(), {}, (), deletes=True)["p"]) is holds_data


@pytest.mark.parametrize("force", [False, True])
def test_pod_that_nothing_would_recreate_is_lost_only_with_force(force):
    assert lost(pod(owner=None), force=force) == lost(pod(), ["p"], force=force) == [("pod default/p", force)]


def test_nothing_is_lost_with_a_finished_pod_or_an_empty_dir_in_memory():
    assert lost(pod(owner=None, status={"phase": "Succeeded"})) == []
    assert lost(pod(volumes=[{"name": "shm", "emptyDir": {"medium": "Memory"}}])) == []


@pytest.mark.parametrize(
    ("annotations", "options", "is_accepted"),
    [
        ({}, {"force": True}, False),
        ({}, {"delete_emptydir_data": True}, True),
        ({SAFE_TO_EVICT: "true"}, {}, True),
        ({SAFE_VOLUMES: "a"}, {}, False),
        ({SAFE_VOLUMES: "a, b"}, {}, True),
    ],
)
def test_empty_dirs_are_lost_only_if_the_caller_or_the_pod_says_so_of_each(annotations, options, is_accepted):
    subject = pod(annotations=annotations, volumes=[{"name": name, "emptyDir": {}} for name in "ab"])

    assert lost(subject, **options) == [("emptyDir a and b of pod default/p", is_accepted)]


def policy(*rules):
    return {"podFailurePolicy": {"rules": list(rules)}}


def on_disruption(action):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}


def on_exit(action, operator, *codes):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(codes)}}


def job_losses(subjects, spec, status):
    jobs = {"default/train": {"spec": {"backoffLimit": 6} | spec, "status": status}}
    return list(losses.of_pods(subjects, Options(), jobs, ()).values())


@pytest.mark.parametrize(
    ("spec", "status", "why"),
    [
        ({"backoffLimit": 0}, {}, "backoffLimit of 0"),
        ({"backoffLimit": 1}, {}, None),
        ({"backoffLimit": 1}, {"failed": 1}, "backoffLimit of 1"),
        ({"backoffLimit": 1}, {"uncountedTerminatedPods": {"failed": ["uid"]}}, "backoffLimit of 1"),
        ({"backoffLimitPerIndex": 1}, {}, "backoffLimitPerIndex of 1"),
        ({"backoffLimitPerIndex": 2}, {}, None),
        ({"backoffLimit": 0, **policy(on_disruption("Ignore"))}, {}, None),
        ({"backoffLimit": 0, **policy(on_exit("Ignore", "In", 137, 143))}, {}, None),
        ({"backoffLimit": 0, **policy(on_exit("Ignore", "In", 143))}, {}, "backoffLimit of 0"),
        (policy(on_disruption("FailJob")), {}, "podFailurePolicy"),
        (policy(on_exit("FailIndex", "In", 137)), {}, "podFailurePolicy"),
        (policy(on_exit("FailJob", "In", 42)), {}, None),
        (policy(on_exit("FailJob", "NotIn", 42), on_disruption("Ignore")), {}, "podFailurePolicy"),
        (policy(on_disruption("Ignore"), on_exit("FailJob", "NotIn", 42)), {}, None),
    ],
)
def test_job_blocks_exactly_if_the_eviction_could_fail_it(spec, status, why):
    (found,) = job_losses([pod(owner=JOB, annotations={losses.INDEX_FAILURES: "1"})], spec, status)

    assert [(each.check, why in each.objection) for each in found] == ([("job", True)] if why else [])


def test_pods_of_one_job_use_up_its_retries_together():
    found = job_losses([pod(name, JOB) for name in "abc"], {"backoffLimit": 2}, {})

    assert list(map(len, found)) == [0, 0, 1]


@pytest.mark.parametrize(
    ("fields", "rule", "guard"),
    [
        ({"annotations": {DO_NOT_DISRUPT: "true"}}, None, f"{DO_NOT_DISRUPT}: true"),
        ({"annotations": {DO_NOT_DISRUPT: "5m"}}, None, f"{DO_NOT_DISRUPT}: 5m"),
        ({"annotations": {DO_NOT_DISRUPT: "0s"}}, None, None),
        ({"annotations": {DO_NOT_DISRUPT: "true"}, "status": {"phase": "Succeeded"}}, None, None),
        ({"annotations": {SAFE_TO_EVICT: "false"}}, None, f"{SAFE_TO_EVICT}: false"),
        ({"annotations": {SAFE_TO_EVICT: "on-completion"}}, None, f"{SAFE_TO_EVICT}: on-completion"),
        ({"annotations": {SAFE_TO_EVICT: "true"}}, None, None),
        ({"labels": {DRAIN_LABEL: "wait-completed"}}, None, f"{DRAIN_LABEL}: wait-completed"),
        ({}, DrainRule("the rule", WAIT), "the rule"),
        ({"labels": {DRAIN_LABEL: "skip"}}, DrainRule("the rule", WAIT), None),
    ],
)
def test_mark_that_forbids_an_eviction_is_named(fields, rule, guard):
    assert marks.guard_of(pod(**fields), rule, NOON) == guard


def test_first_rule_that_selects_both_the_pod_and_its_namespace_counts():
    web, db, staging = ({"matchLabels": labels} for labels in ({"app": "web"}, {"app": "db"}, {"stage": "staging"}))
    known = [
        DrainRule("db", SKIP, selectors=[(db, {})]),
        DrainRule("staging", SKIP, selectors=[(web, staging)]),
        DrainRule("either", WAIT, selectors=[(db, {}), (web, {})]),
    ]

    assert marks.rule_for(pod(), known, lambda _: {"stage": "staging"}).source == "staging"
    assert marks.rule_for(pod(), known, lambda _: {}).source == "either"
    assert marks.rule_for(pod(), known[:2], lambda _: {}) is None


def moving(**batch):
    leaving = [Move(pod="old", uid="old", node="n")]
    return Workload(kind="Thing", namespace="default", name="web", ready=2, moving=leaving, **batch)


def lacks(workload, *present, **group):
    short = successors.shortfall(workload, Group(present, **group))
    return short.missing, list(map(name_of, short.unready))


def test_successor_is_the_pod_that_makes_up_the_number_and_was_not_down_before():
    workload, sick = moving(expected=2, wanted=2, excused=["sick"]), pod("sick", ready=False)

    assert lacks(workload, pod("old"), sick, wanted=2) == (1, [])
    assert lacks(workload, sick, pod("next", ready=False), wanted=2) == (0, ["next"])
    assert lacks(workload, sick, pod("next"), wanted=2) == (0, [])


def test_pod_that_comes_after_the_successor_is_not_waited_for():
    workload = moving(expected=2)
    assert lacks(workload, pod("other"), pod("next", ready=False)) == (0, ["next"])

    assert lacks(workload, pod("later", ready=False), pod("next")) == (0, [])


def test_successor_that_is_deleted_is_waited_for_again():
    assert lacks(moving(expected=2, awaited=["next"]), pod("other")) == (1, [])


@pytest.mark.parametrize(("wanted", "missing"), [(1, 0), (2, 1), (3, 2)])
def test_workload_that_is_scaled_meanwhile_is_held_to_its_new_size(wanted, missing):
    assert lacks(moving(expected=2, wanted=2), pod("other"), wanted=wanted) == (missing, [])


def test_member_is_followed_by_its_name_for_as_long_as_that_is_wanted():
    workload = moving(members=["db-1"])

    assert lacks(workload, pod("db-0"), names={"db-0", "db-1"}) == (1, [])
    assert lacks(workload, pod("db-0", ready=False), pod("db-1"), names={"db-0", "db-1"}) == (0, [])
    assert lacks(workload, pod("db-0"), names={"db-0"}) == (0, [])


@pytest.mark.parametrize(
    ("wanted", "awaited", "seconds", "is_given_up"),
    [(None, None, 59, False), (None, None, 60, True), (None, [], 999, False), (1, None, 999, False)],
)
def test_only_an_operator_that_has_made_no_successor_within_a_minute_is_not_waited_for(
    wanted, awaited, seconds, is_given_up
):
    workload, now = moving(expected=1, awaited=awaited, short_at=NOON), NOON + timedelta(seconds=seconds)

    assert successors.will_never_come(workload, Group([], wanted), Shortfall(1, []), now) == is_given_up


def test_successor_is_watched_for_its_min_ready_seconds_or_briefly_if_it_has_no_probe():
    probed = pod(containers=[{"readinessProbe": {}}])
    groups = [Group([probed]), Group([pod()]), Group([pod()], min_ready_seconds=30)]

    assert [successors.trial(each).total_seconds() for each in groups] == [0, 3, 30]


@pytest.mark.parametrize(
    ("container", "error"),
    [
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, None),
        ({"state": {"terminated": {"exitCode": 0}}}, None),
        (
            {"state": {"waiting": {"reason": "ErrImagePull", "message": "no such\nimage"}}},
            "container main is in ErrImagePull: no such image",
        ),
        (
            {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}}},
            "container main is in CrashLoopBackOff and exited with code 3 (Error)",
        ),
        (
            {
                "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}},
                "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "its own output"}},
            },
            "container main is in CrashLoopBackOff and exited with code 137 (OOMKilled): back-off 10s",
        ),
    ],
)
@pytest.mark.parametrize("field", ["containerStatuses", "initContainerStatuses"])
def test_successor_that_has_failed_is_told_from_one_that_is_slow(field, container, error):
    assert error_of(pod(ready=False, status={field: [{"name": "main", **container}]})) == error


def test_status_names_the_successor_that_has_failed_or_else_its_owners_complaint():
    crashed = {"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 1}}}]}
    unready = [pod("slow", ready=False), pod("bad", ready=False, status=crashed)]

    assert successors.describe(moving(), Group(unready), Shortfall(0, unready)) == (
        "pod default/bad of Thing default/web is not Ready on n: container main exited with code 1 (Error)"
    )
    assert successors.describe(moving(), Group([], complaint="exceeded quota"), Shortfall(1, [])) == (
        "Thing default/web has no new pod yet: exceeded quota"
    )
