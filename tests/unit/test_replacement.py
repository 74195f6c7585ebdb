import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.api.command import is_command_id
from orchestrator.controllers.disruption import markers
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.controllers.disruption.replacement import build_replacement, replacement_name, shape_of, usable_types
from orchestrator.kube import karpenter, pods
from orchestrator.kube.karpenter import CAPACITY_TYPE, INSTANCE_TYPE, ZONE

CANDIDATE = {
    INSTANCE_TYPE: "m5.large",
    ZONE: "zone-b",
    CAPACITY_TYPE: "spot",
    "kubernetes.io/arch": "amd64",
    "kubernetes.io/hostname": "old",
    "karpenter.k8s.aws/instance-category": "m",
}


def rule(key, operator, *values, **more):
    return {"key": key, "operator": operator, "values": list(values), **more}


def pool(*requirements, labels=None, annotations=None):
    spec = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "main"},
        "requirements": list(requirements),
        "startupTaints": [{"key": "cni", "effect": "NoExecute"}],
        "expireAfter": "24h",
    }
    return {
        "metadata": {"name": "general", "uid": "u1", "annotations": {karpenter.POOL_HASH: "42", "kubectl": "noise"}},
        "spec": {"template": {"metadata": {"labels": labels or {}, "annotations": annotations or {}}, "spec": spec}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }


def build(from_pool, **labels):
    return build_replacement("new", "c", "old", from_pool, shape_of(CANDIDATE | labels, []))


def test_replacement_takes_its_identity_from_the_pool_and_its_size_and_place_from_the_candidate():
    category = rule("karpenter.k8s.aws/instance-category", "In", "c", "m")
    types = rule("beta.kubernetes.io/instance-type", "In", "m5.large", "c5.large", minValues=2)

    claim = build(pool(category | {"minValues": 2}, types, labels={"team": "red"}))

    labels = {"team": "red", karpenter.POOL_LABEL: "general", "karpenter.k8s.aws/ec2nodeclass": "main"}
    pinned = {INSTANCE_TYPE: "m5.large", ZONE: "zone-b", CAPACITY_TYPE: "spot"}
    assert claim["metadata"]["labels"] == labels
    assert claim["metadata"]["annotations"].keys() == {karpenter.POOL_HASH, karpenter.DO_NOT_DISRUPT, markers.MARKER}
    assert claim["metadata"]["ownerReferences"] == [
        {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "name": "general",
            "uid": "u1",
            "blockOwnerDeletion": True,
        }
    ]
    wanted = [category, *(rule(key, "In", value) for key, value in (labels | pinned).items())]
    assert claim["spec"]["requirements"] == sorted(wanted, key=lambda each: each["key"])
    assert (claim["spec"]["expireAfter"], claim["spec"]["startupTaints"][0]["key"]) == ("24h", "cni")


@pytest.mark.parametrize(
    ("requirements", "candidates", "chosen"),
    [
        ([rule("tier", "In", "a", "b")], "b", "b"),
        ([rule("tier", "In", "a", "b"), rule("tier", "NotIn", "a")], "a", "b"),
        ([rule("tier", "Exists")], None, "0"),
        ([rule("tier", "Gt", "4"), rule("tier", "Lt", "7"), rule("tier", "NotIn", "5")], None, "6"),
        ([rule("tier", "NotIn", "a")], "b", None),
        ([rule("tier", "DoesNotExist")], "b", None),
    ],
)
def test_custom_label_gets_a_value_that_the_pool_allows_preferring_the_candidates(requirements, candidates, chosen):
    claim = build(pool(*requirements), **({"tier": candidates} if candidates else {}))

    assert claim["metadata"]["labels"].get("tier") == chosen


@pytest.mark.parametrize(
    ("unfit", "why"),
    [
        (pool(rule(ZONE, "NotIn", "zone-b")), "zone=zone-b"),
        (pool(rule("kubernetes.io/arch", "In", "arm64")), "arch=amd64"),
        (pool(labels={CAPACITY_TYPE: "on-demand"}), "capacity-type=spot"),
        (pool(rule("tier", "Gt", "4"), rule("tier", "Lt", "5")), "no value meets"),
        (pool(*(rule(f"key{index}", "Exists") for index in range(99))), "takes 100"),
        (pool() | {"status": {}}, "not Ready"),
        (pool() | {"metadata": {"name": "general", "deletionTimestamp": "now"}}, "being deleted"),
    ],
)
def test_pool_that_cannot_replace_the_candidate_says_why(unfit, why):
    with pytest.raises(Halt, match=why):
        build(unfit)


def test_guard_that_the_pool_itself_sets_is_not_ours_to_remove():
    claim = build(pool(annotations={karpenter.DO_NOT_DISRUPT: "true"}))

    assert markers.unmark(claim, "c") == {"metadata": {"annotations": {markers.MARKER: None}}}


@given(st.from_regex(r"[a-z0-9][-.a-z0-9]{0,62}", fullmatch=True).filter(is_command_id), st.integers(0, 99))
def test_name_is_valid_as_a_label_value_and_differs_for_a_reused_id(command_id, index):
    name = replacement_name(command_id, "uid-1", index)

    assert is_command_id(name)
    assert name != replacement_name(command_id, "uid-2", index)


def test_pod_requests_its_peak_with_sidecars_and_overhead():
    def container(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu, "memory": "1Ki"}}, **more}

    spec = {
        "initContainers": [container("100m", restartPolicy="Always"), container("2")],
        "containers": [container("500m"), container("500m")],
        "overhead": {"cpu": "50m"},
    }

    assert pods.format_resources(pods.requests_of({"spec": spec})) == {"cpu": "2150m", "memory": "3072", "pods": "1"}


def test_fallback_types_follow_the_candidates_own_or_stand_in_for_it_but_must_be_allowed():
    shape = shape_of(CANDIDATE, [])
    only_compute = pool(rule("karpenter.k8s.aws/instance-category", "In", "c"), rule(INSTANCE_TYPE, "NotIn", "x1.big"))

    assert usable_types(pool(), shape, ["c5.large"]) == ["m5.large", "c5.large"]
    assert usable_types(only_compute, shape, ["c5.large"]) == ["c5.large"]
    with pytest.raises(Halt, match=r"x1\.big"):
        usable_types(only_compute, shape, ["c5.large", "x1.big"])
