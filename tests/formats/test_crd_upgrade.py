"""`install` and `up` bring our CRDs and policies up to date, and leave everybody else's alone."""

from contextlib import closing, contextmanager
from copy import deepcopy

import pytest

from orchestrator import controllers
from orchestrator.kube.objects.kinds import CRD, NAMESPACE
from orchestrator.kube.objects.meta import is_true, name_of
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sdk.testing.waiting import eventually
from tests.formats import snapshot
from tests.formats.checkout import ThisCheckout
from tests.formats.releases import RELEASES, load
from tests.support.accounts import RULES, Account, grant
from tests.support.stack import cli

EVERY = ",".join(controllers.NAMES)
# Each has the name of one of ours, and came in another way: who wrote it, and what else its metadata has.
FOREIGN = {
    "jobflows.flow.volcano.sh": ("kubectl-create", {}),
    "workloadspreads.apps.kruise.io": ("helm", {"labels": {"app.kubernetes.io/managed-by": "Helm"}}),
}


@contextmanager
def api_server(folder):
    plane = ControlPlane(folder)
    try:
        plane.start_api_server()
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def empty_plane(tmp_path):
    with api_server(tmp_path) as plane:
        yield plane


@pytest.fixture(scope="module")
def new_installation(tmp_path_factory):
    """What `install` makes in an empty cluster, with the rights that the chart gives it."""
    folder = tmp_path_factory.mktemp("new")
    with api_server(folder) as plane:
        eventually(lambda: plane.api.get(NAMESPACE, "default"))
        account = Account(plane)
        grant(plane.api, account.user, RULES["install"])
        ThisCheckout(folder, account.kubeconfig(folder)).cli("install")
        return definitions(plane.api)


def definitions(api):
    found = {label: each for label, each in snapshot.installed(api).items() if name_of(each) not in FOREIGN}
    return {label: (each["spec"], each["metadata"].get("annotations")) for label, each in found.items()}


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


def test_charts_installer_may_create_the_policies_that_read_our_records(new_installation):
    assert "ValidatingAdmissionPolicyBinding/orchestrator-rejoined-nodes" in new_installation


def without_columns(crd):
    older = deepcopy(crd)
    del older["spec"]["versions"][0]["additionalPrinterColumns"]
    return older


def run_install(checkout):
    checkout.cli("install")


def run_up(checkout):
    checkout.spawn("up", "--workers=1")
    checkout.http.awaited()


@pytest.mark.parametrize("upgrade", [run_install, pytest.param(run_up, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("release", RELEASES)
def test_what_a_release_installed_becomes_as_if_new_and_another_projects_crd_stays_byte_for_byte(
    release, upgrade, empty_plane, new_installation, tmp_path
):
    api, written = empty_plane.api, load(release, "installed")["objects"]
    snapshot.install(api, [foreign(each) if name_of(each) in FOREIGN else each for each in written])
    eventually(lambda: all(is_true(each, "Established") for each in api.items(CRD)))

    def theirs():
        return [api.open("GET", CRD.path(name)).read() for name in FOREIGN]

    before = theirs()
    with closing(ThisCheckout(tmp_path, empty_plane.kubeconfig)) as checkout:
        upgrade(checkout)

    assert definitions(api) == new_installation
    assert theirs() == before


def foreign(crd):
    """It lacks our fields, so it would be upgraded if it were taken for ours."""
    manager, metadata = FOREIGN[name_of(crd)]
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"theirs": {"type": "string"}}}}
    version = {"name": crd["spec"]["versions"][0]["name"], "served": True, "storage": True, "schema": schema}
    spec = crd["spec"] | {"versions": [version]}
    return crd | {"manager": manager, "metadata": crd["metadata"] | metadata, "spec": spec}
