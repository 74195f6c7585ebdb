import pytest

from orchestrator.controllers.framework import config
from orchestrator.controllers.framework.controller import CONTROLLER
from tests.controllers.framework.job import Job
from tests.support.manifests.frameworks import framework
from tests.support.stepper import Passes


@pytest.fixture
def configure(monkeypatch):
    def configure(**fields):
        monkeypatch.setattr(config, "current", lambda: config.Config.parse(fields))

    configure()
    return configure


@pytest.fixture
def passes(fleet, proxy, redis_server, configure, long_leases):
    return Passes(CONTROLLER, proxy, redis_server)


@pytest.fixture
def start(space, passes):
    def start(*roles, rest=True, **spec):
        job = Job(space, passes, framework(*roles, **spec))
        if rest:
            job.rest()
        return job

    return start
