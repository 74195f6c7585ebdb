"""The two rules that OpenShift adds: it chooses each pod's user, and checks who may block an owner's deletion."""

import pytest
import yaml

from orchestrator.sandbox import sandbox
from orchestrator.sandbox.control_plane import ControlPlane
from tests.conftest import furnished, our_crds
from tests.deploy.test_chart import CHART
from tests.support import tools

OPENSHIFT = "--api-versions=security.openshift.io/v1"


@pytest.fixture
def plane(monkeypatch):
    run = ControlPlane._run

    def run_strictly(self, name, *flags):
        more = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"] if name == "kube-apiserver" else []
        run(self, name, *flags, *more)

    monkeypatch.setattr(ControlPlane, "_run", run_strictly)
    with sandbox.running(other_crds=our_crds()) as running:
        yield furnished(running)


def test_charts_rights_launch_a_replacement_where_owner_references_are_checked(fleet, stepper):
    fleet.pool(launch="hold")
    fleet.nodes("a")

    status = stepper.start(candidates=["a"], launch=True)

    assert status.message.startswith("replacement"), status


@pytest.mark.parametrize(
    ("flags", "is_fixed"),
    [([], True), ([OPENSHIFT], False), (["--set=podUser=assigned"], False), ([OPENSHIFT, "--set=podUser=fixed"], True)],
)
def test_chart_leaves_the_user_to_a_cluster_that_assigns_one(flags, is_fixed):
    rendered = tools.run("helm", "template", CHART, "--set=image.repository=simulated", *flags).stdout
    pods = [
        each["spec"]["template"] for each in yaml.safe_load_all(rendered) if "template" in (each or {}).get("spec", {})
    ]

    ids = {"runAsUser", "runAsGroup", "fsGroup"} if is_fixed else set()
    assert {frozenset(pod["spec"]["securityContext"]) for pod in pods} == {
        frozenset({"runAsNonRoot", "seccompProfile", *ids})
    }
