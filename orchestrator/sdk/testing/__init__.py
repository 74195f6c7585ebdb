"""A pytest plugin for testing a controller: `pytest_plugins = ["orchestrator.sdk.testing"]`.

Tests import from it before pytest loads it, which pytest would warn of. PYTEST_DONT_REWRITE
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import pytest

from orchestrator.sandbox import sandbox
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sdk.controller import Controller
from orchestrator.sdk.testing import crash_points
from orchestrator.sdk.testing.harness import Harness
from orchestrator.sdk.testing.link import Way

__all__ = ["Harness", "Way"]

Sandboxes = Callable[[Controller], ControlPlane]


@pytest.fixture(scope="session")
def sandbox_for() -> Iterator[Sandboxes]:
    """Each controller gets one cluster, which has its CRDs from the start so that the garbage collector knows them."""
    with ExitStack() as cleanup:
        yield cache(lambda controller: cleanup.enter_context(sandbox.running(other_crds=controller.crds())))


@pytest.fixture
def harness_for(sandbox_for: Sandboxes, tmp_path: Path) -> Iterator[Callable[[Controller], Harness]]:
    with ExitStack() as cleanup:
        yield lambda controller: cleanup.enter_context(closing(Harness(controller, sandbox_for(controller), tmp_path)))


@pytest.fixture
def check_crash_points(sandbox_for: Sandboxes, tmp_path: Path) -> Callable[..., crash_points.Coverage]:
    def check(controller: Controller, scenario: crash_points.Scenario, **options: Any) -> crash_points.Coverage:
        return crash_points.check(partial(Harness, controller, sandbox_for(controller), tmp_path), scenario, **options)

    return check
