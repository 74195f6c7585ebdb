import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Command, InvalidInput
from orchestrator.api.disruption.command import is_command_id
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.pods.needs import Needs, own_terms
from orchestrator.controllers.disruption.providers.karpenter import api as karpenter
from orchestrator.controllers.disruption.providers.karpenter.api import CAPACITY_TYPE
from orchestrator.controllers.disruption.providers.karpenter.claims import as_instance
from orchestrator.controllers.disruption.providers.karpenter.replacement import (
    build_replacement,
    plan_launch,
    shape_of,
)
from orchestrator.controllers.disruption.providers.launch_tries import describe, replacement_name
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE

ARCH = "kubernetes.io/arch"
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


def pod(requests=None, **spec):
    return {"metadata": {}, "spec": {"containers": [{"resources": {"requests": requests or {}}}], **spec}}


def command(**fields):
    return Command.parse({"candidates": ["old"], "launch": True, **fields})


def shape_with(present=(), spec=None, **labels):
    machine = Machine(instance=as_instance({"metadata": {"labels": CANDIDATE | labels}, "spec": spec or {}}))
    return shape_of(machine, present, [Needs(each, own_terms(each)) for each in present], None)


def build(from_pool, asking=None, shape=None, position=0, **labels):
    asking, shape = asking or command(), shape or shape_with(**labels)
    choice = plan_launch(from_pool, shape, asking).choices[position]
    return build_replacement("new", "c", "old", from_pool, shape, asking, choice)


def test_replacement_takes_its_identity_from_the_pool_and_its_size_and_place_from_the_candidate():
    category = rule("karpenter.k8s.aws/instance-category", "In", "c", "m")
    types = rule("beta.kubernetes.io/instance-type", "In", "m5.large", "c5.large", minValues=2)

    claim = build(pool(category | {"minValues": 2}, types, labels={"team": "red"}))

    labels = {"team": "red", karpenter.POOL_LABEL: "general", "karpenter.k8s.aws/ec2nodeclass": "main"}
    pinned = {INSTANCE_TYPE: "m5.large", ZONE: "zone-b", CAPACITY_TYPE: "spot"}
    assert claim["metadata"]["labels"] == labels
    assert claim["metadata"]["annotations"].keys() == {karpenter.POOL_HASH, DO_NOT_DISRUPT, markers.MARKER}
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
        (pool(rule("tier", "Gt", "4"), rule("tier", "Lt", "5")), "no value meets"),
        (pool(*(rule(f"key{index}", "Exists") for index in range(99))), "takes 100"),
        (pool() | {"status": {}}, "not Ready"),
        (pool() | {"metadata": {"name": "general", "deletionTimestamp": "now"}}, "being deleted"),
    ],
)
def test_pool_that_cannot_replace_the_candidate_says_why(unfit, why):
    with pytest.raises(TerminalError, match=why):
        build(unfit)


def test_guard_that_the_pool_itself_sets_is_not_ours_to_remove():
    claim = build(pool(annotations={DO_NOT_DISRUPT: "true"}))

    assert markers.unmark(claim, "c") == {"metadata": {"annotations": {markers.MARKER: None}}}


@given(st.from_regex(r"[a-z0-9][-.a-z0-9]{0,62}", fullmatch=True).filter(is_command_id), st.integers(0, 99))
def test_name_is_valid_as_a_label_value_and_differs_for_a_reused_id(command_id, index):
    name = replacement_name(command_id, "uid-1", index)

    assert is_command_id(f"aks-{name}")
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


def tries(from_pool, shape=None, **fields):
    return list(map(describe, plan_launch(from_pool, shape or shape_with(), command(**fields)).choices))


def asked(claim):
    return {each["key"]: each.get("values") for each in claim["spec"]["requirements"] if each["operator"] == "In"}


def test_each_try_is_less_like_the_candidate_than_the_one_before():
    assert tries(pool()) == [
        "m5.large spot in zone-b",
        "any type spot in zone-b",
        "any type in zone-b",
        "any type in any zone",
    ]


def test_try_that_the_pool_leaves_no_different_from_the_last_is_dropped():
    assert tries(pool(rule(INSTANCE_TYPE, "In", "m5.large"), rule(CAPACITY_TYPE, "In", "spot"))) == [
        "m5.large spot in zone-b",
        "any type in any zone",
    ]


@pytest.mark.parametrize(
    ("narrowed", "first"),
    [
        (pool(rule(ZONE, "NotIn", "zone-b")), "m5.large spot in any zone"),
        (pool(rule("topology.k8s.aws/zone-id", "In", "az1")), "m5.large spot in any zone"),
        (pool(labels={CAPACITY_TYPE: "on-demand"}), "m5.large in zone-b"),
        (pool(rule(ARCH, "In", "arm64")), "any type spot in zone-b"),
        (pool(rule("karpenter.k8s.aws/instance-category", "In", "c")), "any type spot in zone-b"),
    ],
)
def test_only_what_the_pool_no_longer_allows_is_given_up(narrowed, first):
    assert tries(narrowed, shape_with(**{"topology.k8s.aws/zone-id": "az2"}))[0] == first


def test_fallback_types_follow_the_candidates_own_or_stand_in_for_it_but_must_be_allowed():
    only_compute = pool(rule("karpenter.k8s.aws/instance-category", "In", "c"), rule(INSTANCE_TYPE, "NotIn", "x1.big"))

    assert tries(pool(), fallback_instance_types=["c5.large"]) == [
        "m5.large spot in zone-b",
        "c5.large spot in zone-b",
        "m5.large or c5.large in zone-b",
        "m5.large or c5.large in any zone",
    ]
    assert tries(only_compute, fallback_instance_types=["c5.large"])[0] == "c5.large spot in zone-b"
    with pytest.raises(TerminalError, match=r"x1\.big"):
        tries(only_compute, fallback_instance_types=["c5.large", "x1.big"])


def test_requirements_of_the_caller_narrow_the_pools_and_come_as_one_list_for_each_label():
    wide = pool(rule(ZONE, "In", "zone-a", "zone-b", "zone-c"), rule("tier", "In", "gold", "tin"))

    claim = build(wide, command(require=[f"{ZONE}!=zone-b", f"{CAPACITY_TYPE}=on-demand", "tier=tin"]), tier="gold")

    wanted = {ZONE: ["zone-a", "zone-c"], CAPACITY_TYPE: ["on-demand"], "tier": ["tin"], INSTANCE_TYPE: ["m5.large"]}
    assert wanted.items() <= asked(claim).items()
    assert [each["key"] for each in claim["spec"]["requirements"]].count(ZONE) == 1


def test_architecture_is_kept_when_the_type_is_left_to_the_provider_unless_the_caller_names_types():
    mixed = pool(rule(ARCH, "In", "arm64", "amd64"))

    assert asked(build(mixed, position=-1))[ARCH] == ["amd64"]
    assert asked(build(mixed, command(require=[f"{INSTANCE_TYPE}=m7g.large"])))[ARCH] == ["arm64", "amd64"]


def test_what_the_pods_chose_is_asked_for_again():
    chosen = {"karpenter.k8s.aws/instance-tenancy": "dedicated", "karpenter.azure.com/sku-storage-ultra-ssd": "true"}
    shape = shape_with([pod(nodeSelector={**chosen, "tier": "b"})], **chosen, tier="b")

    claim = build(pool(rule("tier", "NotIn", "a")), shape=shape)

    assert {key: [value] for key, value in chosen.items()}.items() <= asked(claim).items()
    assert claim["metadata"]["labels"]["tier"] == "b"
    assert not chosen.keys() & claim["metadata"]["labels"].keys()


def test_label_that_the_pool_knows_nothing_of_is_not_copied_because_a_pod_selects_it():
    shape = shape_with([pod(nodeSelector={"licence": "held"})], licence="held")

    assert "licence" not in build(pool(), shape=shape)["metadata"]["labels"]


def test_zone_that_a_pod_is_tied_to_is_never_left_open_but_yields_to_the_caller():
    disk = {"topology.ebs.csi.aws.com/zone": "zone-b"}
    shape = shape_with([pod(nodeSelector=disk)], **disk)

    assert asked(build(pool(), shape=shape, position=-1))[ZONE] == ["zone-b"]
    assert asked(build(pool(), command(require=[f"{ZONE}=zone-c"]), shape))[ZONE] == ["zone-c"]


def test_requests_are_given_only_where_the_provider_has_to_choose_and_only_those_that_it_knows():
    hungry = pod(requests={"cpu": "2", "hugepages-2Mi": "1Gi", "example.com/fpga": "1", "nvidia.com/gpu": "1"})
    shape = shape_with([hungry], {"resources": {"requests": {"cpu": "1", "nvidia.com/gpu": "2"}}})

    def requests(position, **fields):
        return build(pool(), command(**fields), shape, position)["spec"]["resources"]["requests"]

    assert requests(0) == {"nvidia.com/gpu": "2"}
    assert requests(1) == {"cpu": "2", "pods": "1", "nvidia.com/gpu": "1"}
    assert requests(1, fallback_instance_types=["g5.big"]) == {"nvidia.com/gpu": "1"}
    assert "cpu" in requests(1, fallback_instance_types=["g5.big"], placement=False)


@pytest.mark.parametrize(
    ("group", "pool_hash", "kept"),
    [("karpenter.k8s.aws", "42", "24h"), ("eks.amazonaws.com", "41", "24h"), ("karpenter.k8s.aws", "41", None)],
)
def test_grace_period_that_the_provider_gave_the_claim_is_kept_and_one_that_the_pool_dropped_is_not(
    group, pool_hash, kept
):
    spec = {"terminationGracePeriod": "24h", "nodeClassRef": {"group": group}}
    claim = {"metadata": {"labels": CANDIDATE, "annotations": {karpenter.POOL_HASH: pool_hash}}, "spec": spec}

    built = build(pool(), shape=shape_of(Machine(instance=as_instance(claim)), [], [], pool()))

    assert built["spec"].get("terminationGracePeriod") == kept


def test_azure_label_that_its_provider_does_not_set_is_set_by_us_so_that_the_claim_is_not_drifted():
    dataplane, mode = "kubernetes.azure.com/ebpf-dataplane", "kubernetes.azure.com/mode"

    labels = build(pool(rule(dataplane, "In", "cilium"), rule(mode, "In", "user")))["metadata"]["labels"]

    assert (labels.get(dataplane), labels.get(mode)) == ("cilium", None)


@pytest.mark.parametrize(
    ("typed", "kept"), [(" a.io/b = x, y,x ", "a.io/b=x,y"), ("zone==a", "zone=a"), ("zone != a", "zone!=a")]
)
def test_requirement_is_read_as_people_type_it(typed, kept):
    assert command(require=[typed]).require == [kept]


@pytest.mark.parametrize("typed", ["zone", "zone=", "=a", "zone=a,type=b", "zone in (a)", "zone=a b"])
def test_faulty_requirement_is_refused_with_the_right_form(typed):
    with pytest.raises(InvalidInput, match="is not LABEL=a,b or LABEL!=a"):
        command(require=[typed])
