"""Every test here that uses a cluster runs twice: beside the stand-in, and beside the real Karpenter."""

import os
from pathlib import Path

import pytest
import yaml

from orchestrator.sandbox import sandbox
from orchestrator.sandbox.peers import kwok
from tests.conformance.peer import GeneratedNamesFleet, Peer
from tests.conftest import furnished, our_crds


@pytest.fixture(scope="session")
def karpenter_program():
    if not os.environ.get("KARPENTER"):
        pytest.skip("KARPENTER does not name the real program; see docs/reference/sandbox.md")
    return Path(os.environ["KARPENTER"]).absolute()


@pytest.fixture(scope="session")
def real_sandbox(karpenter_program):
    folder = os.environ.get("KARPENTER_CRDS")
    own_crds = [yaml.safe_load(path.read_bytes()) for path in sorted(Path(folder).glob("*.yaml"))] if folder else []
    assert own_crds or not folder, f"KARPENTER_CRDS names {folder}, which has no YAML file"
    with sandbox.running(own_crds, our_crds(), karpenter=karpenter_program) as running:
        yield furnished(running)


@pytest.fixture
def real_plane(real_sandbox, karpenter_program):
    """With a new Karpenter for each test, since it remembers commands and delayed Nodes whose objects are gone."""
    if not real_sandbox.is_running(kwok.PROCESS):
        kwok.start(real_sandbox, karpenter_program)
    yield real_sandbox
    try:
        real_sandbox.check_alive()
    finally:
        real_sandbox.stop_confined(kwok.PROCESS)
        GeneratedNamesFleet(real_sandbox).wipe()


@pytest.fixture(params=["stand_in", pytest.param("real", marks=pytest.mark.conformance)])
def plane(request):
    return request.getfixturevalue("real_plane" if request.param == "real" else "sandbox_crds")


@pytest.fixture
def fleet(plane):
    fleet = GeneratedNamesFleet(plane)
    fleet.lift_default_budgets()
    yield fleet
    fleet.wipe()


@pytest.fixture
def peer(plane, fleet):
    peer = Peer(plane, fleet)
    yield peer
    peer.close()
