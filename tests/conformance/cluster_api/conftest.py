"""Every test here runs twice: on the stand-in, and on Cluster API's real controllers."""

import os
from pathlib import Path

import pytest

from orchestrator.sandbox import sandbox
from orchestrator.sandbox.providers.cluster_api.site import running
from tests.conformance.cluster_api.owner import Owner
from tests.conftest import our_crds
from tests.support.fleet import Fleet


@pytest.fixture(scope="package")
def stand_in(sandbox_crds):
    with running(sandbox_crds) as site:
        yield sandbox_crds, site


@pytest.fixture(scope="package")
def real():
    for name in ("CLUSTER_API", "CLUSTER_API_CRDS"):
        if not os.environ.get(name):
            pytest.skip(f"{name} does not name a path of the real Cluster API; see docs/reference/sandbox.md")
    program, crds = Path(os.environ["CLUSTER_API"]), Path(os.environ["CLUSTER_API_CRDS"])
    # A sandbox of its own, since the shared one may have the stand-in's CRDs.
    with sandbox.running(other_crds=our_crds()) as plane, running(plane, program, crds) as site:
        yield plane, site


@pytest.fixture(params=["stand_in", pytest.param("real", marks=pytest.mark.conformance)])
def plane_and_site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def plane(plane_and_site):
    return plane_and_site[0]


@pytest.fixture
def fleet(plane):
    fleet = Fleet(plane)
    fleet.lift_default_budgets()
    yield fleet
    fleet.wipe()


@pytest.fixture
def site(plane_and_site, fleet):
    plane, site = plane_and_site
    yield site
    plane.check_alive()
    site.wipe()


@pytest.fixture
def owner(fleet, site):
    return Owner(fleet, site)
