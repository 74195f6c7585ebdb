"""`install` brings our CRDs up to date, and leaves everybody else's alone."""

from copy import deepcopy

import pytest

from orchestrator import controllers
from orchestrator.kube.objects.kinds import CRD
from orchestrator.kube.objects.meta import name_of
from orchestrator.sandbox.control_plane import ControlPlane
from tests.support.stack import cli

EVERY = ",".join(controllers.NAMES)


@pytest.fixture
def empty_plane(tmp_path):
    plane = ControlPlane(tmp_path)
    try:
        plane.start_api_server()
        yield plane
    finally:
        plane.stop()


def status_schema(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]


def test_install_upgrades_only_the_crds_that_are_ours_and_behind(empty_plane):
    api = empty_plane.api
    ours = {crd["spec"]["names"]["kind"]: crd for each in controllers.load_all() for crd in each.crds()}
    for kind, manager in [
        ("Disruption", "kubectl"),
        ("Framework", "orchestrator"),
        ("JobFlow", "volcano"),
        ("WorkloadSpread", "helm"),
    ]:
        api.request("POST", CRD.path(), without_columns(ours[kind]), {"fieldManager": manager})
    later = deepcopy(ours["NodeRollout"])
    status_schema(later)["properties"]["fromTheFuture"] = {"type": "string"}
    api.create(CRD, later)

    def install():
        result = cli("install", f"--controllers={EVERY}", env={"KUBECONFIG": str(empty_plane.kubeconfig)})
        assert result.returncode == 0, result.stderr
        return sorted(line.split()[0] for line in result.stdout.splitlines() if line.endswith(" updated"))

    assert install() == sorted(name_of(ours[kind]) for kind in ("Disruption", "Framework"))
    assert "additionalPrinterColumns" in api.get(CRD, name_of(ours["Framework"]))["spec"]["versions"][0]
    assert "additionalPrinterColumns" not in api.get(CRD, name_of(ours["JobFlow"]))["spec"]["versions"][0]
    assert "fromTheFuture" in status_schema(api.get(CRD, name_of(later)))["properties"]
    assert install() == []


def without_columns(crd):
    older = deepcopy(crd)
    del older["spec"]["versions"][0]["additionalPrinterColumns"]
    return older
