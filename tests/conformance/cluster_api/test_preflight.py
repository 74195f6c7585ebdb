import pytest

from orchestrator.kube.objects.meta import condition
from orchestrator.sandbox.providers.cluster_api.api import MACHINE_DEPLOYMENT, SKIP_PREFLIGHT
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import GROUP


@pytest.mark.parametrize(
    ("wanted", "running", "check"),
    [
        ("v1.35.0", "v1.34.0", "ControlPlaneIsStable"),
        ("v1.34.0", None, "ControlPlaneIsStable"),
        ("v1.38.0", "v1.38.0", "KubernetesVersionSkew"),
        ("v1.33.0", "v1.33.0", "KubernetesVersionSkew"),
    ],
    ids=["upgrading", "provisioning", "kubelet too old", "kubelet too new"],
)
def test_deleted_machine_is_not_made_again_until_a_failed_check_is_skipped(site, owner, wanted, running, check):
    owner.add_group(0)
    owner.edit_template("v1.34.0")
    name = owner.grow()
    owner.await_phase(name, "Running")
    site.set_control_plane_version(wanted, running)

    owner.delete(name)

    def why_it_waits():
        return condition(owner.machine_sets()[-1], "ScalingUp").get("message", "")

    eventually(lambda: f'("{check}" preflight check failed)' in why_it_waits())
    assert not owner.names()
    owner.annotate(GROUP, {SKIP_PREFLIGHT: f"Other, {check}"}, MACHINE_DEPLOYMENT)
    eventually(lambda: site.launched(GROUP) == 2)
