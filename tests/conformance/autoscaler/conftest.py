"""Every test here runs twice: beside the stand-in, and beside the real Cluster Autoscaler."""

import os
from pathlib import Path

import pytest

from orchestrator.sandbox.providers.autoscaler.site import running
from tests.conformance.autoscaler.cluster import Cluster
from tests.support.fleet import Fleet


@pytest.fixture(params=["stand_in", pytest.param("real", marks=pytest.mark.conformance)])
def program(request):
    if request.param == "stand_in":
        return None
    if not os.environ.get("CLUSTER_AUTOSCALER"):
        pytest.skip("CLUSTER_AUTOSCALER does not name the real program; see docs/reference/sandbox.md")
    return Path(os.environ["CLUSTER_AUTOSCALER"]).absolute()


@pytest.fixture
def plane(program, request):
    """Asked for only now, so that a skipped test starts no sandbox."""
    return request.getfixturevalue("sandbox_crds")


@pytest.fixture
def fleet(plane):
    fleet = Fleet(plane)
    fleet.lift_default_budgets()
    yield fleet
    fleet.wipe()


@pytest.fixture
def site(request, plane, program, fleet):
    with running(plane, program, **getattr(request, "param", {})) as site:
        yield site


@pytest.fixture
def cluster(fleet, site):
    cluster = Cluster(fleet, site)
    yield cluster
    cluster.close()
