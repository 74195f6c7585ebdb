"""A test that takes `site` runs on every provider, unless `providers` names some."""

import os
from contextlib import nullcontext
from datetime import timedelta
from functools import cache
from pathlib import Path

import pytest
from botocore.loaders import create_loader

from orchestrator.controllers.disruption.providers.aws.provider import AwsAutoScaling
from orchestrator.sandbox import sandbox
from orchestrator.sandbox.providers import sites
from tests.conftest import furnished, our_crds
from tests.controllers.disruption.providers.groups import Group, KarpenterSite

# The variables that give each real program's path, and its CRDs'.
REAL = {"cluster-api": ("CLUSTER_API", "CLUSTER_API_CRDS"), "autoscaler": ("CLUSTER_AUTOSCALER",)}

# Each of botocore's sessions would read the models of AWS's services again, which takes longer than most tests.
shared_loader = cache(create_loader)


def pytest_generate_tests(metafunc):
    if "site" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("providers")
        names = marker.args if marker else ("karpenter", *sites.NAMES)
        real = [
            pytest.param((name, True), id=f"real-{name}", marks=pytest.mark.conformance)
            for name in names
            if name in REAL
        ]
        quick = getattr(metafunc.definition.get_closest_marker("quick_on"), "args", names)
        simulated = [
            pytest.param((name, False), id=name, marks=() if name in quick else pytest.mark.thorough) for name in names
        ]
        metafunc.parametrize("source", [*simulated, *real], indirect=True)


@pytest.fixture
def source(request):
    """A provider's name, and the paths of its real program if that is to run."""
    name, is_real = getattr(request, "param", ("karpenter", False))
    variables = REAL[name] if is_real else ()
    if missing := [each for each in variables if not os.environ.get(each)]:
        pytest.skip(f"{missing[0]} does not give the real program; see docs/reference/sandbox.md")
    return name, [Path(os.environ[each]) for each in variables]


@pytest.fixture
def plane(source, request):
    if not source[1]:
        yield request.getfixturevalue(getattr(request, "param", "sandbox_crds"))
        return
    with sandbox.running(other_crds=our_crds()) as running:
        yield furnished(running)


@pytest.fixture
def site(source, plane, fleet, monkeypatch):
    name, paths = source
    monkeypatch.setattr("botocore.session.create_loader", shared_loader)
    # Unlike AWS, moto shows each change at once.
    monkeypatch.setattr(AwsAutoScaling, "read_lag", timedelta())
    with nullcontext(KarpenterSite(fleet)) if name == "karpenter" else sites.running(plane, name, *paths) as running:
        for variable, value in running.env.items():
            monkeypatch.setenv(variable, value)
        yield running


@pytest.fixture
def group(source, site, fleet, stepper):
    return Group(source[0], site, fleet, stepper)
