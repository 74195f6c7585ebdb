"""What a subset does to a new pod, and which spreads and patches are refused."""

import pytest

from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import labels_of
from orchestrator.kube.objects.spread_injection import PREFERRED, REQUIRED
from orchestrator.kube.objects.spreads import SPREAD
from tests.controllers.spread.scenarios.registry import scenario
from tests.controllers.spread.site import OF_JOB, RELABEL
from tests.support.manifests.spreads import adaptive, in_zone, spread, subset


@scenario
def subset_narrows_every_required_term_and_its_patch_keeps_what_it_does_not_name(site):
    patch = {
        "spec": {
            "priorityClassName": "system-cluster-critical",
            "containers": [{"name": "main", "env": [{"name": "NEW", "value": "1"}]}],
        }
    }
    preferred, tolerations = [{"weight": 5, "preference": in_zone("b")}], [{"key": "spot", "operator": "Exists"}]
    site.spread(subset("a", patch=patch, tolerations=tolerations, preferredNodeSelectorTerms=preferred), **OF_JOB)
    site.job()
    terms = [in_zone("x"), {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]
    containers = [{"name": "main", "image": "i", "env": [{"name": "OLD"}]}, {"name": "other", "image": "i"}]

    spec = site.pod(
        affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}, containers=containers, hostUsers=False
    )["spec"]

    (ours,) = in_zone("a")["matchExpressions"]
    assert spec["affinity"]["nodeAffinity"] == {
        REQUIRED: {
            "nodeSelectorTerms": [
                {"matchExpressions": [*in_zone("x")["matchExpressions"], ours]},
                {**terms[1], "matchExpressions": [ours]},
            ]
        },
        PREFERRED: preferred,
    }
    assert [(each["name"], [env["name"] for env in each.get("env", [])]) for each in spec["containers"]] == [
        ("main", ["NEW", "OLD"]),
        ("other", []),
    ]
    assert (spec["hostUsers"], spec["priority"], spec["tolerations"][-1]) == (False, 2_000_000_000, tolerations[0])


@scenario
def invalid_spreads_are_refused_with_their_cause(site):
    site.deploy(0)
    site.spread(1, None, target="taken")
    mount = {"spec": {"containers": [{"name": "web", "volumeMounts": [{"name": "absent", "mountPath": "/a"}]}]}}
    for manifest, cause in (
        (spread(1, "50%", None), "all numbers or all percentages"),
        (spread("60%", "60%"), "add up to 120"),
        (spread("40%", "40%"), "add up to 80"),
        (spread("50%", None, kind="StatefulSet"), "takes no percentage"),
        (spread(subset("a"), subset("a")), "'a' appears twice"),
        (spread(1, target="taken"), "ws already has this target"),
        (spread(1, 1, scheduleStrategy=adaptive(5)), "last subset must take any number"),
        (spread(1, 1, None, scheduleStrategy=adaptive(148)), "at most 147"),
        (spread("50", None), "without quotes"),
        (spread(1, kind="DaemonSet"), "not built in"),
        (spread(1, kind="deployment"), "apiVersion apps/v1 and kind Deployment"),
        (spread(subset("a", patch=RELABEL)), "selects its pods by"),
        (spread(subset("a", patch={"metadata": {"labels": {"spot": True}}}), target="later"), "put it in quotes"),
        (spread(subset("a", patch=mount)), r"subsets\[0\].patch: it makes an invalid pod"),
    ):
        with pytest.raises(KubeError, match=cause):
            site.space.create(SPREAD, {**manifest, "metadata": {"name": "other"}})
    with pytest.raises(KubeError, match="cannot be changed"):
        site.space.patch(SPREAD, "ws", {"spec": {"targetRef": {"name": "else"}}})
    site.space.create(SPREAD, spread(1, 1, None, name="fine", scheduleStrategy=adaptive(147)))


@scenario
def patch_that_would_orphan_the_pods_of_a_later_workload_is_not_applied_and_is_warned_of(site):
    site.spread(subset("a", patch=RELABEL))
    in_a = {"nodeSelector": {"zone": "a"}}

    site.deploy(2, pod=in_a)

    site.holds({("a", "web"): 2}, lambda pod: labels_of(pod)["app"])
    assert "selects its pods by" in site.warned("InvalidSpread")[0]["message"]
