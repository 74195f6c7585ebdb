import pytest

from tests.controllers.jobflow.flows import Flows


@pytest.fixture
def flows(space, proxy, redis_server, long_leases):
    return Flows(space, proxy, redis_server)
